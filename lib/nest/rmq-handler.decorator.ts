import { MessagePattern } from '@nestjs/microservices';
import { PATTERN_HANDLER_METADATA } from '@nestjs/microservices/constants.js';
import type { MessageContract } from '../contract/define-message.js';
import type { BatchOptions, RmqHandlerOptions } from '../options/handler-options.js';
import type { HandlerDecorator } from './handler-types.js';
import { RMQ_TRANSPORT } from './tokens.js';

export const HANDLER_OPTIONS = 'nestjs-warren:handler';

/**
 * Makes a method of a controller or a provider consume from a queue. Returning acks the message; throwing retries or
 * dead-letters it. On a method that has `@EventPattern` or `@MessagePattern`, it only sets options. With `message`, a
 * parameter or a return value that does not fit the contract is a compile error.
 */
export function RmqHandler<
  Contract extends MessageContract | undefined = undefined,
  Batch extends BatchOptions | undefined = undefined,
>(
  options?: Omit<RmqHandlerOptions, 'message' | 'batch'> & { message?: Contract; batch?: Batch & BatchOptions },
): HandlerDecorator<Contract, Batch>;
export function RmqHandler(options: RmqHandlerOptions = {}): MethodDecorator {
  return (target, key, descriptor) => {
    const method = descriptor.value as object;
    Reflect.defineMetadata(HANDLER_OPTIONS, options, method);
    if (Reflect.hasMetadata(PATTERN_HANDLER_METADATA, method)) return;
    MessagePattern(`${target.constructor.name}.${String(key)}`, RMQ_TRANSPORT)(target, key, descriptor);
  };
}
