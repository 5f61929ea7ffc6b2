import { performance } from 'node:perf_hooks';
import type { Channel, Connection } from '../broker/driver.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { BURST_SETTLES_MS, SAFE_BURST_FRAMES, sleep } from '../common/timing.js';
import type { Message } from '../wire/message.js';
import { OperationError } from './operation-error.js';
import type { OperationErrorCode } from './operation-error.js';
import { Spool } from './spool.js';

const FIRST_WINDOW = 8;
const MAX_WINDOW = 2_000;
const WINDOW_BYTES = 16 * 1024 * 1024;
const QUIET_MS = 500;
const STALLED_MS = 15_000;
/** To find one tag, the broker goes through all that its channel holds. So the held messages are spread over many. */
const HELD_PER_CHANNEL = 500;
const MAX_CHANNELS = 50;

const RETURN_RUN = 32;
const RETURN_TIMEOUT_MS = 2_000;

interface ReadChannel {
  readonly channel: Channel;
  /** The tags still held, ascending, each with the place in the queue at which its window starts. */
  readonly tags: Map<number, number>;
}

/** Identifies an unacknowledged message without keeping its content in memory. */
export interface Receipt {
  readonly holder: ReadChannel;
  readonly tag: number;
}

export interface Delivery {
  readonly message: Message;
  readonly receipt: Receipt;
}

/**
 * Reads once through the messages that a queue has now, a page at a time. Whatever is not removed stays unacknowledged,
 * known only by its tag, until `close` puts it back in order.
 *
 * Each window of messages has a consumer of its own: one consumer cannot hold over 65,535 messages, and this way the
 * broker sends no faster than the reader works, and nothing that arrives after the start.
 */
export class QueueReader {
  /** Messages ready at the start. */
  total = 0;
  seen = 0;
  /** Some of `total` were gone when their turn came. */
  fellShort = false;

  private readonly holders: ReadChannel[] = [];
  /** The newest of `holders`, on which it reads now. */
  private holder!: ReadChannel;
  /** The last window's consumer, which gets no more messages. It stays to show others that the queue is in use. */
  private consumer: { readonly channel: Channel; readonly tag: string } | undefined;
  private readonly spool = new Spool();
  private windowSize = FIRST_WINDOW;
  private heldSince = 0;
  private ackFrames = 0;
  private loss: { readonly code: OperationErrorCode; readonly reason: string } | undefined;
  private onEvent: (() => void) | undefined;

  private constructor(
    private readonly connection: Connection,
    private readonly queue: string,
  ) {}

  static async open(connection: Connection, queue: string): Promise<QueueReader> {
    const reader = new QueueReader(connection, queue);
    await reader.addChannel();
    reader.total = await reader.ready();
    return reader;
  }

  /** False once the broker has taken any held messages back. */
  get isOpen(): boolean {
    return this.loss === undefined;
  }

  get held(): number {
    return this.holders.reduce((sum, { tags }) => sum + tags.size, 0);
  }

  /** For how long it has held messages without a break. The broker's consumer time-out bounds this. */
  get heldForMs(): number {
    return this.held > 0 ? performance.now() - this.heldSince : 0;
  }

  /** It has messages that `nextPage` has yet to give. */
  get hasBacklog(): boolean {
    return this.spool.length > 0;
  }

  /** The next messages, or none at the end. */
  async nextPage(atMost = MAX_WINDOW): Promise<Delivery[]> {
    this.assertOpen();
    const size = Math.min(this.windowSize, atMost, this.total - this.seen);
    if (!this.hasBacklog && size > 0) await this.receive(size);
    const { holder } = this;
    const page = this.spool
      .take()
      .map((message) => ({ message, receipt: { holder, tag: message.fields.deliveryTag } }));
    this.seen += page.length;
    return page;
  }

  /** Deletes held messages, given in the order in which they were read. */
  async remove(receipts: readonly Receipt[]): Promise<void> {
    if (receipts.length === 0) return;
    // Otherwise an ack would let the broker send the consumer more messages.
    await this.cancel();
    this.assertOpen();
    for (const holder of this.holders) {
      const tags = receipts.filter((receipt) => receipt.holder === holder && holder.tags.delete(receipt.tag));
      const last = tags.at(-1)?.tag;
      if (last === undefined) continue;
      const [firstHeld = Infinity] = holder.tags.keys();
      if (firstHeld > last) holder.channel.ack(last, true);
      else for (const { tag } of tags) holder.channel.ack(tag, false);
      this.ackFrames += firstHeld > last ? 1 : tags.length;
    }
  }

  /** Never rejects: if a channel is lost, the broker puts the messages back itself. */
  async close(): Promise<void> {
    if (this.isOpen) await this.handBack().catch(() => undefined);
    await Promise.all(this.holders.map(({ channel }) => channel.close()));
    this.spool.clear();
  }

  private assertOpen(): void {
    if (!this.loss) return;
    throw new OperationError(this.loss.code, `Reading ${show(this.queue)} was cut short: ${this.loss.reason}`);
  }

  private async addChannel(): Promise<void> {
    const onClose = (refusal: Error | undefined): void =>
      refusal ? this.lose('failed', reasonOf(refusal)) : this.lose('unreachable', 'the connection was lost');
    this.holder = { channel: await this.connection.openChannel({ onClose }), tags: new Map() };
    this.holders.push(this.holder);
  }

  private async receive(size: number): Promise<void> {
    if (this.held === 0) this.heldSince = performance.now();
    if (this.holder.tags.size > Math.max(HELD_PER_CHANNEL, this.total / MAX_CHANNELS)) await this.addChannel();
    const { spool, holder, seen } = this;
    const { channel } = holder;
    let largest = 1;
    await channel.prefetch(size);
    const tag = await channel.consume(this.queue, (message) => {
      if (!message) return this.lose('no-queue', 'the queue was deleted');
      largest = Math.max(largest, message.content.length);
      holder.tags.set(message.fields.deliveryTag, seen);
      spool.push(message);
      if (spool.length === size) this.onEvent?.();
    });
    await Promise.all([this.cancel(), this.awaitWindow(size)]);
    this.consumer = { channel, tag };
    if (spool.length < size) await this.cancel();
    this.assertOpen();
    if (spool.length < size) [this.fellShort, this.total] = [true, seen + spool.length];
    this.windowSize = Math.min(MAX_WINDOW, 4 * this.windowSize, Math.ceil(WINDOW_BYTES / largest));
  }

  private async awaitWindow(size: number): Promise<void> {
    const { spool } = this;
    for (let quietMs = 0; spool.length < size && this.isOpen;) {
      const before = spool.length;
      const woken = new AbortController();
      this.onEvent = () => woken.abort();
      await sleep(QUIET_MS, woken.signal);
      quietMs = spool.length > before ? 0 : quietMs + QUIET_MS;
      // Another reader or a TTL may have taken the rest. A slow link may also be in the middle of a large message.
      if (quietMs >= 4 * QUIET_MS && this.isOpen && (await this.ready()) === 0 && spool.length === before) return;
      if (quietMs >= STALLED_MS) this.lose('busy', 'it has messages but delivers none; look for another consumer');
    }
  }

  private async cancel(): Promise<void> {
    const { consumer } = this;
    this.consumer = undefined;
    if (consumer && this.isOpen) await consumer.channel.cancel(consumer.tag);
  }

  private async handBack(): Promise<void> {
    await this.cancel();
    // Answered after the acks before it have been read, though not necessarily applied.
    await Promise.all(this.holders.map(({ channel }) => channel.checkQueue(this.queue)));
    if (this.ackFrames > SAFE_BURST_FRAMES) await sleep(BURST_SETTLES_MS);

    let expected = await this.ready();
    for (const { channel, tags } of this.holders) {
      const runs = runsOf(tags);
      while (runs.length > 0) {
        for (const { lastTag, length } of runs.splice(0, SAFE_BURST_FRAMES)) {
          channel.requeue(lastTag, true);
          expected += length;
        }
        // Where the count does not rise, as with another consumer at work, closing returns the rest.
        if (!(await this.reaches(expected))) return;
      }
    }
  }

  private async reaches(count: number): Promise<boolean> {
    const deadline = performance.now() + RETURN_TIMEOUT_MS;
    while ((await this.ready()) < count) {
      if (performance.now() > deadline) return false;
      await sleep(1);
    }
    return true;
  }

  private async ready(): Promise<number> {
    return (await this.holder.channel.checkQueue(this.queue)).messageCount;
  }

  private lose(code: OperationErrorCode, reason: string): void {
    this.loss ??= { code, reason };
    this.onEvent?.();
  }
}

/** A quorum queue keeps the order of one nack only within one window, and on RabbitMQ 3.13 only of a short run. */
function runsOf(tags: ReadChannel['tags']): { lastTag: number; length: number }[] {
  const runs: { lastTag: number; length: number; window: number }[] = [];
  for (const [lastTag, window] of tags) {
    const run = runs.at(-1);
    if (run?.window === window && run.length < RETURN_RUN) Object.assign(run, { lastTag, length: run.length + 1 });
    else runs.push({ lastTag, length: 1, window });
  }
  return runs;
}
