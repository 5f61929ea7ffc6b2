import { Logger } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Driver } from '../broker/driver.js';
import { SetupError } from '../common/errors.js';
import type { DedupeStore } from '../dedupe/dedupe-store.js';
import { DelayQueue } from '../delay/delay-queue.js';
import type { QueueSettings } from '../options/handler-options.js';
import { moduleProblems, withModuleDefaults } from '../options/module-options.js';
import type { ModuleOptions, ModuleSettings } from '../options/module-options.js';
import { resolveHandlers } from '../options/resolve-options.js';
import type { OutboxStore } from '../outbox/outbox-store.js';
import { Relay } from '../outbox/relay.js';
import { Producer } from '../publish/producer.js';
import type { RateLimitStore } from '../rate-limit/rate-limit-store.js';
import { Reporter } from '../telemetry/reporter.js';
import { discover } from './discovery.js';
import type { MethodSite } from './method-binder.js';
import { checkOutgoing } from './validation/contract-check.js';

interface Stores {
  dedupe: DedupeStore;
  rateLimit: RateLimitStore;
  outbox: OutboxStore;
}

export type RmqModuleOptions = ModuleOptions<Stores>;

/** What the providers of one `RmqModule` share: its checked options, its reporter and its publishing side. */
export class Runtime {
  readonly settings: ModuleSettings<Stores>;
  /** Those of the app's decorated methods. */
  readonly queues: readonly QueueSettings[];
  /** Where each of those methods is, by the handler's name. */
  readonly sites: ReadonlyMap<string, MethodSite>;
  readonly reporter = new Reporter(new Logger('RmqServer'));
  readonly producer: Producer;
  readonly relay: Relay | undefined;

  /** Throws one error that lists every problem with the options. */
  constructor(
    name: string | undefined,
    options: RmqModuleOptions,
    readonly modules: ModulesContainer,
    readonly driver: Driver,
  ) {
    const discovery = discover(modules, name, options);
    const { queues, problems } = resolveHandlers(discovery.handlers, options);
    const all = [
      ...moduleProblems(options).map((problem) => `RmqModule: ${problem}`),
      ...discovery.problems,
      ...problems,
    ];
    if (all.length) throw SetupError.listing('nestjs-warren cannot start with these options:', all);

    this.settings = withModuleDefaults(options);
    this.queues = queues;
    this.sites = new Map(discovery.handlers.map((handler) => [handler.name, handler.site]));
    this.producer = new Producer(driver, this.settings, this.reporter, {
      checkPayload: checkOutgoing,
      createDelays: (queue, producer) => new DelayQueue(queue, producer),
    });
    this.relay = options.outbox && new Relay(options.outbox, this.producer, this.reporter);
  }

  /** Connects, and declares what publishing needs. */
  start(): Promise<void> {
    return this.producer.start();
  }

  async close(): Promise<void> {
    await this.relay?.close();
    await this.producer.close();
    this.reporter.close();
  }
}
