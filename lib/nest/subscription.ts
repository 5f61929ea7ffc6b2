import { Injectable } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';
import { Ctx, MessagePattern, Payload } from '@nestjs/microservices';
import { SetupError } from '../common/errors.js';
import type { QueueSettings, RmqHandlerOptions } from '../options/handler-options.js';
import type { ModuleOptions } from '../options/module-options.js';
import { resolveHandlers } from '../options/resolve-options.js';
import type { MethodSite } from './method-binder.js';
import { RMQ_TRANSPORT } from './tokens.js';

/** The options of `@RmqHandler`. `name` defaults to the queue's name. */
export type RmqSubscribeOptions = Omit<RmqHandlerOptions, 'broker'>;

export interface RmqSubscription {
  readonly queue: string;
  /** Stops taking messages, and resolves when those in hand are finished. The queue and its bindings stay. */
  close(): Promise<void>;
}

/** The provider in whose name Nest calls the functions of `subscribe`, so that global enhancers apply to them. */
@Injectable()
export class Subscriber {
  @MessagePattern('subscribe', RMQ_TRANSPORT)
  handle(@Payload() _payload: unknown, @Ctx() _delivery: unknown): void {}
}

export function subscriberIn(modules: ModulesContainer): MethodSite {
  const module = [...modules.values()].find(({ providers }) => providers.has(Subscriber)) as Module;
  const wrapper = module.providers.get(Subscriber) as MethodSite['wrapper'];
  return { module, wrapper, type: Subscriber, method: 'handle', isProvider: true };
}

/** Throws one error that lists every problem with the arguments of `subscribe`. */
export function resolveSubscription(
  options: RmqSubscribeOptions,
  handle: unknown,
  module: ModuleOptions,
): QueueSettings {
  if (typeof options !== 'object' || !options || typeof handle !== 'function') {
    throw new SetupError(
      'RmqServer.subscribe takes options and a function, as in subscribe({ queue }, (payload) => {})',
    );
  }
  const name = options.name ?? options.queue ?? (options.message?.routingKey || 'subscription');
  const { queues, problems } = resolveHandlers([{ name, options }], { ...module, handlers: undefined });
  if ('broker' in options) problems.push(`${name}: broker is not an option here; use the RmqServer of that module`);
  if (problems.length || !queues[0]) throw SetupError.listing('RmqServer.subscribe got wrong options:', problems);
  return queues[0];
}
