import { setMaxListeners } from 'node:events';
import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers';
import type { Channel, Connection } from '../../broker/driver.js';
import { Condition } from '../../common/condition.js';
import { atMost, BURST_SETTLES_MS, SAFE_BURST_FRAMES, sleep } from '../../common/timing.js';
import type { Message } from '../../wire/message.js';
import { AckLedger } from './ack-ledger.js';
import type { Verdict } from './ack-ledger.js';
import { Delivery } from './delivery.js';
import type { Acknowledger, Past } from './delivery.js';
import type { QueueKind } from './queue-kind.js';

export interface SourceListener {
  pastOf(message: Message, kind: QueueKind): Past;
  onDelivery(delivery: Delivery): void;
  /** Called once, with the deliveries that went back to the broker, oldest first. */
  onEnd(source: Source, returned: Delivery[]): void;
  /** Verdicts have just been sent. */
  onFlush?(): void;
}

/** The broker does this when the queue is deleted, and from RabbitMQ 4.3 at its consumer time-out. */
export class ConsumerCancelled extends Error {
  constructor(cause = 'as it does when a queue is deleted') {
    super(`the broker cancelled the consumer, ${cause}`);
  }
}

const ANSWER_TIMEOUT_MS = 2_000;
const REFILL_MS = 100;
const MAX_CONSUMERS = 8;

/** One channel that consumes one queue, with its window and its ledger. */
export class Source implements Acknowledger {
  /** The sum of its consumers' prefetch counts. */
  window = 0;
  /** Deliveries so far. */
  received = 0;
  /** Why the channel closed, if the broker said. */
  endReason: Error | undefined;

  private channel!: Channel;
  private ledger!: AckLedger<Delivery>;
  private readonly consumers: { readonly tag: string; readonly window: number }[] = [];
  private wanted = 0;
  private resizing = Promise.resolve();
  private nextPing: Promise<number> | undefined;
  private isCancelling = false;
  private burstFrames = 0;
  private lastFrameAt = -Infinity;
  private readonly ending = new AbortController();
  private readonly changes = new Condition();

  private constructor(
    readonly queue: string,
    readonly kind: QueueKind,
    private readonly listener: SourceListener,
  ) {
    // Every message that waits in the process listens.
    setMaxListeners(0, this.ending.signal);
  }

  static async open(connection: Connection, queue: string, kind: QueueKind, listener: SourceListener): Promise<Source> {
    const source = new Source(queue, kind, listener);
    source.channel = await connection.openChannel({ onClose: (refusal) => source.end(refusal) });
    source.ledger = new AckLedger(source.channel, () => void setImmediate(source.flush));
    if (!source.channel.isOpen) throw new Error('the channel was closed as soon as it had opened');
    return source;
  }

  get signal(): AbortSignal {
    return this.ending.signal;
  }

  get native(): object {
    return this.channel.native;
  }

  /** Deliveries that count against the window. */
  get held(): number {
    return this.ledger.size;
  }

  get heldBytes(): number {
    return this.ledger.bytes;
  }

  /** Those that have no verdict yet, oldest first. */
  get unsettled(): Delivery[] {
    return this.ledger.entries.filter(({ isHeld }) => isHeld);
  }

  settle(delivery: Delivery, verdict: Verdict): boolean {
    return this.ledger.settle(delivery, verdict);
  }

  /**
   * Takes up to `window` messages at once from now on; 0 takes none. Never rejects: a refusal ends the source.
   * `basic.qos` reaches only new consumers, so the window grows by adding one and shrinks by cancelling some.
   */
  setWindow(window: number): Promise<void> {
    this.wanted = window;
    return (this.resizing = this.resizing.then(() => this.resize()).catch(() => this.ended()));
  }

  /** Takes one message outside the window, past the listener. Undefined where the queue is empty. */
  async pull(): Promise<Delivery | undefined> {
    const getting = this.resizing.then(() => this.channel.get(this.queue)).catch(() => this.ended());
    // A stop waits for it, as for a consumer's cancel, or the message would go back unseen.
    this.resizing = getting.then(ignore);
    const message = await getting;
    return message && !this.signal.aborted ? this.enter(message) : undefined;
  }

  /** Times a request that the channel answers after everything sent before it. */
  ping(): Promise<number> {
    // Callers share a ping that has yet to be sent. It waits for a resize, whose `basic.qos` it would undo.
    if (this.nextPing) return this.nextPing;
    this.nextPing = this.resizing.then(async () => {
      this.nextPing = undefined;
      const start = performance.now();
      await this.channel.prefetch(1).catch(ignore);
      return performance.now() - start;
    });
    this.resizing = this.nextPing.then(ignore);
    return this.nextPing;
  }

  async verdictsArrived(): Promise<void> {
    await this.changes.until(() => !this.isCancelling || this.signal.aborted, ANSWER_TIMEOUT_MS);
    this.flush();
    if (this.signal.aborted || performance.now() - this.lastFrameAt > ANSWER_TIMEOUT_MS) return;
    await atMost(ANSWER_TIMEOUT_MS, this.ping());
    const settlesInMs = this.lastFrameAt + BURST_SETTLES_MS - performance.now();
    if (this.burstFrames > SAFE_BURST_FRAMES && settlesInMs > 0) await sleep(settlesInMs, this.signal);
  }

  /** Whatever has no verdict goes back to the broker. */
  async close(): Promise<void> {
    if (this.signal.aborted) return;
    await this.verdictsArrived();
    this.ledger.flush();
    this.end(undefined);
    await this.channel.close();
  }

  private readonly flush = (): void => {
    const frames = this.isCancelling ? 0 : this.ledger.flush();
    if (frames === 0) return;
    const now = performance.now();
    this.burstFrames = now - this.lastFrameAt > BURST_SETTLES_MS ? frames : this.burstFrames + frames;
    this.lastFrameAt = now;
    this.listener.onFlush?.();
  };

  private readonly receive = (message: Message | null): void => {
    if (this.ending.signal.aborted) return;
    if (message) return this.listener.onDelivery(this.enter(message));
    // The queue may come back under the same name, where an old tag would settle a new message.
    this.end(new ConsumerCancelled());
    void this.channel.close();
  };

  private enter(message: Message): Delivery {
    const delivery = new Delivery(message, this.listener.pastOf(message, this.kind), this);
    this.ledger.add(delivery);
    this.received++;
    if (this.isCancelling) this.changes.notify();
    return delivery;
  }

  private async resize(): Promise<void> {
    while (this.window !== this.wanted && !this.signal.aborted) {
      const last = this.consumers.at(-1);
      if (last && (this.window > this.wanted || this.consumers.length >= MAX_CONSUMERS)) {
        await this.cancel(last.tag);
        this.consumers.pop();
        this.window -= last.window;
      } else {
        const window = this.wanted - this.window;
        await this.channel.prefetch(window);
        this.consumers.push({ tag: await this.channel.consume(this.queue, this.receive), window });
        this.window += window;
      }
    }
    if (this.signal.aborted) this.window = 0;
  }

  /**
   * A quorum queue takes back what is on its way to a cancelled consumer and marks it redelivered, which would cost
   * those messages an attempt. So acks, which set more on their way, pause until the window is full.
   */
  private async cancel(consumerTag: string): Promise<void> {
    this.isCancelling = true;
    const refillMs = this.lastFrameAt + REFILL_MS - performance.now();
    if (this.received >= this.window && refillMs > 0) {
      await this.changes.until(() => this.held >= this.window || this.signal.aborted, refillMs);
    }
    await this.channel.cancel(consumerTag);
    this.isCancelling = false;
    this.flush();
    this.changes.notify();
  }

  private async ended(): Promise<undefined> {
    await this.changes.until(() => this.signal.aborted);
    return undefined;
  }

  private end(reason: Error | undefined): void {
    if (this.signal.aborted || !this.ledger) return;
    this.endReason = reason;
    this.window = 0;
    const returned = this.ledger.close();
    this.ending.abort();
    this.listener.onEnd(this, returned);
    this.changes.notify();
  }
}

function ignore(): void {}
