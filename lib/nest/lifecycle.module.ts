import { Inject, Module } from '@nestjs/common';
import type { OnApplicationBootstrap, OnModuleDestroy, OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Module as ModuleRecord } from '@nestjs/core/injector/module.js';
import { assertPlacedLast, placeLast } from './nest-internals.js';
import type { RmqServer } from './rmq-server.js';
import type { ServerLifecycle } from './server-lifecycle.js';
import { instancesWithRole } from './tokens.js';

/** A hybrid app may connect its server, or enable shutdown hooks, just after it has started. */
const MAIN_GRACE_MS = 1_000;

/** Starts consuming after every other `onModuleInit`, and drains before any other `onModuleDestroy`. */
@Module({})
export class RmqLifecycleModule implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy {
  private readonly own: ModuleRecord[];
  private mainTimer: NodeJS.Timeout | undefined;

  constructor(@Inject(ModulesContainer) private readonly modules: ModulesContainer) {
    this.own = [...modules.values()].filter(({ metatype }) => metatype === RmqLifecycleModule);
    this.own.forEach(placeLast);
  }

  async onModuleInit(): Promise<void> {
    const checkOrder = (): void => this.own.forEach((module) => assertPlacedLast(module, this.modules));
    await this.forEachServer((server) => server.closeOnFailure(checkOrder));
    await this.forEachServer((server) => server.afterAppInit());
  }

  onApplicationBootstrap(): void {
    const afterMain = (): void => serversIn(this.modules).forEach(({ lifecycle }) => lifecycle.afterMain());
    this.mainTimer ??= setTimeout(afterMain, MAIN_GRACE_MS).unref();
  }

  async onModuleDestroy(): Promise<void> {
    clearTimeout(this.mainTimer);
    await this.forEachServer((server) => server.beforeAppDestroy());
  }

  private async forEachServer(step: (server: ServerLifecycle) => Promise<void>): Promise<void> {
    await Promise.all(serversIn(this.modules).map(({ lifecycle }) => step(lifecycle)));
  }
}

/** Looked up, not injected: Nest would otherwise order this module with the global ones that provide them. */
export function serversIn(modules: ModulesContainer): RmqServer[] {
  return [...instancesWithRole<RmqServer>(modules, 'server').values()];
}
