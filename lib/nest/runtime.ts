import { Logger } from '@nestjs/common';
import type { Driver } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { DelayQueue } from '../delay/delay-queue.js';
import type { DedupeStore } from '../dedupe/dedupe-store.js';
import { SetupError } from '../common/errors.js';
import type { ExchangeOptions, QueueSettings } from '../options/handler-options.js';
import { moduleProblems, withModuleDefaults } from '../options/module-options.js';
import type { ModuleOptions, ModuleSettings } from '../options/module-options.js';
import { resolveHandlers } from '../options/resolve-options.js';
import type { RateLimitStore } from '../rate-limit/rate-limit-store.js';
import { Producer } from '../publish/producer.js';
import type { Sender } from '../publish/sender.js';
import { Reporter } from '../telemetry/reporter.js';
import type { DiscoveredHandler, Discovery } from './discovery.js';
import { checkOutgoing } from './validation/contract-check.js';

export type RmqModuleOptions = ModuleOptions<DedupeStore, RateLimitStore>;

/** What the providers of one `RmqModule` share: its checked options, its reporter and its publishing connection. */
export class Runtime {
  readonly settings: ModuleSettings<DedupeStore, RateLimitStore>;
  readonly handlers: readonly DiscoveredHandler[];
  readonly queues: readonly QueueSettings[];
  readonly exchanges: readonly ExchangeOptions[];
  readonly reporter = new Reporter(new Logger('RmqServer'));
  readonly producer: Producer;
  readonly link: Link;
  readonly sender: Sender;

  /** Throws one error that lists every problem with the options. */
  constructor(
    options: RmqModuleOptions,
    discovery: Discovery,
    readonly driver: Driver,
  ) {
    const { queues, problems } = resolveHandlers(discovery.handlers, options);
    const all = [
      ...moduleProblems(options).map((problem) => `RmqModule: ${problem}`),
      ...discovery.problems,
      ...problems,
    ];
    if (all.length) throw SetupError.listing('nestjs-warren cannot start with these options:', all);

    this.settings = withModuleDefaults(options);
    this.handlers = discovery.handlers;
    this.queues = queues;
    this.producer = new Producer(driver, this.settings, this.reporter, {
      checkPayload: checkOutgoing,
      createDelays: (queue, producer) => new DelayQueue(queue, producer),
    });
    ({ exchanges: this.exchanges, link: this.link, sender: this.sender } = this.producer);
  }

  /** Connects, and declares what publishing needs. */
  start(): Promise<void> {
    return this.producer.start();
  }

  async close(): Promise<void> {
    await this.producer.close();
    this.reporter.close();
  }
}
