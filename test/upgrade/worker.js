// An app that uses only what the first release documented, so that it runs on either release.
// A payload says under each release's name what that release does with it.
import 'reflect-metadata';
import { appendFileSync } from 'node:fs';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { PermanentError, RmqHandler, RmqModule, RmqServer } from 'nestjs-warren';

const { release, journal, url, handlers, store } = JSON.parse(process.argv[2]);
const record = (entry) => appendFileSync(journal, `${JSON.stringify({ release, ...entry })}\n`);

function controllerFor({ ordered, ...options }) {
  class Worker {
    handle(payload, { attempt, exchange, routingKey, messageId, headers }) {
      const { n, key, failures = 0, [release]: deed } = payload;
      const run = { n, key, attempt, exchange, routingKey, messageId, tenant: headers.tenant };
      record({ event: 'started', ...run });
      if (deed === 'crash') process.exit(1);
      if (deed === 'refuse') throw new PermanentError(`refused by the ${release} release`);
      if (deed === 'fail' || attempt <= failures) throw new Error('the gateway is down');
      record({ event: 'finished', ...run });
      return { answeredBy: release };
    }
  }
  Payload()(Worker.prototype, 'handle', 0);
  Ctx()(Worker.prototype, 'handle', 1);
  const all = { name: 'work', ...options, ...(ordered && { orderBy: ({ key }) => key }) };
  RmqHandler(all)(Worker.prototype, 'handle', Object.getOwnPropertyDescriptor(Worker.prototype, 'handle'));
  Controller()(Worker);
  return Worker;
}

async function openStore({ kind, name }) {
  if (kind === 'Redis') {
    const [{ Redis }, { RedisDedupeStore }] = await Promise.all([import('ioredis'), import('nestjs-warren/redis')]);
    return new RedisDedupeStore(new Redis(process.env.REDIS_URL), { prefix: `${name}:` });
  }
  const [{ Pool }, { PostgresDedupeStore }] = await Promise.all([import('pg'), import('nestjs-warren/postgres')]);
  return new PostgresDedupeStore(new Pool({ connectionString: process.env.POSTGRES_URL }), { table: name });
}

class AppModule {}
Module({
  imports: [RmqModule.forRoot({ url, dedupeStore: store && (await openStore(store)) })],
  controllers: handlers.map(controllerFor),
})(AppModule);

const log = (line) => record({ event: 'log', line: String(line) });
const app = await NestFactory.createMicroservice(AppModule, {
  inject: [RmqServer],
  useFactory: (strategy) => ({ strategy }),
  logger: { log, warn: log, error: log },
});
app.get(RmqServer).on('duplicate', ({ messageId }) => record({ event: 'duplicate', messageId }));
app.enableShutdownHooks();
await app.listen();
record({ event: 'ready', pid: process.pid });
