import { Catch, Controller, Logger, UseFilters } from '@nestjs/common';
import type { ArgumentsHost, INestMicroservice, RpcExceptionFilter } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { RmqContext, Transport } from '@nestjs/microservices';
import type { ClientProxy, RmqOptions } from '@nestjs/microservices';
import type { Channel, Message } from 'amqplib';
import { EMPTY, lastValueFrom } from 'rxjs';
import type { Observable } from 'rxjs';
import { OrderDto, PATTERN } from '../order.js';
import type { Connected, Sender, Task, Work } from '../task.js';
import { moduleOf, pipesFor, QUIET, socketOptionsFor } from './nest.js';

// The client is made outside an app, so nothing else turns its log off.
Logger.overrideLogger(false);

/** In place of `nackOnInternalError`, which would also slow the messages that succeed. */
@Catch()
class RejectFilter implements RpcExceptionFilter {
  catch(_error: unknown, host: ArgumentsHost): Observable<never> {
    const context = host.switchToRpc().getContext<RmqContext>();
    (context.getChannelRef() as Channel).reject(context.getMessage() as Message, false);
    return EMPTY;
  }
}

function transportFor(task: Task, queue: string | undefined, more: RmqOptions['options']): Required<RmqOptions> {
  const options = { urls: [task.url], queue, noAssert: true, socketOptions: socketOptionsFor(task), ...more };
  return { transport: Transport.RMQ, options };
}

async function listen(task: Task, work: Work, pattern: MethodDecorator): Promise<Connected> {
  const { tuned, prefetch } = task;
  @Controller()
  @UseFilters(...(task.validates ? [new RejectFilter()] : []))
  class OrdersController {
    @pattern
    async handle(@Payload(...pipesFor(task)) order: OrderDto, @Ctx() context: RmqContext): Promise<number> {
      await work(order);
      if (tuned) (context.getChannelRef() as Channel).ack(context.getMessage() as Message);
      return order.number;
    }
  }
  // A server takes one queue.
  const apps: INestMicroservice[] = [];
  for (const queue of task.queues) {
    const transport = transportFor(task, queue, tuned ? { noAck: false, prefetchCount: prefetch } : {});
    apps.push(
      await NestFactory.createMicroservice(moduleOf({ controllers: [OrdersController] }), { ...transport, ...QUIET }),
    );
  }
  await Promise.all(apps.map((app) => app.listen()));
  return { close: () => Promise.all(apps.map((app) => app.close())) };
}

async function connect(
  task: Task,
  send: (client: ClientProxy, order: OrderDto) => Observable<unknown>,
): Promise<Sender> {
  const persistence = task.role === 'publish' ? { persistent: true } : {};
  const client: ClientProxy = ClientProxyFactory.create(transportFor(task, task.queues[0], persistence));
  await client.connect();
  return { send: (order) => lastValueFrom(send(client, order)), close: async () => void (await client.close()) };
}

export const consume = (task: Task, work: Work): Promise<Connected> =>
  listen(task, work, EventPattern(PATTERN) as MethodDecorator);
export const serve = (task: Task, work: Work): Promise<Connected> => listen(task, work, MessagePattern(PATTERN));
export const publish = (task: Task): Promise<Sender> => connect(task, (client, order) => client.emit(PATTERN, order));
export const call = (task: Task): Promise<Sender> => connect(task, (client, order) => client.send(PATTERN, order));
