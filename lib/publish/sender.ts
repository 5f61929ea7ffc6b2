import { performance } from 'node:perf_hooks';
import type { Link } from '../broker/link.js';
import { until } from '../common/timing.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { Outgoing } from '../wire/message.js';
import { assertSendable } from '../wire/sendable.js';
import { Lane } from './lane.js';
import type { ChannelHooks } from './lane.js';
import { Parcel, targetOf } from './parcel.js';
import type { SendOptions } from './parcel.js';

export type SenderSettings = Pick<
  ModuleSettings,
  'publishTimeoutMs' | 'maxPendingPublishes' | 'maxPendingBytes' | 'maxBodyBytes'
>;

const SWEEP_MS = 50;
/** Past this many exchanges, the channels of idle ones are closed. */
const MAX_LANES = 256;
const NO_OPTIONS: SendOptions = {};

/** Confirmed sends, for users' publishes, calls, replies and copies alike. */
export class Sender {
  private readonly lanes = new Map<string, Lane>();
  private pendingCount = 0;
  private pendingBytes = 0;
  private earliestDeadline = Infinity;
  private sweeper: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    readonly link: Link,
    private readonly settings: SenderSettings,
    private readonly hooks?: ChannelHooks,
  ) {
    const pump = (): void => this.lanes.forEach((lane) => lane.pump());
    link.on('connect', pump).on('unblocked', pump);
  }

  /** Resolves on the broker's confirm. Otherwise it rejects with a `PublishError`, within the time-out. */
  send(message: Outgoing, options = NO_OPTIONS): Promise<void> {
    return new Promise((resolve, reject) => {
      const bytes = sizeOf(message);
      this.admit(message, bytes, options);
      const deadline = performance.now() + (options.timeoutMs ?? this.settings.publishTimeoutMs);
      this.pendingCount++;
      this.pendingBytes += bytes;
      this.earliestDeadline = Math.min(this.earliestDeadline, deadline);
      this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS);
      const parcel = new Parcel(message, options, deadline, (error) => {
        this.pendingCount--;
        this.pendingBytes -= bytes;
        if (error) reject(error);
        else resolve();
      });
      this.laneFor(message.exchange).add(parcel);
    });
  }

  /** Lets pending publishes finish while the broker is taking them, then fails the rest. */
  async close(): Promise<void> {
    const isStuck = (): boolean => !this.link.connection || this.link.blockedBy !== undefined;
    await until(() => this.pendingCount === 0 || isStuck(), this.settings.publishTimeoutMs);
    this.isClosed = true;
    for (const lane of this.lanes.values())
      lane.abandon(() => true, 'closed', 'was not confirmed before the app closed');
    this.sweep();
  }

  private admit(message: Outgoing, bytes: number, { exempt }: SendOptions): void {
    const { maxPendingPublishes, maxPendingBytes, maxBodyBytes } = this.settings;
    const { length } = message.body;
    if (this.isClosed || this.link.isClosed) throw unsent(message, 'closed', 'came after the app had closed');
    if (exempt) return;
    if (length > maxBodyBytes) {
      throw unsent(message, 'too-large', `has ${length} bytes, over the limit of ${maxBodyBytes} (maxBodyBytes)`);
    }
    if (
      this.pendingCount >= maxPendingPublishes ||
      (this.pendingCount && this.pendingBytes + bytes > maxPendingBytes)
    ) {
      const load = `${this.pendingCount} publishes of ${this.pendingBytes} bytes await a confirm`;
      throw unsent(
        message,
        'overloaded',
        `found no room: ${load}; await some, or raise maxPendingPublishes or maxPendingBytes`,
      );
    }
  }

  private laneFor(exchange: string): Lane {
    let lane = this.lanes.get(exchange);
    if (lane) return lane;
    // A lane with hooks may be idle and still have replies due on its channel.
    if (this.lanes.size >= MAX_LANES && !this.hooks) this.closeIdleLanes();
    lane = new Lane(this.link, this.hooks);
    this.lanes.set(exchange, lane);
    return lane;
  }

  private closeIdleLanes(): void {
    for (const [exchange, lane] of this.lanes) {
      if (!lane.isIdle) continue;
      this.lanes.delete(exchange);
      void lane.close();
    }
  }

  /** One timer serves every pending publish. */
  private sweep(): void {
    if (this.pendingCount === 0) {
      clearInterval(this.sweeper);
      this.sweeper = undefined;
      this.earliestDeadline = Infinity;
    }
    const now = performance.now();
    if (now < this.earliestDeadline) return;
    this.earliestDeadline = Infinity;
    const isLate = ({ deadline }: Parcel): boolean => {
      if (deadline > now) this.earliestDeadline = Math.min(this.earliestDeadline, deadline);
      return deadline <= now;
    };
    const { connection, blockedBy } = this.link;
    const cause = !connection ? 'is away' : blockedBy === undefined ? 'did not answer' : `is blocked: ${blockedBy}`;
    for (const lane of this.lanes.values()) lane.expire(isLate, `was not confirmed in time, as the broker ${cause}`);
  }
}

/** The bytes of its body and headers. Throws a `PublishError` for a message that AMQP cannot carry. */
export function sizeOf(message: Outgoing): number {
  try {
    return assertSendable(message) + message.body.length;
  } catch (error) {
    throw unsent(message, 'invalid', `cannot be sent: ${(error as Error).message}`);
  }
}

export function unsent(
  message: Pick<Outgoing, 'exchange' | 'routingKey'>,
  code: PublishErrorCode,
  problem: string,
): PublishError {
  return new PublishError(code, `The message to ${targetOf(message)} ${problem}`);
}

export { targetOf } from './parcel.js';
