import { performance } from 'node:perf_hooks';
import type { INestApplication, INestApplicationContext, INestMicroservice } from '@nestjs/common';
import type { ConnectOptions, Connection, Driver } from '../broker/driver.js';
import { sleep } from '../common/timing.js';
import type { ExchangeOptions } from '../options/handler-options.js';
import { exchangeOf } from '../options/resolve-options.js';
import { show } from '../common/schema.js';
import { compose } from '../publish/compose.js';
import type { PublishOptions } from '../publish/compose.js';
import type { RmqDefinitions } from '../topology/definitions.js';
import { Apps } from './apps.js';
import type { Configure, ModuleBuilder } from './apps.js';
import { Backlog } from './backlog.js';
import { ManualClock, runningClock, waitOn } from './clock.js';
import { IsolatedBroker } from './isolated-broker.js';
import { Journal } from './journal.js';
import { kitMessage } from './kit-message.js';
import type { KitMessage } from './kit-message.js';
import { checkKitOptions, DEFAULT_TIMEOUT_MS } from './kit-options.js';
import type { RmqTestKitOptions } from './kit-options.js';
import { MemoryBroker } from './memory/memory-broker.js';
import { Outsider, topologyFrom } from './outsider.js';
import type { Attempt, Fate, Trail } from './trail.js';
import { Wiretap } from './wiretap.js';

export interface FateOptions {
  /** Needed where the message reaches the handlers of several queues. */
  queue?: string;
}

export interface QueueBinding {
  exchange: string | ExchangeOptions;
  /** Default `'#'`. */
  routingKey?: string;
}

const POLL_MS = 1;
const MAX_LISTED = 20;

/** Runs an app on a broker of its own, in memory or real, and tells what became of its messages. One per test. */
export class RmqTestKit implements Driver {
  private readonly clock: ManualClock | undefined;
  private readonly broker: MemoryBroker | IsolatedBroker;
  private readonly journal: Journal;
  private readonly wiretap: Wiretap;
  private readonly outsider: Outsider;
  private readonly apps: Apps;
  private readonly backlog: Backlog;
  private readonly timeoutMs: number;
  private readonly releases: Promise<void>[] = [];
  private closing: Promise<void> | undefined;

  constructor(options: RmqTestKitOptions = {}) {
    checkKitOptions(options);
    const { url, counting } = options;
    this.timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.clock = options.clock === 'running' ? undefined : new ManualClock();
    this.broker = url ? new IsolatedBroker(url) : new MemoryBroker(this.clock ?? runningClock, counting);
    this.journal = new Journal(this.clock && this.park.bind(this));
    this.wiretap = new Wiretap(this.broker, this.journal);
    this.outsider = new Outsider(this.broker, url ?? 'amqp://memory', this.timeoutMs);
    this.apps = new Apps(this, this.journal);
    this.backlog = new Backlog(this.journal, this.apps, this.wiretap, this.outsider);
  }

  /** What the apps have published and the broker has taken, oldest first. Retries and replies are not in it. */
  get published(): KitMessage[] {
    return this.journal.published.map(({ exchange, routingKey, body, mandatory, ...properties }) =>
      kitMessage({ exchange, routingKey }, body, properties),
    );
  }

  /** Starts what `Test.createTestingModule` returned as a microservice, on this kit's broker. */
  async startWorker(builder: ModuleBuilder, configure?: Configure<INestMicroservice>): Promise<INestMicroservice> {
    await this.outsider.connect();
    return this.apps.startWorker(builder, configure);
  }

  /** The same beside HTTP, with `inheritAppConfig`. It listens on no port. */
  async startHybrid(builder: ModuleBuilder, configure?: Configure<INestApplication>): Promise<INestApplication> {
    await this.outsider.connect();
    return this.apps.startHybrid(builder, configure);
  }

  /** For an app that the test builds and starts by itself. The kit closes it. */
  watch(app: Pick<INestApplicationContext, 'get' | 'close'>): void {
    this.apps.watch(app);
  }

  /** Publishes as another service would. Resolves to the message's id once the broker has it. */
  async publish(exchange: string, routingKey: string, payload: unknown, options: PublishOptions = {}): Promise<string> {
    const message = compose(exchange, routingKey, payload, options);
    const messageId = message.messageId as string;
    this.journal.forgetEnded(messageId);
    await this.outsider.send(message);
    return messageId;
  }

  /** Publishes, and moves the clock past each wait until the message has a fate. */
  async deliver(
    exchange: string,
    routingKey: string,
    payload: unknown,
    { queue, ...options }: PublishOptions & FateOptions = {},
  ): Promise<Fate> {
    return this.awaitFate(await this.publish(exchange, routingKey, payload, options), queue, this.clock);
  }

  /** Resolves when the message has been acked or dead-lettered. It does not move the clock. */
  fate(messageId: string, { queue }: FateOptions = {}): Promise<Fate> {
    return this.awaitFate(messageId, queue, undefined);
  }

  /** The runs of a message that have ended so far. */
  attempts(messageId: string): Attempt[] {
    return this.journal.trailsOf(messageId).flatMap(({ attempts }) => attempts);
  }

  /** Resolves when nothing more happens until the clock moves or the test acts. */
  idle(): Promise<void> {
    return this.until('the app to be idle', () => this.backlog.ofAll());
  }

  /** Moves the clock, letting the app fall idle before, after, and at each retry on the way. */
  async advance(ms: number): Promise<void> {
    const { clock } = this;
    if (!clock) throw new Error("This kit's clock runs by itself; leave out clock: 'running' to move it by hand");
    if (!Number.isFinite(ms) || ms < 0) throw new RangeError(`advance() got ${show(ms)}; pass milliseconds, from 0`);
    const target = clock.now + ms;
    do await this.idle();
    while (await this.step(clock, target));
    clock.now = target;
  }

  /** Makes the queue of another service, so that what the app publishes has somewhere to go. */
  async addQueue(name: string, binding?: QueueBinding): Promise<void> {
    const exchanges = binding ? [exchangeOf(binding.exchange)] : [];
    const to = { destination: name, destinationType: 'queue', routingKey: binding?.routingKey ?? '#' } as const;
    const bindings = exchanges.map((exchange) => ({ source: exchange.name, ...to }));
    await this.outsider.declare({ exchanges, queues: [{ name, arguments: {} }], bindings });
  }

  /** Imports the output of `RmqServer.definitions()`, for an app with `declare: false`. */
  async declare(definitions: RmqDefinitions): Promise<void> {
    const { exchanges, queues, bindings } = topologyFrom(definitions);
    for (const binding of bindings) this.journal.bound(binding);
    await this.outsider.declare({ exchanges, bindings, queues: queues.map((queue) => this.journal.declaring(queue)) });
  }

  /** Removes and returns the messages that are ready in a queue. */
  async take(queue: string): Promise<KitMessage[]> {
    const messages = await this.outsider.takeAll(queue);
    this.journal.countDead(queue, -messages.length);
    return messages.map(({ fields, content, properties }) => kitMessage(fields, content, properties));
  }

  /** Forces a redelivery of finished work: the connections drop in place of the next ack. */
  loseNextAck(): void {
    this.wiretap.losesNextAck = true;
  }

  /** The broker takes back what the apps hold, and they connect again. */
  dropConnections(): Promise<void> {
    return this.wiretap.dropAll();
  }

  /** To the broker, the process dies: the apps are cut off at once, then closed. Start a fresh one afterwards. */
  async crash(): Promise<void> {
    this.wiretap.isDown = true;
    try {
      await this.wiretap.dropAll();
      await this.apps.close();
    } finally {
      this.wiretap.isDown = false;
    }
  }

  /** Closes the apps, and deletes all that they and the kit made on a real broker. */
  close(): Promise<void> {
    return (this.closing ??= this.apps.close().finally(async () => {
      this.wiretap.isDown = true;
      await Promise.all([this.wiretap.dropAll(), this.outsider.close()]);
      if ('cleanUp' in this.broker) await this.broker.cleanUp();
    }));
  }

  /** Called by the library. */
  connect(url: string, options: ConnectOptions): Promise<Connection> {
    return this.wiretap.connect(url, options);
  }

  /** Called by the library. */
  async wait(ms: number, signal: AbortSignal): Promise<void> {
    if (!this.clock) return this.broker.wait(ms, signal);
    this.backlog.holds++;
    await waitOn(this.clock, ms, signal);
    this.backlog.holds--;
    this.journal.activity++;
  }

  private park(trail: Trail, waitQueue: string, ms: number): void {
    trail.parked++;
    this.clock?.after(ms, () => {
      trail.parked--;
      trail.due++;
      this.releases.push(this.outsider.expireHead(waitQueue));
    });
  }

  private async step(clock: ManualClock, limit?: number): Promise<boolean> {
    const hasMoved = clock.step(limit);
    await Promise.all(this.releases.splice(0));
    return hasMoved;
  }

  private async awaitFate(messageId: string, queue: string | undefined, clock: ManualClock | undefined): Promise<Fate> {
    const trails = (): Trail[] => this.journal.trailsOf(messageId).filter((trail) => !queue || trail.queue === queue);
    await this.until(`the fate of message ${messageId}`, async () => {
      const pending = await this.backlog.ofMessage(messageId, queue);
      if (!pending.length || !clock || (await this.backlog.ofAll()).length) return pending;
      // It may have ended while the app was falling idle, and the clock must then stay where it is.
      const left = await this.backlog.ofMessage(messageId, queue);
      if (left.length) await this.step(clock);
      return left;
    });
    const [first, ...others] = trails();
    if (!others.length) return first?.fate as Fate;
    const queues = trails().map((trail) => trail.queue);
    throw new Error(`Message ${messageId} reached several queues; pass { queue }, with one of: ${queues.join(', ')}`);
  }

  /** Goes by Node's own timers and time, which a test's fake ones leave alone. */
  private async until(goal: string, look: () => Promise<string[]>): Promise<void> {
    const deadline = performance.now() + this.timeoutMs;
    for (let pending = await look(); pending.length; pending = await look()) {
      if (this.closing) throw new Error(`The kit was closed while it waited for ${goal}`);
      if (performance.now() > deadline) {
        const lines = [...new Set([...pending, ...this.backlog.resting(), ...(await this.backlog.ofAll())])];
        const rest = lines.length > MAX_LISTED ? [`and ${lines.length - MAX_LISTED} more`] : [];
        const heading = `Waited ${this.timeoutMs} ms (timeoutMs) for ${goal}. Still pending:`;
        throw new Error([heading, ...lines.slice(0, MAX_LISTED), ...rest].join('\n  - '));
      }
      await sleep(POLL_MS);
    }
  }
}
