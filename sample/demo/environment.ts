import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RmqTestKit } from 'nestjs-warren/testing';
import { DataSource } from 'typeorm';
import { AppModule } from '../src/app.module.js';
import { OrderCreated } from '../src/contracts.js';
import { setUp } from '../src/set-up.js';
import { BillingOnlyModule } from './billing-only.module.js';
import { FlakyGateway } from './flaky-gateway.js';
import type { DemoOrder } from './orders.js';
import { ScratchDatabase } from './scratch-database.js';

/** What the demo uses of the repository's TCP proxy, which stands between the service and RabbitMQ. */
export interface FaultProxy {
  readonly url: string;
  refuse(): void;
  accept(): void;
  stop(): Promise<void>;
}

// From build/sample/demo, where this file runs.
const PROXY_MODULE = '../../../scripts/services/proxy.js';

export const PAYMENTS = 'demo.payments';
export const AMOUNT_CENTS = 1_250;

/** The running service, with its broker, database and payment gateway. */
export class Environment {
  readonly gateway = new FlakyGateway();
  readonly database = process.env.POSTGRES_URL ? new ScratchDatabase(process.env.POSTGRES_URL) : undefined;
  readonly kit: RmqTestKit;
  app!: INestApplication;
  url!: string;

  /** With no proxy, the broker is in memory. */
  private constructor(readonly proxy: FaultProxy | undefined) {
    // On RabbitMQ the kit gives every name a prefix of its own, and deletes what it has made.
    this.kit = new RmqTestKit({ url: proxy?.url, clock: 'running', timeoutMs: 60_000 });
  }

  static async create(): Promise<Environment> {
    const { RABBITMQ_URL } = process.env;
    const { startProxy } = (await import(PROXY_MODULE)) as { startProxy(url: string): Promise<FaultProxy> };
    return new Environment(RABBITMQ_URL ? await startProxy(RABBITMQ_URL) : undefined);
  }

  async start(imports: ModuleMetadata['imports'] = []): Promise<void> {
    process.env.GATEWAY_URL = await this.gateway.start();
    const builder = Test.createTestingModule({ imports: [this.database ? AppModule : BillingOnlyModule, ...imports] });
    if (this.database) builder.overrideProvider(DataSource).useValue(await this.database.open());
    this.app = await this.kit.startHybrid(builder, (app) => {
      app.useLogger(false);
      setUp(app);
    });
    await this.kit.addQueue(PAYMENTS, { exchange: 'payments' });
    await this.app.listen(0, '127.0.0.1');
    this.url = await this.app.getUrl();
  }

  /** Places an order as a customer would. Without a database, it is published straight to billing. */
  async place({ id, foreignBody, gateway }: DemoOrder): Promise<void> {
    this.gateway.script(id, gateway);
    const order = { orderId: id, amountCents: AMOUNT_CENTS };
    if (foreignBody) {
      await this.kit.publish('orders', 'order.created', foreignBody, {
        messageId: id,
        contentType: 'application/json',
      });
    } else if (this.database) {
      const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(order) };
      const { status } = await fetch(`${this.url}/orders`, request);
      if (status !== 201) throw new Error(`POST /orders answered ${status} for ${id}`);
    } else {
      await this.kit.publish(OrderCreated, order, { messageId: id });
    }
  }

  async get(path: string): Promise<{ status: string }> {
    return (await fetch(this.url + path)).json() as Promise<{ status: string }>;
  }

  async stop(): Promise<void> {
    this.proxy?.accept();
    this.gateway.stop();
    await this.kit.close().finally(() => Promise.all([this.proxy?.stop(), this.database?.drop()]));
  }
}
