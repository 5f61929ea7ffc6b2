// What the Nest contenders share.
import 'reflect-metadata';
import { Module, ValidationPipe } from '@nestjs/common';
import type { ModuleMetadata, Type } from '@nestjs/common';
import type { Task } from '../task.js';

export const QUIET = { logger: false, abortOnError: false } as const;

export function moduleOf(metadata: ModuleMetadata): Type {
  @Module(metadata)
  class BenchModule {}
  return BenchModule;
}

/** For the peers: the handler gets a checked instance, as ours does. */
export function pipesFor({ validates }: Task): ValidationPipe[] {
  return validates ? [new ValidationPipe({ transform: true })] : [];
}

/** The options of amqp-connection-manager, which both peers use. */
export function socketOptionsFor({ tuned }: Task): { connectionOptions?: { noDelay: boolean } } {
  return tuned ? { connectionOptions: { noDelay: true } } : {};
}
