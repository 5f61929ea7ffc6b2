import { performance } from 'node:perf_hooks';
import type { Channel, Connection } from '../broker/driver.js';
import { BURST_SETTLES_MS, SAFE_BURST_FRAMES, sleep } from '../common/timing.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import type { Message } from '../wire/message.js';

const FIRST_PAGE = 8;
const MAX_PAGE = 2_000;
const MAX_PAGE_BYTES = 16 * 1024 * 1024;
const QUIET_MS = 500;
const STALLED_MS = 15_000;
/** To find one tag, the broker goes through all that its channel holds. So the held messages are spread over many. */
const HELD_PER_CHANNEL = 500;
const MAX_CHANNELS = 100;

/** A quorum queue on RabbitMQ 3.13 keeps the order of up to this many messages in one nack. */
const RETURN_RUN = 32;
const RETURN_TIMEOUT_MS = 2_000;

interface Page {
  readonly channel: Channel;
  /** The tags still held, ascending. */
  readonly tags: Set<number>;
}

/**
 * Reads once through the messages that a queue has now, a page at a time. Whatever is not removed stays unacknowledged,
 * known only by its tag, until `close` puts it back in order.
 *
 * Each page has a consumer of its own, cancelled when the page is full: one consumer cannot hold over 65,535 messages,
 * and this way the broker sends no faster than the reader works, and nothing that arrives after the start.
 */
export class QueuePass {
  /** Messages ready at the start. */
  total = 0;
  seen = 0;

  private readonly channels: Channel[] = [];
  /** The latest. */
  private channel!: Channel;
  private heldOnChannel = 0;
  private loss: string | undefined;
  private readonly held: Page[] = [];
  private heldSince = 0;
  private pageSize = FIRST_PAGE;
  private ackFrames = 0;
  private onEvent: (() => void) | undefined;

  private constructor(
    private readonly connection: Connection,
    private readonly queue: string,
  ) {}

  static async open(connection: Connection, queue: string): Promise<QueuePass> {
    const pass = new QueuePass(connection, queue);
    await pass.addChannel();
    pass.total = await pass.ready();
    return pass;
  }

  /** False once the broker has taken any held messages back. */
  get isOpen(): boolean {
    return this.loss === undefined;
  }

  /** How long the oldest message has been held. The broker's consumer time-out bounds this. */
  get heldForMs(): number {
    return this.held[0]?.tags.size ? performance.now() - this.heldSince : 0;
  }

  assertOpen(): void {
    if (!this.isOpen) throw new Error(`Reading ${show(this.queue)} was cut short: ${this.loss}`);
  }

  /** The next messages, or none at the end. */
  async nextPage(atMost = MAX_PAGE): Promise<Message[]> {
    this.assertOpen();
    const size = Math.min(this.pageSize, atMost, this.total - this.seen);
    if (size <= 0) return [];
    if (this.held.at(-1)?.tags.size === 0) this.held.pop();
    if (this.held.length === 0) this.heldSince = performance.now();
    if (this.heldOnChannel > Math.max(HELD_PER_CHANNEL, this.total / MAX_CHANNELS)) await this.addChannel();

    const page = await this.receive(size);
    this.held.push({ channel: this.channel, tags: new Set(page.map(({ fields }) => fields.deliveryTag)) });
    this.heldOnChannel += page.length;
    this.seen += page.length;
    if (page.length < size) this.total = this.seen;
    const largest = Math.max(1, ...page.map(({ content }) => content.length));
    this.pageSize = Math.min(MAX_PAGE, 4 * this.pageSize, Math.ceil(MAX_PAGE_BYTES / largest));
    return page;
  }

  /** Deletes messages of the current page, given by ascending tag. */
  remove(tags: readonly number[]): void {
    this.assertOpen();
    const page = this.held.at(-1)?.tags ?? new Set<number>();
    const last = tags.at(-1);
    if (last === undefined) return;
    for (const tag of tags) page.delete(tag);
    this.heldOnChannel -= tags.length;
    const [firstHeld = Infinity] = page;
    const coversNoOther = this.heldOnChannel === page.size && firstHeld > last;
    if (coversNoOther) this.channel.ack(last, true);
    else for (const tag of tags) this.channel.ack(tag, false);
    this.ackFrames += coversNoOther ? 1 : tags.length;
  }

  /** Never rejects: if the channel is lost, the broker puts the messages back itself. */
  async close(): Promise<void> {
    if (this.isOpen) await this.handBack().catch(() => undefined);
    await Promise.all(this.channels.map((channel) => channel.close()));
  }

  private async addChannel(): Promise<void> {
    const onClose = (refusal: Error | undefined): void => this.lose(reasonOf(refusal ?? 'the connection was lost'));
    this.channel = await this.connection.openChannel({ onClose });
    this.channels.push(this.channel);
    this.heldOnChannel = 0;
  }

  private async receive(size: number): Promise<Message[]> {
    const page: Message[] = [];
    await this.channel.prefetch(size);
    const consumer = await this.channel.consume(this.queue, (message) => {
      if (!message) this.lose('the queue was deleted');
      else if (page.push(message) === size) this.onEvent?.();
    });
    for (let quietMs = 0; page.length < size && this.isOpen;) {
      const before = page.length;
      const woken = new AbortController();
      this.onEvent = () => woken.abort();
      await sleep(QUIET_MS, woken.signal);
      quietMs = page.length > before ? 0 : quietMs + QUIET_MS;
      // Another reader or a TTL may have taken the rest.
      if (quietMs > 0 && this.isOpen && (await this.ready()) === 0) break;
      if (quietMs >= STALLED_MS) this.lose('it has messages but delivers none; see whether it has another consumer');
    }
    this.assertOpen();
    await this.channel.cancel(consumer);
    return page;
  }

  private async handBack(): Promise<void> {
    // Answered after the acks before it have been read, though not necessarily applied.
    await Promise.all(this.channels.map((channel) => channel.checkQueue(this.queue)));
    if (this.ackFrames > SAFE_BURST_FRAMES) await sleep(BURST_SETTLES_MS);

    let expected = await this.ready();
    for (const page of this.held) {
      const tags = [...page.tags];
      while (tags.length > 0) {
        const burst = tags.splice(0, SAFE_BURST_FRAMES * RETURN_RUN);
        expected += burst.length;
        while (burst.length > 0) page.channel.requeue(Math.max(...burst.splice(0, RETURN_RUN)), true);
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
    return (await this.channel.checkQueue(this.queue)).messageCount;
  }

  private lose(reason: string): void {
    this.loss ??= reason;
    this.onEvent?.();
  }
}
