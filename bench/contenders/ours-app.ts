// Builds our apps. The first release runs this file too, so it imports only what that release exports.
import { Controller, Injectable, Scope } from '@nestjs/common';
import type { INestApplicationContext, INestMicroservice, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, Payload } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import { RmqDelivery, RmqHandler, RmqModule, RmqServer } from 'nestjs-warren';
import type { RmqHandlerOptions, RmqModuleOptions } from 'nestjs-warren';
import { OrderDto } from '../order.js';
import type { Task, Work } from '../task.js';
import type { Prepared } from './features/prepared.js';
import { moduleOf, QUIET } from './nest.js';

type WithoutContract = RmqHandlerOptions & { message?: undefined };
type WorkerTask = Pick<Task, 'url' | 'queues' | 'prefetch' | 'validates' | 'classic' | 'site'>;

function optionsFor(
  { prefetch, validates, classic }: WorkerTask,
  queue: string,
  prepared: Prepared,
): RmqHandlerOptions {
  const options = { name: queue, prefetch, validate: validates !== undefined, ...prepared.handler };
  return options.broadcast ? options : { ...options, queue, queueType: classic ? 'classic' : undefined };
}

function classFor({ site }: WorkerTask, options: RmqHandlerOptions, work: Work, prepared: Prepared): Type {
  const scope = site === 'request-scope' ? Scope.REQUEST : Scope.DEFAULT;
  const Site = site === 'provider' ? Injectable() : Controller({ scope });
  // The type of a contract's handler is checked by its options, which are not known here.
  const Handler = RmqHandler(options) as MethodDecorator;
  if (prepared.handle) {
    const { handle } = prepared;
    @Site
    class FeatureHandler {
      @Handler
      handle(@Payload() payload: unknown, @Ctx() delivery: RmqDelivery): unknown {
        return handle(payload as never, delivery, work);
      }
    }
    return FeatureHandler;
  }
  @Site
  class OrdersHandler {
    @Handler
    async handle(@Payload() order: OrderDto): Promise<number> {
      await work(order);
      return order.number;
    }
  }
  return OrdersHandler;
}

/** A worker that has yet to listen. */
export async function createWorker(task: WorkerTask, work: Work, prepared: Prepared): Promise<INestMicroservice> {
  const { url, queues, site } = task;
  const handlers = queues.map((queue) => optionsFor(task, queue, prepared));
  const classes = site === 'subscribe' ? [] : handlers.map((options) => classFor(task, options, work, prepared));
  const module = moduleOf({
    imports: [RmqModule.forRoot({ url, ...prepared.module })],
    [site === 'provider' ? 'providers' : 'controllers']: classes,
  });
  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(module, {
    inject: [RmqServer],
    useFactory: (strategy: RmqServer) => ({ strategy }),
    ...QUIET,
  });
  if (site === 'subscribe') {
    const handle = async (order: OrderDto): Promise<number> => {
      await work(order);
      return order.number;
    };
    await Promise.all(handlers.map((options) => app.get(RmqServer).subscribe(options as WithoutContract, handle)));
  }
  return app;
}

export function createContext(options: RmqModuleOptions): Promise<INestApplicationContext> {
  return NestFactory.createApplicationContext(RmqModule.forRoot(options), QUIET);
}
