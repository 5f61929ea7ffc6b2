// One service of the chain, by its name, written as a user would write it.
import 'reflect-metadata';
import { randomInt, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConsoleLogger, Controller, Inject, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { RmqDelivery, RmqHandler, RmqModule, RmqOutbox, RmqServer, TransientError } from 'nestjs-warren';
import { PostgresDedupeStore, PostgresOutbox } from 'nestjs-warren/postgres';
import { Pool } from 'pg';
import type { PoolClient } from 'pg';
import { HEARTBEAT_SECONDS } from './plan.js';
import { settings } from './work.js';

interface Order {
  readonly id: string;
}

const EXCHANGE = 'chain';
const ORDER_EVERY_MS = 40;
const oneIn = (count: number): boolean => randomInt(count) === 0;

const pool = new Pool({ connectionString: settings.postgresUrl }).on('error', () => undefined);

@Controller()
class ChainController {
  constructor(@Inject(RmqOutbox) private readonly outbox: RmqOutbox) {}

  @Post('orders')
  async order(): Promise<void> {
    const order: Order = { id: randomUUID() };
    const client = await pool.connect();
    const ignore = (): void => undefined;
    client.on('error', ignore);
    try {
      await client.query('BEGIN');
      await client.query('INSERT INTO orders VALUES ($1)', [order.id]);
      await this.outbox.publish(client, EXCHANGE, 'order.created', order, { key: order.id });
      await client.query(oneIn(10) ? "ROLLBACK; SELECT nextval('rollbacks')" : 'COMMIT');
      client.off('error', ignore).release();
    } catch (error) {
      client.release(true);
      throw error;
    }
  }

  @RmqHandler({ queue: 'chain.billing', routingKey: 'order.created', enabled: settings.name === 'biller' })
  async bill(@Payload() order: Order, @Ctx() delivery: RmqDelivery): Promise<void> {
    const transaction = delivery.transaction<PoolClient>();
    await transaction.query('INSERT INTO invoices VALUES ($1)', [order.id]);
    await this.outbox.publish(transaction, EXCHANGE, 'order.billed', order);
    await sleep(randomInt(100));
    if (oneIn(20)) throw new TransientError('failed after its writes');
  }

  @RmqHandler({ queue: 'chain.shipping', routingKey: 'order.billed', enabled: settings.name === 'shipper' })
  async ship(@Payload() order: Order, @Ctx() delivery: RmqDelivery): Promise<void> {
    await delivery.transaction<PoolClient>().query('INSERT INTO shipments VALUES ($1)', [order.id]);
    await sleep(randomInt(100));
  }
}

@Module({
  imports: [
    RmqModule.forRoot({
      url: settings.urls,
      heartbeatSeconds: HEARTBEAT_SECONDS,
      waitForBroker: settings.name !== 'writer',
      defaults: { exchange: EXCHANGE, dedupe: true, maxRetries: 1_000, backoffMs: 200 },
      outbox: new PostgresOutbox(pool),
      dedupeStore: new PostgresDedupeStore(pool),
    }),
  ],
  controllers: [ChainController],
})
class ChainModule {}

const app = await NestFactory.create(ChainModule, { logger: new ConsoleLogger({ colors: false }) });
app.connectMicroservice({ strategy: app.get(RmqServer) });
app.enableShutdownHooks();
await app.startAllMicroservices();
await app.listen(0, '127.0.0.1');
process.send?.('ready');

const url = `${await app.getUrl()}/orders`;
while (settings.name === 'writer') {
  await fetch(url, { method: 'POST' }).then((response) => response.text(), String);
  await sleep(ORDER_EVERY_MS);
}
