import { performance } from 'node:perf_hooks';
import type { INestApplication, INestApplicationContext, INestMicroservice } from '@nestjs/common';
import type { ConnectOptions, Connection, Driver } from '../broker/driver.js';
import { sleep } from '../common/timing.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { exchangeOf } from '../common/exchange.js';
import { show } from '../common/schema.js';
import { isContract } from '../contract/define-message.js';
import type { InputOf, MessageContract, MessageSchema } from '../contract/define-message.js';
import type { PublishArguments } from '../publish/composer.js';
import type { RmqDefinitions } from '../topology/definitions.js';
import { Apps } from './apps.js';
import type { Configure, HybridOptions, ModuleBuilder } from './apps.js';
import { PendingWork } from './pending-work.js';
import { ManualClock, runningClock, waitOn } from './clock.js';
import { IsolatedBroker } from './isolated-broker.js';
import { MessageTracker } from './message-tracker.js';
import { kitMessage } from './kit-message.js';
import type { KitMessage } from './kit-message.js';
import { checkKitOptions, DEFAULT_TIMEOUT_MS } from './kit-options.js';
import type { RmqTestKitOptions } from './kit-options.js';
import { composeForKit } from './kit-publish.js';
import type { KitPublishOptions } from './kit-publish.js';
import { MemoryBroker } from './memory/memory-broker.js';
import { Outboxes } from './outboxes.js';
import { KitConnection, topologyFrom } from './kit-connection.js';
import type { Attempt, Fate, TrackedMessage } from './tracked-message.js';
import { AppConnections } from './app-connections.js';

export interface FateOptions {
  /** Needed where the message reaches the handlers of several queues. */
  queue?: string;
}

type DeliverOptions = KitPublishOptions & FateOptions;

export interface QueueBinding {
  exchange: string | ExchangeOptions;
  /** Default `'#'`. */
  routingKey?: string;
}

const POLL_MS = 1;
const MAX_LISTED = 20;

/** Runs an app on a broker of its own, in memory or real, and tells what became of its messages. One per test. */
export class RmqTestKit implements Driver {
  /** @internal Stands for the process of its apps: they share state under this key, and `crash` replaces it. */
  process = {};

  private readonly startedAt = Date.now();
  private readonly clock: ManualClock | undefined;
  private readonly broker: MemoryBroker | IsolatedBroker;
  private readonly tracker: MessageTracker;
  private readonly connections: AppConnections;
  private readonly client: KitConnection;
  private readonly apps: Apps;
  private readonly pending: PendingWork;
  private readonly timeoutMs: number;
  private readonly releases: Promise<void>[] = [];
  private closing: Promise<void> | undefined;

  constructor(options: RmqTestKitOptions = {}) {
    checkKitOptions(options);
    const { url, counting } = options;
    this.timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.clock = options.clock === 'running' ? undefined : new ManualClock();
    this.broker = url ? new IsolatedBroker(url) : new MemoryBroker(this.clock ?? runningClock, counting);
    this.tracker = new MessageTracker({
      handlerQueues: () => this.apps.queues.map(([name]) => name),
      startWait: this.clock && this.startWait.bind(this),
    });
    this.connections = new AppConnections(this.broker, this.tracker);
    this.client = new KitConnection(this.broker, url ?? 'amqp://memory', this.timeoutMs);
    this.apps = new Apps(this, this.tracker);
    const outboxes = new Outboxes(this.apps, this.clock, () => this.now());
    this.pending = new PendingWork(this.tracker, this.apps, this.connections, this.client, outboxes, !!this.clock);
  }

  /** What the apps have published and the broker has taken, oldest first. Retries and replies are not in it. */
  get published(): KitMessage[] {
    return this.tracker.published.map(({ exchange, routingKey, body, mandatory, ...properties }) =>
      kitMessage({ exchange, routingKey }, body, properties),
    );
  }

  /** The part of `published` that went where a contract says. */
  publishedAs<Schema extends MessageSchema>(contract: MessageContract<Schema>): KitMessage<InputOf<Schema>>[] {
    const { name } = exchangeOf(contract.exchange);
    const matching = this.published.filter((one) => one.exchange === name && one.routingKey === contract.routingKey);
    return matching as KitMessage<InputOf<Schema>>[];
  }

  /** Milliseconds since 1970 on the kit's clock, which `deliverAt` is compared with. */
  now(): number {
    return this.clock ? this.startedAt + this.clock.now : Date.now();
  }

  /** Starts what `Test.createTestingModule` returned as a microservice, on this kit's broker. */
  async startWorker(builder: ModuleBuilder, configure?: Configure<INestMicroservice>): Promise<INestMicroservice> {
    await this.client.connect();
    return this.apps.startWorker(builder, configure);
  }

  /** Starts it as an HTTP app, on no port. It connects the servers, unless `configure` has connected any. */
  async startHybrid(
    builder: ModuleBuilder,
    configure?: Configure<INestApplication>,
    options?: HybridOptions,
  ): Promise<INestApplication> {
    await this.client.connect();
    return this.apps.startHybrid(builder, configure, options);
  }

  /** For an app that the test builds and starts by itself. The kit closes it. */
  watch(app: Pick<INestApplicationContext, 'get' | 'close'>): void {
    this.apps.watch(app);
  }

  /** Publishes as another service would. Resolves to the message's id once the broker has it. */
  publish<Schema extends MessageSchema>(
    contract: MessageContract<Schema>,
    payload: InputOf<Schema>,
    options?: KitPublishOptions,
  ): Promise<string>;
  publish(exchange: string, routingKey: string, payload: unknown, options?: KitPublishOptions): Promise<string>;
  async publish(...args: PublishArguments): Promise<string> {
    const message = await composeForKit(args);
    const messageId = message.messageId as string;
    this.tracker.forgetEnded(messageId);
    await this.client.send(message);
    return messageId;
  }

  /** Publishes, and moves the clock past each wait until the message has a fate. */
  deliver<Schema extends MessageSchema>(
    contract: MessageContract<Schema>,
    payload: InputOf<Schema>,
    options?: DeliverOptions,
  ): Promise<Fate>;
  deliver(exchange: string, routingKey: string, payload: unknown, options?: DeliverOptions): Promise<Fate>;
  async deliver(...args: PublishArguments): Promise<Fate> {
    const optionsAt = isContract(args[0]) ? 2 : 3;
    const { queue, ...options } = (args[optionsAt] ?? {}) as DeliverOptions;
    const message = Object.assign([...args], { [optionsAt]: options }) as Parameters<RmqTestKit['publish']>;
    return this.awaitFate(await this.publish(...message), queue, this.clock);
  }

  /** Resolves when the message has been acked or dead-lettered. It does not move the clock. */
  fate(messageId: string, { queue }: FateOptions = {}): Promise<Fate> {
    return this.awaitFate(messageId, queue, undefined);
  }

  /** The runs of a message that have ended so far. */
  attempts(messageId: string): Attempt[] {
    return this.tracker.withId(messageId).flatMap(({ attempts }) => attempts);
  }

  /** Resolves when nothing more happens until the clock moves or the test acts. */
  idle(): Promise<void> {
    return this.until('the app to be idle', () => this.pending.all());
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
    await this.client.declare({ exchanges, queues: [{ name, arguments: {} }], bindings });
  }

  /** Imports the output of `RmqServer.definitions()`, for an app with `declare: false`. */
  async declare(definitions: RmqDefinitions): Promise<void> {
    const { exchanges, queues, bindings } = topologyFrom(definitions);
    for (const binding of bindings) this.tracker.bound(binding);
    await this.client.declare({ exchanges, bindings, queues: queues.map((queue) => this.tracker.declaring(queue)) });
  }

  /** Removes and returns the messages that are ready in a queue. */
  async take(queue: string): Promise<KitMessage[]> {
    const messages = await this.client.takeAll(queue);
    this.tracker.countDead(queue, -messages.length);
    return messages.map(({ fields, content, properties }) => kitMessage(fields, content, properties));
  }

  /** Forces a redelivery of finished work: the connections drop in place of the next ack. */
  loseNextAck(): void {
    this.connections.losesNextAck = true;
  }

  /** The broker takes back what the apps hold, and they connect again. */
  dropConnections(): Promise<void> {
    return this.connections.dropAll();
  }

  /** To the broker, the process dies: the apps are cut off at once, then closed. Start a fresh one afterwards. */
  async crash(): Promise<void> {
    this.connections.isDown = true;
    try {
      await this.connections.dropAll();
      await this.apps.close();
    } finally {
      this.connections.isDown = false;
      this.process = {};
    }
  }

  /** Closes the apps, and deletes all that they and the kit made on a real broker. */
  close(): Promise<void> {
    return (this.closing ??= this.apps.close().finally(async () => {
      this.connections.isDown = true;
      await Promise.all([this.connections.dropAll(), this.client.close()]);
      if ('cleanUp' in this.broker) await this.broker.cleanUp();
    }));
  }

  /** Called by the library. */
  connect(url: string, options: ConnectOptions): Promise<Connection> {
    return this.connections.connect(url, options);
  }

  /** Called by the library. */
  async wait(ms: number, signal: AbortSignal): Promise<void> {
    if (!this.clock) return this.broker.wait(ms, signal);
    this.pending.localWaits++;
    await waitOn(this.clock, ms, signal);
    this.pending.localWaits--;
    this.tracker.activity++;
  }

  private startWait(tracked: TrackedMessage, waitQueue: string, ms: number): void {
    tracked.waiting++;
    this.clock?.after(ms, () => {
      tracked.waiting--;
      tracked.due++;
      this.releases.push(this.client.expireHead(waitQueue));
    });
  }

  private async step(clock: ManualClock, limit?: number): Promise<boolean> {
    const hasMoved = clock.step(limit);
    await Promise.all(this.releases.splice(0));
    return hasMoved;
  }

  private async awaitFate(messageId: string, queue: string | undefined, clock: ManualClock | undefined): Promise<Fate> {
    const messages = (): TrackedMessage[] =>
      this.tracker.withId(messageId).filter((tracked) => !queue || tracked.queue === queue);
    await this.until(`the fate of message ${messageId}`, async () => {
      const pending = await this.pending.forMessage(messageId, queue);
      if (!pending.length || !clock || (await this.pending.all()).length) return pending;
      // It may have ended while the app was falling idle, and the clock must then stay where it is.
      const left = await this.pending.forMessage(messageId, queue);
      if (left.length) await this.step(clock);
      return left;
    });
    const [first, ...others] = messages();
    if (!others.length) return first?.fate as Fate;
    const queues = messages().map((tracked) => tracked.queue);
    throw new Error(`Message ${messageId} reached several queues; pass { queue }, with one of: ${queues.join(', ')}`);
  }

  /** Goes by Node's own timers and time, which a test's fake ones leave alone. */
  private async until(goal: string, look: () => Promise<string[]>): Promise<void> {
    const deadline = performance.now() + this.timeoutMs;
    for (let pending = await look(); pending.length; pending = await look()) {
      if (this.closing) throw new Error(`The kit was closed while it waited for ${goal}`);
      if (performance.now() > deadline) {
        const lines = [...new Set([...pending, ...this.pending.hints(), ...(await this.pending.all())])];
        const rest = lines.length > MAX_LISTED ? [`and ${lines.length - MAX_LISTED} more`] : [];
        const heading = `Waited ${this.timeoutMs} ms (timeoutMs) for ${goal}. Still pending:`;
        throw new Error([heading, ...lines.slice(0, MAX_LISTED), ...rest].join('\n  - '));
      }
      await sleep(POLL_MS);
    }
  }
}
