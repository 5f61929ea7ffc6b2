import type { Link } from '../broker/link.js';
import { SetupError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { atMost, sleep } from '../common/timing.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { QueueSettings } from '../options/handler-options.js';
import type { Handler } from './attempt/attempt.js';
import { QueueConsumer } from './queue-consumer.js';
import type { QueueHealth as ConsumerHealth, QueueState as ConsumerState } from './queue-consumer.js';

/** `disabled` is a queue that is declared and, by `consume: false` or `enabled: false`, not consumed. */
export type QueueState = ConsumerState | 'disabled';

export interface QueueHealth extends Omit<ConsumerHealth, 'state'> {
  readonly state: QueueState;
}

export type RegistryServices = ConstructorParameters<typeof QueueConsumer>[4] &
  Pick<ModuleSettings, 'consume' | 'declare' | 'waitForBroker' | 'startupTimeoutMs' | 'shutdownTimeoutMs'>;

/** The pause before a refused set-up is tried again, where no caller is there to get the error. */
const SETUP_RETRY_MS = 2_000;

/** One queue, from its declaration to its removal. */
class Entry {
  readonly consumer: QueueConsumer;
  readonly runs: boolean;
  stopping: Promise<void> | undefined;

  private readonly stopped = new AbortController();
  private preparing: Promise<void> | undefined;
  private starting: Promise<void> | undefined;
  private isPrepared = false;
  private refusal: QueueHealth['lastError'];
  private readonly firstAnswer = Promise.withResolvers<void>();
  /** Resolves once the broker has accepted or refused the declaration, or the queue is stopped. */
  readonly answered = this.firstAnswer.promise;

  constructor(
    settings: QueueSettings,
    handlers: readonly Handler[],
    link: Link,
    private readonly services: RegistryServices,
  ) {
    this.consumer = new QueueConsumer(settings, handlers, link, services.declare, services);
    this.runs = services.consume && settings.handlers.every(({ enabled }) => enabled);
  }

  prepare(): Promise<void> {
    return (this.preparing ??= this.declare());
  }

  start(): Promise<void> {
    return (this.starting ??= this.prepare().then(async () => {
      if (this.runs) await this.attempt((timeoutMs) => this.consumer.start(timeoutMs));
    }));
  }

  stop(): Promise<void> {
    this.stopped.abort();
    this.firstAnswer.resolve();
    return (this.stopping ??= this.consumer.stop(this.services.shutdownTimeoutMs));
  }

  health(): QueueHealth {
    const health = this.consumer.health();
    if (health.state === 'stopped') return health;
    if (!this.runs && this.isPrepared) return { ...health, state: 'disabled' };
    return this.refusal ? { ...health, lastError: this.refusal } : health;
  }

  private async declare(): Promise<void> {
    // A broadcast queue that nobody reads would only fill up.
    if (this.runs || !this.consumer.settings.broadcast) await this.attempt((ms) => this.consumer.prepare(ms));
    this.isPrepared = true;
    this.firstAnswer.resolve();
  }

  /** With `waitForBroker: false` it never rejects, but goes on until the step succeeds or the queue is stopped. */
  private async attempt(step: (timeoutMs: number) => Promise<void>): Promise<void> {
    const { waitForBroker, startupTimeoutMs, reporter } = this.services;
    const { signal } = this.stopped;
    while (!signal.aborted) {
      try {
        await step(waitForBroker ? startupTimeoutMs : Infinity);
        this.refusal = undefined;
        return;
      } catch (error) {
        this.firstAnswer.resolve();
        if (waitForBroker) throw error;
        this.refusal = { reason: reasonOf(error), at: new Date() };
        reporter.say('error', `Cannot set up ${this.consumer.settings.name}, and will keep trying: ${reasonOf(error)}`);
        await sleep(SETUP_RETRY_MS, signal);
      }
    }
  }
}

/** The queues of one connection. They can be added and removed at any time. */
export class Registry {
  private readonly entries = new Map<string, Entry>();
  private isStarted = false;
  private isPaused = false;
  private isStopped = false;

  constructor(
    private readonly link: Link,
    private readonly services: RegistryServices,
  ) {}

  get queues(): QueueSettings[] {
    return this.all.map(({ consumer }) => consumer.settings);
  }

  /** Those that this process is meant to consume from. */
  get enabledQueues(): QueueSettings[] {
    return this.all.filter(({ runs }) => runs).map(({ consumer }) => consumer.settings);
  }

  /** Takes a queue on, and leaves the broker alone until `prepare`. */
  add(settings: QueueSettings, handlers: readonly Handler[]): void {
    this.enter(settings, handlers);
  }

  /**
   * Adds a queue and brings it as far as the others are. Resolves to a function that drains and removes it. With
   * `waitForBroker: false` it waits only for a broker that is there.
   */
  async open(settings: QueueSettings, handlers: readonly Handler[]): Promise<() => Promise<void>> {
    const leaving = this.entries.get(settings.name)?.stopping;
    if (leaving) await leaving;
    const entry = this.enter(settings, handlers);
    const ready = this.bringUp(entry).catch(async (error: unknown) => {
      await this.remove(entry);
      throw error;
    });
    const { waitForBroker, startupTimeoutMs } = this.services;
    if (waitForBroker) await ready;
    else await atMost(this.link.connection ? startupTimeoutMs : 0, Promise.race([ready, entry.answered]));
    return () => this.remove(entry);
  }

  /** Declares every queue, so that what is published from now on is kept. */
  async prepare(): Promise<void> {
    await this.connect();
    await Promise.all(this.all.map((entry) => entry.prepare()));
  }

  /** Resolves once there is a connection, and the broker has answered the declaration of each queue added by then. */
  async answered(): Promise<void> {
    await this.link.whenConnected();
    await Promise.all(this.all.map(({ answered }) => answered));
  }

  /** Consumes from every enabled queue, and from those that come later. */
  async start(): Promise<void> {
    this.isStarted = true;
    await Promise.all(this.all.map((entry) => this.bringUp(entry)));
  }

  /** Without a name it also holds for queues that come later. */
  async pause(queue?: string): Promise<void> {
    if (queue === undefined) this.isPaused = true;
    await Promise.all(this.select(queue).map((consumer) => consumer.pause()));
  }

  resume(queue?: string): void {
    if (queue === undefined) this.isPaused = false;
    for (const consumer of this.select(queue)) consumer.resume();
  }

  /** Drains every queue. They stay listed, as stopped. */
  async stop(): Promise<void> {
    this.isStopped = true;
    await Promise.all(this.all.map((entry) => entry.stop()));
  }

  health(): Record<string, QueueHealth> {
    return Object.fromEntries([...this.entries].map(([name, entry]) => [name, entry.health()]));
  }

  private get all(): Entry[] {
    return [...this.entries.values()];
  }

  private connect(): Promise<void> {
    return this.services.waitForBroker ? this.link.start() : this.link.whenConnected();
  }

  private enter(settings: QueueSettings, handlers: readonly Handler[]): Entry {
    const { name } = settings;
    if (this.isStopped) throw new SetupError(`Cannot consume from ${show(name)}, as the app is shutting down`);
    const present = this.entries.get(name);
    if (present && !present.stopping) {
      const owners = present.consumer.settings.handlers.map((handler) => handler.name).join(', ');
      throw new SetupError(`The queue ${show(name)} is served by ${owners} already; use another queue, or close that`);
    }
    const entry = new Entry(settings, handlers, this.link, this.services);
    this.entries.set(name, entry);
    if (this.isPaused && entry.runs) void entry.consumer.pause();
    return entry;
  }

  private async bringUp(entry: Entry): Promise<void> {
    await this.connect();
    await entry.prepare();
    if (this.isStarted) await entry.start();
  }

  private async remove(entry: Entry): Promise<void> {
    const { name } = entry.consumer.settings;
    await entry.stop();
    if (this.entries.get(name) === entry) this.entries.delete(name);
  }

  private select(queue: string | undefined): QueueConsumer[] {
    const named = queue === undefined ? undefined : this.entries.get(queue);
    if (queue !== undefined && !named) {
      throw new RangeError(
        `No handler consumes from ${show(queue)}; use one of: ${[...this.entries.keys()].join(', ')}`,
      );
    }
    return (named ? [named] : this.all).filter(({ runs }) => runs).map(({ consumer }) => consumer);
  }
}
