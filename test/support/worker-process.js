// A worker for tests that need a process of their own. It runs the built package, and a payload says what to do.
import 'reflect-metadata';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { RmqHandler, RmqModule, RmqPublisher, RmqServer } from 'nestjs-warren';
import { RedisDedupeStore } from 'nestjs-warren/redis';

const { journal, handlers, options, hybrid, redisUrl } = JSON.parse(process.argv[2]);
const record = (entry) => appendFileSync(journal, `${JSON.stringify(entry)}\n`);

class Database {
  isOpen = true;

  onModuleDestroy() {
    this.isOpen = false;
    record({ event: 'database closed' });
  }
}

function controllerFor({ ordered, ...handlerOptions }) {
  class Worker {
    constructor(database, publisher) {
      Object.assign(this, { database, publisher });
    }

    async handle({ n, waitMs, blockMs, crash, publishTo }) {
      record({ event: 'started', n });
      if (blockMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs);
      if (waitMs) await sleep(waitMs);
      if (crash) process.exit(1);
      if (publishTo) await this.publisher.publish('', publishTo, { n });
      if (!this.database.isOpen) throw new Error('the database is closed');
      record({ event: 'finished', n });
    }
  }
  const all = { name: handlerOptions.queue, ...handlerOptions, ...(ordered && { orderBy: ({ key }) => key }) };
  RmqHandler(all)(Worker.prototype, 'handle', Object.getOwnPropertyDescriptor(Worker.prototype, 'handle'));
  Inject(Database)(Worker, undefined, 0);
  Inject(RmqPublisher)(Worker, undefined, 1);
  Controller()(Worker);
  return Worker;
}

const codec = { decode: (body) => void (body.includes('crashInCodec') && process.exit(1)) };

class AppModule {}
Module({
  imports: [
    RmqModule.forRoot({ ...options, codec, dedupeStore: redisUrl && new RedisDedupeStore(new Redis(redisUrl)) }),
  ],
  controllers: handlers.map(controllerFor),
  providers: [Database],
})(AppModule);

let app;
if (hybrid) {
  app = await NestFactory.create(AppModule, { logger: false });
  app.connectMicroservice({ strategy: app.get(RmqServer) });
  app.enableShutdownHooks();
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
} else {
  const useFactory = (strategy) => ({ strategy });
  app = await NestFactory.createMicroservice(AppModule, { inject: [RmqServer], useFactory, logger: false });
  app.enableShutdownHooks();
  await app.listen();
}
process.on('SIGUSR2', () => void app.close());
record({ event: 'ready' });
