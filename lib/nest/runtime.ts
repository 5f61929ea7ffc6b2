import { Logger } from '@nestjs/common';
import { Declarer } from '../broker/declarer.js';
import type { Driver } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import type { DedupeStore } from '../dedupe/dedupe-store.js';
import { SetupError } from '../common/errors.js';
import type { ExchangeOptions, QueueSettings } from '../options/handler-options.js';
import { moduleProblems, withModuleDefaults } from '../options/module-options.js';
import type { ModuleOptions, ModuleSettings } from '../options/module-options.js';
import { exchangeOf, resolveHandlers } from '../options/resolve-options.js';
import { Caller } from '../publish/caller.js';
import { Sender } from '../publish/sender.js';
import type { RateLimitStore } from '../rate-limit/rate-limit-store.js';
import { startOpenTelemetry } from '../telemetry/open-telemetry.js';
import { Reporter } from '../telemetry/reporter.js';
import type { Outgoing } from '../wire/message.js';
import type { DiscoveredHandler, Discovery } from './discovery.js';

export type RmqModuleOptions = ModuleOptions<DedupeStore, RateLimitStore>;

/** What the providers of one `RmqModule` share: its checked options, its reporter and its publishing connection. */
export class Runtime {
  readonly settings: ModuleSettings<DedupeStore, RateLimitStore>;
  readonly handlers: readonly DiscoveredHandler[];
  readonly queues: readonly QueueSettings[];
  readonly exchanges: readonly ExchangeOptions[];
  readonly reporter = new Reporter(new Logger('RmqServer'));
  /** Not the one that consumes: in a resource alarm the broker stops reading from a connection that publishes. */
  readonly link: Link;
  readonly sender: Sender;
  readonly caller: Caller;

  private starting: Promise<void> | undefined;
  private isStarted = false;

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
    this.exchanges = (options.exchanges ?? []).map(exchangeOf);
    this.link = new Link(driver, this.settings, 'publish');
    this.sender = new Sender(this.link, this.settings);
    this.caller = new Caller(this.link, this.settings);
    this.reporter.watch(this.link);
  }

  /** Connects, and declares the exchanges for publishing. */
  start(): Promise<void> {
    return (this.starting ??= this.connect());
  }

  /** Runs a user's publish or call: traced, and not before the module's exchanges exist. */
  dispatch(message: Outgoing, send: () => Promise<void>): Promise<void> {
    if (!this.isStarted && !this.link.isClosed) return this.start().then(() => this.dispatch(message, send));
    const { instrumentation } = this.reporter;
    return instrumentation ? instrumentation.send(message, send) : send();
  }

  async close(): Promise<void> {
    await Promise.all([this.sender.close(), this.caller.close()]);
    await this.link.close();
    this.reporter.close();
  }

  private async connect(): Promise<void> {
    await startOpenTelemetry(this.reporter, this.link);
    await this.link.start();
    const declarer = new Declarer(this.link);
    if (!this.settings.declare) await declarer.require(this.exchanges);
    else for (const exchange of this.exchanges) await declarer.exchange(exchange);
    this.isStarted = true;
  }
}
