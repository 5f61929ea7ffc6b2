// The service under test, written as a user would write it.
import 'reflect-metadata';
import { ConsoleLogger, Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { PermanentError, RmqDelivery, RmqHandler, RmqModule, RmqServer, TransientError } from 'nestjs-warren';
import { PostgresDedupeStore } from 'nestjs-warren/postgres';
import { Pool } from 'pg';
import type { PoolClient } from 'pg';
import { BATCH_QUEUE, CLASSIC_QUEUE, KILLER_QUEUE, LONG_QUEUE, ORDERED_QUEUE, STEADY_QUEUE } from './plan.js';
import { SHUTDOWN_TIMEOUT_MS, SURVIVOR } from './plan.js';
import { BACKOFF_MS, EXCHANGE, HEARTBEAT_SECONDS, MAX_RETRIES, ONCE_QUEUE, PLAIN_QUEUE } from './plan.js';
import type { Numbered } from './plan.js';
import { watchForStalls } from './stalls.js';
import { reportReady, settings, work, workOnBatch } from './work.js';
import type { Result } from './work.js';

const on = (queue: string): { queue: string; routingKey: string } => ({ queue, routingKey: queue });

async function orThrow(working: Promise<Result>): Promise<void> {
  const result = await working;
  if (result === 'transient') throw new TransientError('failed as planned');
  if (result === 'permanent') throw new PermanentError('refused as planned');
}

@Controller()
class ChaosController {
  @RmqHandler(on(PLAIN_QUEUE))
  async plain(@Payload() body: Numbered): Promise<void> {
    await orThrow(work(PLAIN_QUEUE, body));
  }

  /** The effect comes first, so that every failure and every kill has something to roll back. */
  @RmqHandler({ ...on(ONCE_QUEUE), dedupe: true, annotate: true, concurrency: 12 })
  async once(@Payload() body: Numbered, @Ctx() delivery: RmqDelivery): Promise<void> {
    await delivery.transaction<PoolClient>().query('INSERT INTO effects VALUES ($1)', [body.number]);
    await orThrow(work(ONCE_QUEUE, body));
  }

  @RmqHandler({ ...on(ORDERED_QUEUE), orderBy: ({ key }: Numbered) => key })
  ordered(body: Numbered): Promise<void> {
    return orThrow(work(ORDERED_QUEUE, body));
  }

  @RmqHandler({ ...on(BATCH_QUEUE), batch: { size: 5, waitMs: 20 }, validate: false })
  batch(bodies: Numbered[]): Promise<void> {
    return orThrow(workOnBatch(BATCH_QUEUE, bodies));
  }

  /** No waits: while the queue's one node is down, the broker would keep what comes due for three minutes. */
  @RmqHandler({ ...on(CLASSIC_QUEUE), queueType: 'classic', backoffMs: 0 })
  classic(body: Numbered): Promise<void> {
    return orThrow(work(CLASSIC_QUEUE, body));
  }

  @RmqHandler(on(LONG_QUEUE))
  long(body: Numbered): Promise<void> {
    return orThrow(work(LONG_QUEUE, body));
  }

  @RmqHandler({ ...on(KILLER_QUEUE), enabled: settings.name !== SURVIVOR })
  killers(body: Numbered): Promise<void> {
    return orThrow(work(KILLER_QUEUE, body));
  }

  @RmqHandler(on(STEADY_QUEUE))
  steady(body: Numbered): Promise<void> {
    return orThrow(work(STEADY_QUEUE, body));
  }
}

@Module({
  imports: [
    RmqModule.forRoot({
      url: settings.urls,
      heartbeatSeconds: HEARTBEAT_SECONDS,
      shutdownTimeoutMs: SHUTDOWN_TIMEOUT_MS,
      defaults: { exchange: EXCHANGE, maxRetries: MAX_RETRIES, backoffMs: BACKOFF_MS },
      dedupeStore: new PostgresDedupeStore(new Pool({ connectionString: settings.postgresUrl, max: 15 })),
    }),
  ],
  controllers: [ChaosController],
})
class ChaosModule {}

const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(ChaosModule, {
  inject: [RmqServer],
  useFactory: (strategy: RmqServer) => ({ strategy }),
  logger: new ConsoleLogger({ colors: false }),
});
app.enableShutdownHooks();
await app.listen();
watchForStalls(app.get(RmqServer));
reportReady();
