import { MessagePattern } from '@nestjs/microservices';
import { PATTERN_HANDLER_METADATA } from '@nestjs/microservices/constants.js';
import type { RmqHandlerOptions } from '../options/handler-options.js';
import { RMQ_TRANSPORT } from './tokens.js';

export const HANDLER_OPTIONS = 'nestjs-warren:handler';

/**
 * Makes a controller method consume from a queue. Returning acks the message; throwing retries or dead-letters it.
 * On a method that has `@EventPattern` or `@MessagePattern`, it only sets options.
 */
export function RmqHandler(options: RmqHandlerOptions = {}): MethodDecorator {
  return (target, key, descriptor) => {
    const method = descriptor.value as object;
    Reflect.defineMetadata(HANDLER_OPTIONS, options, method);
    if (Reflect.hasMetadata(PATTERN_HANDLER_METADATA, method)) return;
    MessagePattern(`${target.constructor.name}.${String(key)}`, RMQ_TRANSPORT)(target, key, descriptor);
  };
}
