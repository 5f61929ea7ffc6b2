import assert from 'node:assert/strict';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { IsInt } from 'class-validator';
import { RmqDelivery, RmqHandler, RmqModule, RmqPublisher, RmqServer, TransientError } from 'nestjs-warren';
import { RmqConsoleModule } from 'nestjs-warren/console';
import { PostgresDedupeStore } from 'nestjs-warren/postgres';
import { RedisDedupeStore } from 'nestjs-warren/redis';
import { RmqTestKit } from 'nestjs-warren/testing';

const { RABBITMQ_URL: url = '', QUEUE: queue = '' } = process.env;
const charged: [boolean, number, number][] = [];

class OrderDto {
  @IsInt() amount!: number;
}

@Controller()
class OrdersController {
  @RmqHandler({ queue, maxRetries: 1 })
  charge(@Payload() order: OrderDto, @Ctx() { attempt }: RmqDelivery): void {
    if (attempt === 1) throw new TransientError('not yet');
    charged.push([order instanceof OrderDto, order.amount, attempt]);
  }
}

@Module({ imports: [RmqModule.forRoot({ url })], controllers: [OrdersController] })
class AppModule {}

const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
  inject: [RmqServer],
  useFactory: (strategy: RmqServer) => ({ strategy }),
});
await app.listen();
const handled = new Promise((resolve) => app.get(RmqServer).on('handled', resolve));
await app.get(RmqPublisher).publish('', queue, { amount: 5 });
await handled;
await app.close();

assert.deepEqual(charged, [[true, 5, 2]]);
for (const type of [PostgresDedupeStore, RedisDedupeStore, RmqTestKit]) assert.equal(typeof type, 'function');

@Module({ imports: [AppModule, RmqConsoleModule.forRoot({ authorize: () => 'test' })] })
class AdminModule {}

const admin = await NestFactory.create(AdminModule);
admin.connectMicroservice({ strategy: admin.get(RmqServer) });
await admin.startAllMicroservices();
await admin.listen(0, '127.0.0.1');
const get = async (path: string): Promise<Response> => fetch(`${await admin.getUrl()}/warren${path}`);
assert.deepEqual([(await get('')).status, (await get('/main.js')).status], [200, 200]);
assert((await (await get('/api/overview')).text()).includes(queue), 'the console does not list the queue');
await admin.close();
