import { performance } from 'node:perf_hooks';
import type { Link } from '../broker/link.js';
import { Condition } from '../common/condition.js';
import type { PublishError } from '../common/errors.js';
import type { ModuleSettings } from '../options/module-options.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import type { Outgoing } from '../wire/message.js';
import { assertSendable } from '../wire/sendable.js';
import { ChannelPool } from './channel-pool.js';
import type { ChannelHooks } from './channel-pool.js';
import { unsent } from './failures.js';
import { Lane } from './lane.js';
import { PendingPublish } from './pending-publish.js';
import type { SendOptions } from './pending-publish.js';

export type SenderSettings = Pick<
  ModuleSettings,
  'publishTimeoutMs' | 'maxPendingPublishes' | 'maxPendingBytes' | 'maxBodyBytes'
>;

const SWEEP_MS = 50;
/** Idle lanes are kept, for what they know to be good, until there are this many. */
const MAX_IDLE_LANES = 1_024;
/** A lane of their own, so that a caller never waits behind a backlog for the default exchange. */
const DIRECT_REPLIES = Symbol('direct replies');
const NO_OPTIONS: SendOptions = {};

/** Confirmed sends, for users' publishes, calls, replies and copies alike. */
export class Sender {
  private readonly pool: ChannelPool;
  private readonly lanes = new Map<string | typeof DIRECT_REPLIES, Lane>();
  private pruneAt = MAX_IDLE_LANES;
  private pendingCount = 0;
  /** What counts towards the buffer's limits. */
  private bufferedCount = 0;
  private bufferedBytes = 0;
  private earliestDeadline = Infinity;
  private sweeper: NodeJS.Timeout | undefined;
  private readonly progress = new Condition();
  private isClosed = false;

  constructor(
    readonly link: Link,
    private readonly settings: SenderSettings,
    hooks?: ChannelHooks,
  ) {
    this.pool = new ChannelPool(link, hooks);
    const pump = (): void => this.lanes.forEach((lane) => lane.pump());
    const notify = (): void => this.progress.notify();
    link.on('connect', pump).on('unblocked', pump);
    link.on('disconnect', notify).on('blocked', notify).on('close', notify);
  }

  /** Resolves on the broker's confirm. Otherwise it rejects with a `PublishError`, within the time-out. */
  send(message: Outgoing, options = NO_OPTIONS): Promise<void> {
    return new Promise((resolve, reject) =>
      this.enqueue(message, options, (error) => (error ? reject(error) : resolve())),
    );
  }

  /** `send` without a promise. It throws for a message that it does not take, and otherwise calls `onDone` once. */
  enqueue(message: Outgoing, options: SendOptions, onDone: (error?: PublishError) => void): void {
    if (this.isClosed || this.link.isClosed) throw unsent(message, 'closed', 'came after the app had closed');
    const { exempt } = options;
    const bytes = sizeOf(message, exempt ? Infinity : this.settings.maxBodyBytes);
    if (!exempt) this.reserve(message, bytes);
    const deadline = performance.now() + (options.timeoutMs ?? this.settings.publishTimeoutMs);
    this.pendingCount++;
    this.earliestDeadline = Math.min(this.earliestDeadline, deadline);
    this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS);
    const publish = new PendingPublish(message, options, deadline, (error) => {
      if (!exempt) {
        this.bufferedCount--;
        this.bufferedBytes -= bytes;
      }
      if (--this.pendingCount === 0) this.progress.notify();
      onDone(error);
    });
    this.laneFor(isDirectReply(message) ? DIRECT_REPLIES : message.exchange).add(publish);
  }

  /** Lets pending publishes finish while the broker is taking them, then fails the rest. */
  async close(): Promise<void> {
    const { link } = this;
    await this.progress.until(() => this.pendingCount === 0 || !link.isWritable, this.settings.publishTimeoutMs);
    this.isClosed = true;
    for (const lane of this.lanes.values()) {
      lane.abandon(() => true, 'closed', 'was not confirmed before the app closed');
    }
    this.sweep();
  }

  private reserve(message: Outgoing, bytes: number): void {
    const { maxPendingPublishes, maxPendingBytes } = this.settings;
    const { bufferedCount, bufferedBytes } = this;
    if (bufferedCount >= maxPendingPublishes || (bufferedCount > 0 && bufferedBytes + bytes > maxPendingBytes)) {
      const load = `${bufferedCount} publishes of ${bufferedBytes} bytes await a confirm`;
      const fix = 'await some, or raise maxPendingPublishes or maxPendingBytes';
      throw unsent(message, 'overloaded', `found no room: ${load}; ${fix}`);
    }
    this.bufferedCount++;
    this.bufferedBytes += bytes;
  }

  private laneFor(exchange: string | typeof DIRECT_REPLIES): Lane {
    let lane = this.lanes.get(exchange);
    if (lane) return lane;
    if (this.lanes.size >= this.pruneAt) {
      for (const [name, { isIdle }] of this.lanes) if (isIdle) this.lanes.delete(name);
      this.pruneAt = 2 * this.lanes.size + MAX_IDLE_LANES;
    }
    lane = new Lane(this.link, this.pool);
    this.lanes.set(exchange, lane);
    return lane;
  }

  /** One timer serves every pending publish. */
  private sweep(): void {
    if (this.pendingCount === 0) {
      clearInterval(this.sweeper);
      this.sweeper = undefined;
    }
    const now = performance.now();
    if (now < this.earliestDeadline && this.pendingCount > 0) return;
    this.earliestDeadline = Infinity;
    const isLate = ({ deadline }: PendingPublish): boolean => {
      if (deadline > now) this.earliestDeadline = Math.min(this.earliestDeadline, deadline);
      return deadline <= now;
    };
    const { connection, blockedBy } = this.link;
    const cause = !connection ? 'is away' : blockedBy === undefined ? 'did not answer' : `is blocked: ${blockedBy}`;
    const problem = `was not confirmed in time, as the broker ${cause}`;
    for (const lane of this.lanes.values()) if (!lane.isIdle) lane.expire(isLate, problem);
  }
}

export function isDirectReply({ exchange, routingKey }: Outgoing): boolean {
  return exchange === '' && routingKey.startsWith(DIRECT_REPLY_TO);
}

/** The bytes of its body and headers. Throws a `PublishError` for a message that is too large or cannot be carried. */
export function sizeOf(message: Outgoing, maxBodyBytes = Infinity): number {
  const { length } = message.body;
  if (length > maxBodyBytes) {
    throw unsent(message, 'too-large', `has ${length} bytes, over the limit of ${maxBodyBytes} (maxBodyBytes)`);
  }
  try {
    return assertSendable(message) + length;
  } catch (error) {
    throw unsent(message, 'invalid', `cannot be sent: ${(error as Error).message}`);
  }
}
