import { setTimeout as delay } from 'node:timers/promises';
import type { Driver } from '../../lib/broker/driver.js';
import type { RmqHandlerOptions } from '../../lib/options/handler-options.js';
import type { ModuleSettings } from '../../lib/options/module-options.js';
import type { Reporter } from '../../lib/telemetry/reporter.js';
import type { Link } from '../../lib/broker/link.js';
import type { QueueConsumer } from '../../lib/consume/queue-consumer.js';
import type { DedupeStore } from '../../lib/dedupe/dedupe-store.js';
import type { Producer } from '../../lib/publish/producer.js';
import type { RateLimitStore } from '../../lib/rate-limit/rate-limit-store.js';
import { BROADCAST_EXCHANGE } from './broadcast-watch.js';
import { DELAY_QUEUE } from './later-features.js';
import type { Actor } from './event-loop.js';
import type { Account, Ledger } from './ledger.js';
import type { Library } from './library.js';
import { SimulatedConnection } from './network.js';
import type { Network } from './network.js';
import { remote } from './remote.js';
import type { QueuePlan, Schedule } from './schedule.js';
import { Workload } from './workload.js';

type Handler = ConstructorParameters<Library['QueueConsumer']>[1][number];

/** What a shutdown may take beyond `shutdownTimeoutMs`. */
const STOP_SLACK_MS = 10_000;

export interface World extends Network {
  readonly library: Library;
  readonly schedule: Schedule;
  readonly ledger: Ledger;
  readonly dedupeStore: DedupeStore;
  readonly rateLimitStore: RateLimitStore | undefined;
  onExit(replica: Replica): void;
}

/** One process of the app, from its start to its exit. It is wired as `RmqModule` wires it, without Nest. */
export class Replica implements Actor {
  isAlive = true;
  blockedUntil = 0;
  hasStarted = false;
  stopBy = Infinity;
  /** By queue: how many pauses are in force. */
  readonly paused = new Map<string, number>();
  readonly consumers = new Map<string, QueueConsumer>();
  broadcastQueue: string | undefined;
  readonly workload = new Workload(this);

  private readonly connections: SimulatedConnection[] = [];
  /** By queue: when the shutdown of its consumer gives up on the handlers. */
  private readonly closing = new Map<string, { by: number }>();
  private readonly leaving = new Set<Promise<void>>();
  private link!: Link;
  private producer!: Producer;
  private subscribe!: (plan: QueuePlan) => QueueConsumer;

  constructor(
    readonly name: string,
    readonly world: World,
    /** As the module's `consume`. */
    readonly consumes: boolean,
  ) {}

  get isConnected(): boolean {
    return !!this.link.connection && this.connections.every(({ isOpen, toClient }) => !isOpen || !toClient.isBroken);
  }

  /** Runs `action` as a turn of this process. */
  do(action: () => unknown, inMs = 0): void {
    const { loop } = this.world;
    loop.at(loop.now + inMs, this, action);
  }

  async start(): Promise<void> {
    const { library, schedule, trace, ledger } = this.world;
    trace?.write('PROCESS starts');
    const options = {
      url: 'amqp://simulation',
      codec: this.workload.codec,
      dedupeStore: remote(this.world.dedupeStore, this, this.world),
      rateLimitStore: remote(this.world.rateLimitStore, this, this.world),
      shutdownTimeoutMs: schedule.shutdownTimeoutMs,
      delayQueue: schedule.hasDelays ? DELAY_QUEUE : undefined,
    };
    const settings = library.withModuleDefaults(options);
    const driver = this.driver();
    const log = (line: unknown): void => trace?.write(`LOG ${String(line)}`);
    const reporter = new library.Reporter({ log, warn: log, error: log });
    reporter.on('trial', ({ messageId, isOn }) => ledger.trial(this, messageId, isOn));
    this.link = new library.Link(driver, settings, 'consume');
    reporter.watch(this.link);
    this.producer = producerOf(library, driver, settings, reporter);

    const services = {
      ...settings,
      ...options,
      driver,
      sender: this.producer.sender,
      reporter,
      normalizePattern: String,
    };
    const add = (name: string, given: RmqHandlerOptions, invoke: Handler['invoke']): QueueConsumer => {
      const { queues, problems } = library.resolveHandlers([{ name, options: given }], options);
      if (problems.length) throw new Error(problems.join('; '));
      const handler = { settings: queues[0]!.handlers[0]!, checkMember: (payload: unknown) => payload, invoke };
      const consumer = new library.QueueConsumer(queues[0]!, [handler], this.link, true, services);
      this.consumers.set(name, consumer);
      return consumer;
    };
    this.subscribe = (plan) => {
      const closing = { by: Infinity };
      this.closing.set(plan.name, closing);
      return add(plan.name, { ...plan.options, queue: plan.name }, (payload, attempt) =>
        this.workload.handle(plan, payload, attempt.item?.number, closing),
      );
    };
    if (this.consumes) schedule.queues.forEach(this.subscribe);
    if (this.consumes && schedule.broadcasts.length) {
      const consumer = add('news', { broadcast: true, exchange: BROADCAST_EXCHANGE }, (id) => this.workload.hear(id));
      this.broadcastQueue = consumer.settings.name;
    }
    try {
      await this.producer.start();
      if (this.consumes) await this.link.start();
      await this.each((consumer) => consumer.prepare(settings.startupTimeoutMs));
      await this.each((consumer) => consumer.start(settings.startupTimeoutMs));
      this.hasStarted = true;
    } catch (error) {
      if (this.stopBy === Infinity) throw error;
    }
  }

  /** As on SIGTERM. Handlers that are still running end with the process. */
  async stop(): Promise<void> {
    const { loop, schedule, trace, ledger } = this.world;
    if (this.stopBy < Infinity) return;
    trace?.write('FAULT graceful stop');
    this.stopBy = loop.localNow + schedule.shutdownTimeoutMs;
    for (const closing of this.closing.values()) closing.by = Math.min(closing.by, this.stopBy);
    this.do(() => {
      // Others may have blocked the event loop in the meantime.
      if (!this.blockedUntil) ledger.violate('stop', `${this.name} did not stop in time`);
      this.exit();
    }, schedule.shutdownTimeoutMs + STOP_SLACK_MS);
    await Promise.all([...this.leaving, this.each((consumer) => consumer.stop(schedule.shutdownTimeoutMs))]);
    await this.link.close();
    await this.producer.close();
    trace?.write('PROCESS exits');
    this.exit();
  }

  /** As `subscription.close()` and then `server.subscribe()`. */
  async resubscribe(name: string): Promise<void> {
    const { loop, schedule, trace } = this.world;
    const consumer = this.consumers.get(name);
    if (!consumer || !this.hasStarted || this.stopBy < Infinity || this.paused.has(name)) return;
    trace?.write(`FAULT resubscribe to ${name}`);
    this.consumers.delete(name);
    this.closing.get(name)!.by = loop.localNow + schedule.shutdownTimeoutMs;
    const leaving = consumer.stop(schedule.shutdownTimeoutMs);
    this.leaving.add(leaving);
    await leaving;
    if (this.stopBy < Infinity) return;
    await this.subscribe(schedule.queues.find((queue) => queue.name === name)!).start(Infinity);
  }

  async publishDelayed(account: Account): Promise<void> {
    const { id, queue, delayMs = 0 } = account.plan;
    if (!this.hasStarted || this.stopBy < Infinity) return;
    account.dueAt = this.world.loop.localNow + delayMs;
    const confirm = (): unknown => (account.isAccepted ||= this.isAlive);
    await this.producer.publish(['', queue.name, { id }, { messageId: id, delayMs }]).then(confirm, () => undefined);
  }

  pause(only: string | undefined, ms: number): void {
    if (!this.hasStarted || this.stopBy < Infinity) return;
    this.world.trace?.write(`FAULT pause ${only ?? 'all'} for ${ms} ms`);
    for (const [queue, consumer] of this.consumers) {
      if (only !== undefined && queue !== only) continue;
      this.paused.set(queue, (this.paused.get(queue) ?? 0) + 1);
      void consumer.pause();
      this.do(() => this.resume(queue), ms);
    }
  }

  cut(purpose: string, [brokerMs, clientMs]: [number, number], culprit?: Account): void {
    const { loop, ledger, trace } = this.world;
    trace?.write(
      `FAULT cut ${purpose} of ${this.name}; the broker notices in ${brokerMs} ms, the client in ${clientMs}`,
    );
    ledger.disturb(this, culprit);
    // The broker goes on delivering until it notices.
    if (brokerMs > 1) loop.after(brokerMs, () => ledger.disturb(this, culprit));
    for (const connection of this.connections) {
      if (connection.isOpen && [connection.purpose, 'both'].includes(purpose)) connection.cut(brokerMs, clientMs);
    }
  }

  block(ms: number, heartbeatLimitMs: number, culprit: Account): void {
    const { loop, trace } = this.world;
    trace?.write(`FAULT ${culprit.plan.id} blocks the event loop for ${ms} ms`);
    this.blockedUntil = loop.localNow + ms;
    loop.after(heartbeatLimitMs, () => this.cut('both', [0, 0], culprit));
  }

  /** Without a `culprit`, it is a kill from outside. */
  crash(culprit?: Account): void {
    if (!this.isAlive) return;
    const { ledger, trace } = this.world;
    trace?.write(`FAULT ${this.name} is killed ${culprit ? `by ${culprit.plan.id}` : 'from outside'}`);
    ledger.disturb(this, culprit);
    if (culprit)
      culprit.kills.push({ wasAlone: [...this.workload.running].every(({ account }) => account === culprit) });
    else for (const account of this.aloneNow()) account.killedAlone++;
    this.exit();
  }

  /** The one message that has started here and whose verdict has yet to reach the broker, if there is just one. */
  private aloneNow(): Account[] {
    const { ledger } = this.world;
    const held = [...ledger.unsettled].filter(({ actor }) => actor === this).map((each) => ledger.accountOf(each));
    const started = new Set(held.filter((account) => account?.runs.at(-1)?.actor === this) as Account[]);
    const running = new Set([...this.workload.running].map(({ account }) => account).filter((a) => started.has(a)));
    const candidates = running.size ? running : started;
    return candidates.size === 1 ? [...candidates] : [];
  }

  private resume(queue: string): void {
    const left = this.paused.get(queue)! - 1;
    if (left) return void this.paused.set(queue, left);
    this.world.trace?.write(`resume ${queue}`);
    this.paused.delete(queue);
    this.consumers.get(queue)!.resume();
  }

  private exit(): void {
    if (!this.isAlive) return;
    this.isAlive = false;
    for (const connection of this.connections) connection.reset();
    this.world.onExit(this);
  }

  private each(action: (consumer: QueueConsumer) => Promise<unknown>): Promise<unknown> {
    return Promise.all([...this.consumers.values()].map(action));
  }

  private driver(): Driver {
    return {
      process: this,
      connect: (url, options) => {
        const connection = new SimulatedConnection(this.world, this, options);
        this.connections.push(connection);
        return connection.open(url);
      },
      wait: (ms, signal) => delay(ms, undefined, { signal }).catch(() => undefined),
    };
  }
}

function producerOf(library: Library, driver: Driver, settings: ModuleSettings, reporter: Reporter): Producer {
  if (library.Producer) {
    return new library.Producer(driver, settings, reporter, {
      checkPayload: () => undefined,
      createDelays: (queue, producer) => new library.DelayQueue(queue, producer),
    });
  }
  // The first release has only these parts of it.
  const link = new library.Link(driver, settings, 'publish');
  const sender = new library.Sender(link, settings);
  reporter.watch(link);
  return { sender, start: () => link.start(), close: () => sender.close().then(() => link.close()) } as Producer;
}
