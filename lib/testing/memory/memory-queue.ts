import type { QueueCounts } from '../../broker/driver.js';
import { Fifo } from '../../collections/fifo.js';
import { SINGLE_ACTIVE_CONSUMER } from '../../wire/format.js';
import type { Arguments } from '../../wire/format.js';
import type { Headers } from '../../wire/message.js';
import type { Clock } from '../clock.js';
import { deadLetterFrom } from './stored-message.js';
import type { DeathReason, StoredMessage } from './stored-message.js';

/** Up to 4.2, a quorum queue counts every hand-back as a failed delivery. From 4.3, a nack is not one. */
export type Counting = '4.2' | '4.3';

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
}

export interface QueueHost {
  readonly clock: Clock;
  readonly counting: Counting;
  route(message: StoredMessage): boolean;
}

export class MemoryQueue {
  private readonly fresh = new Fifo<Entry>();
  /** These go first, oldest first, and are kept in reverse. */
  private readonly handedBack: Entry[] = [];
  private consumers: Consumer[] = [];
  private positions = 0;
  private turn = 0;
  private expiry: { readonly at: number; cancel(): void } | undefined;

  constructor(
    readonly name: string,
    readonly args: Arguments,
    private readonly host: QueueHost,
  ) {}

  get counts(): QueueCounts {
    return { messageCount: this.fresh.length + this.handedBack.length, consumerCount: this.consumers.length };
  }

  enqueue(message: StoredMessage): void {
    const ttl = Math.min(
      Number(this.args['x-message-ttl'] ?? Infinity),
      Number(message.properties.expiration ?? Infinity),
    );
    const expiresAt = this.host.clock.now + ttl;
    this.fresh.push({ message, position: this.positions++, expiresAt, handBacks: 0, failures: 0 });
    this.dispatch();
  }

  /** Removes the head. */
  take(): Entry | undefined {
    return this.handedBack.pop() ?? this.fresh.shift();
  }

  /** `cause` is a nack, or the end of the channel that held them. Call `dispatch` afterwards. */
  handBack(entries: readonly Entry[], cause: 'nack' | 'close'): void {
    const limit = Number(this.args['x-delivery-limit'] ?? DEFAULT_DELIVERY_LIMIT);
    for (const entry of entries) {
      entry.handBacks++;
      if (cause === 'close' || this.host.counting === '4.2') entry.failures++;
      if (this.isQuorum && limit >= 0 && entry.failures > limit) this.deadLetter(entry, 'delivery_limit');
      else this.handedBack.push(entry);
    }
    this.handedBack.sort((a, b) => b.position - a.position);
  }

  deadLetter({ message }: Entry, reason: DeathReason): void {
    const { 'x-dead-letter-exchange': exchange, 'x-dead-letter-routing-key': key } = this.args;
    if (typeof exchange !== 'string') return;
    const routingKey = typeof key === 'string' ? key : message.routingKey;
    this.host.route(deadLetterFrom(message, this.name, reason, { exchange, routingKey }));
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
  }

  removeConsumer(consumer: Consumer): void {
    this.consumers = this.consumers.filter((other) => other !== consumer);
  }

  /** Delivers what it can. Only the head expires, as in RabbitMQ. */
  dispatch(): void {
    for (let head = this.head; head; head = this.head) {
      const { now } = this.host.clock;
      const consumer = head.expiresAt >= now ? this.nextConsumer() : undefined;
      if (!consumer && head.expiresAt > now) break;
      this.take();
      if (consumer) consumer.deliver(head);
      else this.deadLetter(head, 'expired');
    }
    this.watchExpiry(this.head?.expiresAt ?? Infinity);
  }

  private get isQuorum(): boolean {
    return this.args['x-queue-type'] === 'quorum';
  }

  private get head(): Entry | undefined {
    return this.handedBack.at(-1) ?? this.fresh.first;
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
