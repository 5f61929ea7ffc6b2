// The README's bootstrap. Before 11.1.2, Nest ignores a strategy from `useFactory` and starts a TCP server instead.
import assert from 'node:assert/strict';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RmqHandler, RmqModule, RmqPublisher, RmqServer } from 'nestjs-warren';

const { RABBITMQ_URL: url, QUEUE: queue } = process.env;

let onPayload;
const handled = new Promise((resolve) => (onPayload = resolve));
class Orders {
  handle(payload) {
    onPayload(payload);
  }
}
RmqHandler({ queue })(Orders.prototype, 'handle', Object.getOwnPropertyDescriptor(Orders.prototype, 'handle'));
Controller()(Orders);
class AppModule {}
Module({ imports: [RmqModule.forRoot({ url })], controllers: [Orders] })(AppModule);

const app = await NestFactory.createMicroservice(AppModule, {
  inject: [RmqServer],
  useFactory: (strategy) => ({ strategy }),
  logger: false,
});
await app.listen();
setTimeout(() => assert.fail('the handler got no message'), 60_000).unref();
await app.get(RmqPublisher).publish('', queue, { id: 2n ** 60n + 1n });
assert.deepEqual(await handled, { id: 2n ** 60n + 1n });
await app.close();
