import type { QueueCounts } from '../../broker/driver.js';
import { Fifo } from '../../collections/fifo.js';
import { SINGLE_ACTIVE_CONSUMER } from '../../wire/format.js';
import type { Arguments } from '../../wire/format.js';
import type { Headers } from '../../wire/message.js';
import type { Clock } from '../clock.js';
import type { BrokerSettings, Counting } from './broker-settings.js';
import { DeadLetterWorker } from './dead-letter-worker.js';
import { deadLetterFrom } from './stored-message.js';
import type { DeathReason, StoredMessage } from './stored-message.js';

const DEFAULT_DELIVERY_LIMIT = 20;

/** A message's stay in one queue. */
export interface Entry {
  readonly message: StoredMessage;
  readonly position: number;
  readonly expiresAt: number;
  handBacks: number;
  failures: number;
}

export interface Consumer {
  /** How many more messages it may hold. */
  credit: number;
  deliver(entry: Entry): void;
  /** The broker has ended it. */
  onCancel(): void;
}

export interface QueueHost {
  readonly clock: Clock;
  readonly counting: Counting;
  readonly settings: BrokerSettings;
  targetsOf(message: StoredMessage): MemoryQueue[];
  deleteQueue(name: string): void;
}

export class MemoryQueue {
  private readonly fresh = new Fifo<Entry>();
  /** These go first, oldest first, and are kept in reverse. */
  private readonly handedBack: Entry[] = [];
  private readonly deadLetters: DeadLetterWorker;
  private consumers: Consumer[] = [];
  private readyBytes = 0;
  private positions = 0;
  private turn = 0;
  private isDeleted = false;
  private expiry: { readonly at: number; cancel(): void } | undefined;
  private cancelLease: (() => void) | undefined;

  /** `owner` is the connection of an exclusive queue. */
  constructor(
    readonly name: string,
    readonly args: Arguments,
    private readonly host: QueueHost,
    readonly owner?: object,
  ) {
    this.deadLetters = new DeadLetterWorker(host.clock, (message) => this.forward(message));
  }

  get counts(): QueueCounts {
    return { messageCount: this.ready, consumerCount: this.consumers.length };
  }

  /** What is ready, then the dead letters that it has yet to get rid of. */
  get messages(): StoredMessage[] {
    const ready = [...this.handedBack.toReversed(), ...this.fresh.toArray()];
    return [...ready.map(({ message }) => message), ...this.deadLetters.messages];
  }

  get isQuorum(): boolean {
    return this.args['x-queue-type'] === 'quorum';
  }

  /** A quorum queue refuses only once it is past its limit. */
  refuses({ content }: StoredMessage): boolean {
    if (this.dropsHead) return false;
    return this.isQuorum ? this.isOverLimit(0, 0) : this.isOverLimit(1, content.length);
  }

  enqueue(message: StoredMessage): void {
    const ttl = Math.min(this.limit('x-message-ttl'), Number(message.properties.expiration ?? Infinity));
    const expiresAt = this.host.clock.now + ttl;
    this.fresh.push({ message, position: this.positions++, expiresAt, handBacks: 0, failures: 0 });
    this.readyBytes += message.content.length;
    this.dispatch();
  }

  /** Removes the head. */
  take(): Entry | undefined {
    const entry = this.handedBack.pop() ?? this.fresh.shift();
    this.readyBytes -= entry?.message.content.length ?? 0;
    return entry;
  }

  /** `'close'` is the end of the channel that held them. Call `dispatch` afterwards. */
  handBack(entries: readonly Entry[], cause: 'nack' | 'timeout' | 'close'): void {
    const limit = this.deliveryLimit;
    for (const entry of entries) {
      entry.handBacks++;
      if (cause === 'close' || this.host.counting === '4.2') entry.failures++;
      if (entry.failures > limit) {
        this.deadLetter(entry, 'delivery_limit');
      } else {
        this.handedBack.push(entry);
        this.readyBytes += entry.message.content.length;
      }
    }
    this.handedBack.sort((a, b) => b.position - a.position);
  }

  deadLetter({ message }: Entry, reason: DeathReason): void {
    const { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': key } = this.args;
    if (typeof exchange !== 'string' || this.isDeleted) return;
    const routingKey = typeof key === 'string' ? key : message.routingKey;
    const dead = deadLetterFrom(message, this.name, reason, { exchange, routingKey });
    if (this.args['x-dead-letter-strategy'] === 'at-least-once' && !this.dropsHead) return this.deadLetters.add(dead);
    for (const target of this.host.targetsOf(dead)) if (!target.refuses(dead)) target.enqueue(dead);
  }

  /** What the queue adds to a delivery. */
  countHeaders({ handBacks, failures }: Entry): Headers {
    if (!this.isQuorum) return {};
    return {
      ...(failures > 0 && { 'x-delivery-count': failures }),
      ...(handBacks > 0 && this.host.counting === '4.3' && { 'x-acquired-count': handBacks }),
    };
  }

  addConsumer(consumer: Consumer): void {
    this.consumers.push(consumer);
    this.renewLease();
  }

  removeConsumer(consumer: Consumer): void {
    this.consumers = this.consumers.filter((other) => other !== consumer);
    this.renewLease();
  }

  /** Starts `x-expires` afresh. It runs only while there is no consumer. */
  renewLease(): void {
    const ms = this.limit('x-expires');
    this.cancelLease?.();
    const runs = ms < Infinity && !this.consumers.length && !this.isDeleted;
    this.cancelLease = runs ? this.host.clock.after(ms, () => this.host.deleteQueue(this.name)) : undefined;
  }

  delete(): void {
    this.isDeleted = true;
    for (const consumer of this.consumers.splice(0)) consumer.onCancel();
    this.renewLease();
    this.watchExpiry(Infinity);
  }

  /** Delivers what it can. Only the head expires, as in RabbitMQ. */
  dispatch(): void {
    if (this.isDeleted) return;
    for (let head = this.head; head; head = this.head) {
      const { now } = this.host.clock;
      const consumer = head.expiresAt >= now ? this.nextConsumer() : undefined;
      const hasExpired = head.expiresAt <= now;
      if (!consumer && !hasExpired && !(this.dropsHead && this.isOverLimit(0, 0))) break;
      this.take();
      if (consumer) consumer.deliver(head);
      else this.deadLetter(head, hasExpired ? 'expired' : 'maxlen');
    }
    this.watchExpiry(this.head?.expiresAt ?? Infinity);
  }

  private get ready(): number {
    return this.fresh.length + this.handedBack.length;
  }

  private get head(): Entry | undefined {
    return this.handedBack.at(-1) ?? this.fresh.first;
  }

  private get dropsHead(): boolean {
    return (this.args['x-overflow'] ?? 'drop-head') === 'drop-head';
  }

  private get deliveryLimit(): number {
    if (!this.isQuorum) return Infinity;
    const given = [this.args['x-delivery-limit'], this.host.settings.deliveryLimitPolicy];
    const limits = given.filter((limit) => limit !== undefined).map(Number);
    return limits.length ? Math.min(...limits.filter((limit) => limit >= 0)) : DEFAULT_DELIVERY_LIMIT;
  }

  private limit(argument: string): number {
    return Number(this.args[argument] ?? Infinity);
  }

  private isOverLimit(moreMessages: number, moreBytes: number): boolean {
    return (
      this.ready + moreMessages > this.limit('x-max-length') ||
      this.readyBytes + moreBytes > this.limit('x-max-length-bytes')
    );
  }

  private forward(dead: StoredMessage): boolean {
    if (this.isDeleted) return true;
    const targets = this.host.targetsOf(dead);
    if (!targets.length || targets.some((target) => target.refuses(dead))) return false;
    for (const target of targets) target.enqueue(dead);
    return true;
  }

  private nextConsumer(): Consumer | undefined {
    const active = this.args[SINGLE_ACTIVE_CONSUMER] ? this.consumers.slice(0, 1) : this.consumers;
    const ready = active.filter(({ credit }) => credit > 0);
    return ready.length ? ready[this.turn++ % ready.length] : undefined;
  }

  private watchExpiry(at: number): void {
    if (at === this.expiry?.at) return;
    this.expiry?.cancel();
    const { clock } = this.host;
    const expire = (): void => {
      this.expiry = undefined;
      this.dispatch();
    };
    this.expiry = at === Infinity ? undefined : { at, cancel: clock.after(at - clock.now, expire) };
  }
}
