// An app whose handler writes through @Transactional().
import 'reflect-metadata';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterPrisma } from '@nestjs-cls/transactional-adapter-prisma';
import { Controller, Global, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import { PrismaPg } from '@prisma/adapter-pg';
import { ClsModule, ClsService } from 'nestjs-cls';
import { RmqHandler, RmqModule, RmqOutbox, RmqServer } from 'nestjs-warren';
import { PostgresDedupeStore, PostgresOutbox, prisma } from 'nestjs-warren/postgres';
import { loadPrismaClient } from './prisma-7.js';

const { url, databaseUrl, queue, output, mount, givesCls } = JSON.parse(process.argv[2]);
const PrismaClient = loadPrismaClient();
const db = new PrismaClient({ adapter: new PrismaPg({ connectionString: databaseUrl }) });
const decorate = (type, method, decorator) => {
  const descriptor = Object.getOwnPropertyDescriptor(type.prototype, method);
  Object.defineProperty(type.prototype, method, decorator(type.prototype, method, descriptor) ?? descriptor);
};

class Billing {
  constructor(host, outbox, cls) {
    Object.assign(this, { host, outbox, cls });
  }

  async handle({ id, outlivesLease }, { attempt, signal }) {
    if (outlivesLease && attempt === 1) {
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      // By then the transaction has been given up.
      await db.$executeRawUnsafe('SELECT pg_sleep(0.2)');
      return this.charge(id, attempt).finally(() => process.send('outlived'));
    }
    await this.charge(id, attempt);
    if (attempt === 1) throw new Error('after the write');
  }

  async charge(id, attempt) {
    await this.host.tx.$executeRawUnsafe('INSERT INTO effects VALUES ($1)', id);
    await this.outbox.publish(this.host.tx, '', output, { attempt, hasId: !!this.cls.getId() });
  }
}
[TransactionHost, RmqOutbox, ClsService].forEach((token, at) => Inject(token)(Billing, undefined, at));
Reflect.defineMetadata('design:paramtypes', [Object, Object], Billing.prototype, 'handle');
Payload()(Billing.prototype, 'handle', 0);
Ctx()(Billing.prototype, 'handle', 1);
decorate(Billing, 'charge', Transactional());
decorate(Billing, 'handle', RmqHandler({ queue, dedupe: true, timeoutMs: 1_500, maxRetries: 3, backoffMs: [10] }));
Controller()(Billing);

class DatabaseModule {}
Module({ providers: [{ provide: PrismaClient, useValue: db }], exports: [PrismaClient] })(DatabaseModule);
Global()(DatabaseModule);

class AppModule {}
const adapter = new TransactionalAdapterPrisma({ prismaInjectionToken: PrismaClient });
Module({
  imports: [
    DatabaseModule,
    ClsModule.forRoot({
      global: true,
      ...(mount && { [mount]: { mount: true, generateId: true } }),
      plugins: [new ClsPluginTransactional({ adapter })],
    }),
    RmqModule.forRootAsync({
      inject: [TransactionHost, ClsService],
      useFactory: (transactionHost, cls) => ({
        url,
        outbox: new PostgresOutbox(prisma(db), { table: `outbox_${process.pid}` }),
        dedupeStore: new PostgresDedupeStore(prisma(db), { transactionHost, cls: givesCls ? cls : undefined }),
      }),
    }),
  ],
  controllers: [Billing],
})(AppModule);

const useFactory = (strategy) => ({ strategy });
const app = await NestFactory.createMicroservice(AppModule, { inject: [RmqServer], useFactory, logger: ['fatal'] });
app.get(RmqServer).on('deadLetter', ({ reason }) => process.send(reason));
await app.listen();
process.send('ready');
