import { AmqpConnection, MessageHandlerErrorBehavior, RabbitMQModule } from '@golevelup/nestjs-rabbitmq';
import { RabbitPayload, RabbitRPC, RabbitSubscribe } from '@golevelup/nestjs-rabbitmq';
import { Injectable } from '@nestjs/common';
import type { INestApplicationContext, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { OrderDto } from '../order.js';
import type { Connected, Sender, Task, Work } from '../task.js';
import { moduleOf, pipesFor, QUIET, socketOptionsFor } from './nest.js';

function start(task: Task, providers: Type[] = []): Promise<INestApplicationContext> {
  const rabbit = RabbitMQModule.forRoot({
    uri: task.url,
    connectionManagerOptions: socketOptionsFor(task),
    ...(task.role === 'publish' && { defaultPublishOptions: { persistent: true } }),
    ...(task.prefetch && { prefetchCount: task.prefetch }),
    ...(task.tuned && { defaultSubscribeErrorBehavior: MessageHandlerErrorBehavior.NACK }),
  });
  return NestFactory.createApplicationContext(moduleOf({ imports: [rabbit], providers }), QUIET);
}

export function consume(task: Task, work: Work): Promise<Connected> {
  const providers = task.queues.map((queue) => {
    @Injectable()
    class OrdersService {
      @RabbitSubscribe({ queue, createQueueIfNotExists: false })
      async handle(@RabbitPayload(...pipesFor(task)) order: OrderDto): Promise<void> {
        await work(order);
      }
    }
    return OrdersService;
  });
  return start(task, providers);
}

export function serve(task: Task, work: Work): Promise<Connected> {
  const [queue] = task.queues;
  @Injectable()
  class OrdersService {
    @RabbitRPC({ queue, routingKey: queue, createQueueIfNotExists: false })
    async handle(@RabbitPayload() order: OrderDto): Promise<number> {
      await work(order);
      return order.number;
    }
  }
  return start(task, [OrdersService]);
}

export async function publish(task: Task): Promise<Sender> {
  const app = await start(task);
  const connection = app.get(AmqpConnection);
  const [queue = ''] = task.queues;
  return { send: (order) => connection.publish('', queue, order), close: () => app.close() };
}

export async function call(task: Task): Promise<Sender> {
  const app = await start(task);
  const connection = app.get(AmqpConnection);
  const [routingKey = ''] = task.queues;
  return { send: (payload) => connection.request({ exchange: '', routingKey, payload }), close: () => app.close() };
}
