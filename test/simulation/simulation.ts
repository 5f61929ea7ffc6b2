import type { DedupeStore } from '../../lib/dedupe/dedupe-store.js';
import type { RateLimitStore } from '../../lib/rate-limit/rate-limit-store.js';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker.js';
import { layoutOf } from '../../lib/topology/layout.js';
import { audit, mayStay, REPLY_QUEUE, Whereabouts } from './audit.js';
import { BROADCAST_EXCHANGE, BroadcastWatch } from './broadcast-watch.js';
import { environment } from './environment.js';
import { EventLoop } from './event-loop.js';
import { withLaterFeatures } from './later-features.js';
import { Ledger } from './ledger.js';
import type { Library } from './library.js';
import { Random } from './random.js';
import { Replica } from './replica.js';
import type { World } from './replica.js';
import { ACTIVE_MS, drawSchedule } from './schedule.js';
import type { Fault, MessagePlan, Schedule } from './schedule.js';
import { StallWatch } from './stall-watch.js';
import { Trace } from './trace.js';

const LOOK_EVERY_MS = 250;
/** What has not ended by then never will. */
const DEADLINE_MS = 1_200_000;
const MAX_TURNS = 1_000_000;

/** One schedule, from the first start of its replicas to their last stop. */
export class Simulation implements World {
  readonly loop = new EventLoop();
  readonly schedule: Schedule;
  readonly trace: Trace | undefined;
  readonly ledger: Ledger;
  readonly observer: Ledger;
  readonly broker: MemoryBroker;
  readonly dedupeStore: DedupeStore;
  readonly rateLimitStore: RateLimitStore | undefined;
  downUntil = 0;

  private readonly stalls: StallWatch;
  private readonly broadcasts: BroadcastWatch;
  private readonly jitter: Random;
  /** The newest process of each replica. */
  private readonly slots: Replica[] = [];
  private readonly alive = new Set<Replica>();
  private starts = 0;
  private isEnding = false;

  constructor(
    readonly library: Library,
    seed: number,
    { isTraced, isBasic }: { isTraced: boolean; isBasic: boolean },
  ) {
    const random = new Random(seed).fork();
    const basic = drawSchedule(random.fork());
    this.jitter = random.fork();
    this.schedule = isBasic ? basic : withLaterFeatures(basic, new Random(~seed).fork());
    Object.assign(environment, { loop: this.loop, random });
    this.trace = isTraced ? new Trace(this.loop) : undefined;
    this.ledger = this.observer = new Ledger(this.schedule, this.loop, this.trace);
    this.broker = new MemoryBroker(this.loop, this.schedule.counting, this.schedule.broker);
    this.dedupeStore = new library.MemoryDedupeStore();
    this.rateLimitStore = isBasic ? undefined : new library.MemoryRateLimitStore();
    this.broadcasts = new BroadcastWatch(this, this.broker.host);
    this.stalls = new StallWatch(this, this.broker.host);
  }

  async run(): Promise<void> {
    const { loop, schedule, ledger } = this;
    this.declare();
    for (const message of schedule.messages) loop.after(message.at, () => this.publish(message));
    for (const fault of schedule.faults) loop.after(fault.at, () => this.strike(fault));
    for (let slot = 0; slot < schedule.replicas; slot++) this.launch(slot, this.jitter.int(0, 300));
    if (schedule.hasDelays) this.launch(schedule.replicas, 0);
    for (const [number, at] of schedule.broadcasts.entries())
      loop.after(at, () => this.broadcasts.publish(`news${number}`, this.workers));
    this.look(Math.max(...[...schedule.messages, ...schedule.faults].map(({ at }) => at)));

    await loop.run(() => (this.isEnding && !this.alive.size && !ledger.unsettled.size) || loop.turns > MAX_TURNS);
    loop.current = loop.outside;
    if (loop.turns > MAX_TURNS) ledger.violate('unfinished', `it was still busy after ${MAX_TURNS} turns`);
    audit(schedule, ledger, new Whereabouts(this.broker.host, ledger));
  }

  latencyMs(): number {
    return this.schedule.latencyMs * (0.5 + this.jitter.next()) * (this.jitter.chance(0.02) ? 5 : 1);
  }

  onExit(replica: Replica): void {
    this.alive.delete(replica);
    this.broadcasts.onExit(replica);
    const slot = this.slots.indexOf(replica);
    if (slot >= 0) this.launch(slot, this.schedule.restartMs);
  }

  private get workers(): Replica[] {
    return [...this.alive].filter(({ consumes }) => consumes);
  }

  /** The queues are there before the first message is, as after an earlier deploy. */
  private declare(): void {
    const { host } = this.broker;
    host.declareExchange({ name: BROADCAST_EXCHANGE });
    host.declareQueue({ name: REPLY_QUEUE, arguments: {} }, this);
    for (const { name, options, existing } of this.schedule.queues) {
      const { queues } = this.library.resolveHandlers([{ name, options: { ...options, queue: name } }], { url: '' });
      host.declareQueue(existing ? { name, arguments: existing } : layoutOf(queues[0]!).main, this);
    }
  }

  private launch(slot: number, inMs: number): void {
    const replica = (this.slots[slot] = new Replica(`r${slot}.${this.starts++}`, this, slot < this.schedule.replicas));
    this.loop.at(this.loop.now + inMs, replica, () => {
      if (this.isEnding) return;
      this.alive.add(replica);
      void replica.start();
    });
  }

  private publish({ id, key, queue, copies, delayMs }: MessagePlan): void {
    const account = this.ledger.accounts.get(id)!;
    if (delayMs !== undefined) {
      const publisher = this.jitter.pick(...this.alive);
      return publisher?.do(() => publisher.publishDelayed(account));
    }
    const request = queue.options.rpc && { replyTo: REPLY_QUEUE, correlationId: id };
    const properties = { messageId: id, contentType: 'application/json', deliveryMode: 2, headers: {}, ...request };
    const message = {
      exchange: '',
      routingKey: queue.name,
      content: Buffer.from(JSON.stringify({ id, key })),
      properties,
    };
    // A full queue refuses it, and its publisher tries again.
    const send = (): void => {
      if (this.broker.host.publish(message, [queue.name]) === 'accepted') account.isAccepted = true;
      else if (this.loop.now < ACTIVE_MS) this.loop.after(LOOK_EVERY_MS, send);
    };
    for (let copy = 0; copy < copies; copy++) send();
  }

  private strike(fault: Fault): void {
    const replica = this.slots[fault.replica]!;
    if (fault.kind === 'outage') {
      this.downUntil = this.loop.now + fault.ms;
      return this.alive.forEach((each) => each.cut('both', [1, 1]));
    }
    if (!this.alive.has(replica)) return;
    if (fault.kind === 'crash') replica.crash();
    else if (fault.kind === 'resubscribe') replica.do(() => replica.resubscribe(fault.queue));
    else if (fault.kind === 'cut') replica.cut(fault.purpose, fault.noticeMs);
    else if (fault.kind === 'pause') replica.do(() => replica.pause(fault.queue, fault.ms));
    else if (!fault.overlaps) replica.do(() => replica.stop());
    else {
      this.launch(fault.replica, 0);
      replica.do(() => replica.stop(), this.schedule.restartMs);
    }
  }

  private look(activeUntil: number): void {
    const { loop, ledger } = this;
    this.stalls.look(this.workers);
    const isDone = (): boolean =>
      [...new Whereabouts(this.broker.host, ledger).pending.keys()].every((id) => mayStay(ledger.accounts.get(id)!));
    this.isEnding =
      loop.now > Math.max(activeUntil, this.broadcasts.busyUntil) && (loop.now >= DEADLINE_MS || isDone());
    if (!this.isEnding) return void loop.after(LOOK_EVERY_MS, () => this.look(activeUntil));
    for (const replica of this.alive) replica.do(() => replica.stop());
  }
}
