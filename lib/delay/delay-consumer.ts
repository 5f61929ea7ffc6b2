import { once, setMaxListeners } from 'node:events';
import type { Channel } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { atMost, backoffMs, sleep } from '../common/timing.js';
import type { Message } from '../wire/message.js';

export interface DelayWork {
  declare(): Promise<void>;
  /** Resolves once the message may be acked. */
  forward(message: Message, isWithdrawn: () => boolean): Promise<void>;
  warn(line: string): void;
}

const MAX_PREFETCH = 256;
const MAX_HELD_BYTES = 32 * 1024 * 1024;
const REQUEUE_AFTER_MS = 1_000;
const STOP_TIMEOUT_MS = 5_000;

/** One channel's time as a consumer. */
interface Session {
  readonly channel: Channel;
  /** After this, deliveries are left for the broker to take back. */
  readonly ending: AbortController;
  readonly forwarding: Set<Promise<void>>;
  heldBytes: number;
  /** Deliveries in a row that were small enough for the widest window. */
  smallInARow: number;
}

/** Consumes the delay queue through outages, and holds a bounded number of bytes while it does. */
export class DelayConsumer {
  private readonly stopping = new AbortController();
  private prefetch = MAX_PREFETCH;
  private session: Promise<void> | undefined;

  constructor(
    private readonly queue: string,
    private readonly link: Link,
    private readonly work: DelayWork,
  ) {
    setMaxListeners(0, this.stopping.signal);
  }

  start(): void {
    void this.keepConsuming();
  }

  /** Lets what is under way be confirmed and acked, so that a deploy publishes nothing twice. */
  async stop(): Promise<void> {
    this.stopping.abort();
    if (this.session && this.link.isWritable) await atMost(STOP_TIMEOUT_MS, this.session);
  }

  private async keepConsuming(): Promise<void> {
    const { signal } = this.stopping;
    for (let failures = 0; !signal.aborted && !this.link.isClosed;) {
      try {
        await this.link.whenConnected();
        if (failures > 0) await this.work.declare();
        await (this.session = this.consume());
        failures = 0;
      } catch (error) {
        if (this.link.connection && failures > 0) this.work.warn(`Cannot consume ${this.queue}: ${reasonOf(error)}`);
        await sleep(backoffMs(failures++), signal);
      }
    }
  }

  /** Resolves when the session has ended and its channel is closed. */
  private async consume(): Promise<void> {
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const channel = await this.link.connection?.openChannel({ onClose: end });
    if (!channel) throw new Error('the broker is away');
    const session: Session = { channel, ending, forwarding: new Set(), heldBytes: 0, smallInARow: 0 };
    const { signal } = this.stopping;
    signal.addEventListener('abort', end);
    try {
      await channel.prefetch(this.prefetch);
      if (signal.aborted) return;
      const tag = await channel.consume(this.queue, (message) => (message ? this.receive(message, session) : end()));
      if (!ending.signal.aborted) await once(ending.signal, 'abort');
      await Promise.all(session.forwarding);
      // A quorum queue can lose the acks of a channel that closes, but not those that come before a cancel.
      if (channel.isOpen) await channel.cancel(tag);
    } finally {
      signal.removeEventListener('abort', end);
      await channel.close();
    }
  }

  private receive(message: Message, session: Session): void {
    const { length } = message.content;
    if (session.ending.signal.aborted) return;
    const prefetch = this.prefetchFor(length, session);
    if (prefetch !== this.prefetch) {
      // A window is fixed for the life of its consumer.
      this.prefetch = prefetch;
      return session.ending.abort();
    }
    session.heldBytes += length;
    const forwarding = this.settle(message, session).then(() => {
      session.heldBytes -= length;
      session.forwarding.delete(forwarding);
    });
    session.forwarding.add(forwarding);
  }

  private prefetchFor(bodyBytes: number, session: Session): number {
    if (session.heldBytes > MAX_HELD_BYTES) return Math.ceil(session.forwarding.size / 2);
    session.smallInARow = bodyBytes * MAX_PREFETCH <= MAX_HELD_BYTES ? session.smallInARow + 1 : 0;
    return session.smallInARow > MAX_PREFETCH ? MAX_PREFETCH : this.prefetch;
  }

  /** Never rejects. */
  private async settle(message: Message, { channel }: Session): Promise<void> {
    const tag = message.fields.deliveryTag;
    try {
      await this.work.forward(message, () => !channel.isOpen);
      channel.ack(tag, false);
    } catch (error) {
      if (!channel.isOpen) return;
      this.work.warn(`Could not move a message on from ${this.queue}: ${reasonOf(error)}`);
      // What cannot be copied is moved to the dead letters by the broker.
      if (error instanceof PublishError && ['invalid', 'too-large'].includes(error.code)) return channel.reject(tag);
      await sleep(REQUEUE_AFTER_MS, this.stopping.signal);
      channel.requeue(tag, false);
    }
  }
}
