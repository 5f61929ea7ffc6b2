import { performance } from 'node:perf_hooks';
import { setMaxListeners } from 'node:events';
import { setImmediate } from 'node:timers';
import type { Channel, Connection } from '../broker/driver.js';
import { atMost, BURST_SETTLES_MS, SAFE_BURST_FRAMES, sleep, until } from '../common/timing.js';
import type { Message } from '../wire/message.js';
import { AckLedger } from './ack-ledger.js';
import type { Verdict } from './ack-ledger.js';
import { Job } from './job.js';

export interface SubscriptionListener {
  onJob(job: Job): void;
  /** Called once, with the jobs that went back to the broker. */
  onEnd(returned: Job[]): void;
  /** Verdicts have just been sent. */
  onFlush?(): void;
}

const ANSWER_TIMEOUT_MS = 2_000;
const REFILL_MS = 100;
const MAX_CONSUMERS = 8;

/** One channel that consumes one queue. Its deliveries are settled here or nowhere. */
export class Subscription {
  /** The sum of its consumers' prefetch counts. */
  window = 0;
  /** Deliveries so far. */
  received = 0;
  /** Resolves when the channel has closed, to the reason if the broker gave one. */
  readonly ended: Promise<Error | undefined>;
  channel!: Channel;

  private ledger!: AckLedger<Job>;
  private readonly consumers: { readonly tag: string; readonly window: number }[] = [];
  private wanted = 0;
  private resizing = Promise.resolve();
  private nextPing: Promise<number> | undefined;
  private isCancelling = false;
  private burstFrames = 0;
  private lastFrameAt = -Infinity;
  private readonly ending = new AbortController();
  private announceEnd!: (reason: Error | undefined) => void;

  /** `isOwnQueue`: the queue has this library's arguments, and what is nacked on it comes back to a handler. */
  private constructor(
    private readonly queue: string,
    readonly isOwnQueue: boolean,
    private readonly listener: SubscriptionListener,
  ) {
    // Every message that waits in the process listens.
    setMaxListeners(0, this.ending.signal);
    this.ended = new Promise((resolve) => (this.announceEnd = resolve));
  }

  static async open(
    connection: Connection,
    queue: string,
    isOwnQueue: boolean,
    listener: SubscriptionListener,
  ): Promise<Subscription> {
    const subscription = new Subscription(queue, isOwnQueue, listener);
    subscription.channel = await connection.openChannel({ onClose: (refusal) => subscription.end(refusal) });
    subscription.ledger = new AckLedger(subscription.channel, () => void setImmediate(subscription.flush));
    return subscription;
  }

  /** Aborts when the channel has closed. */
  get signal(): AbortSignal {
    return this.ending.signal;
  }

  /** Deliveries that count against the window. */
  get held(): number {
    return this.ledger.size;
  }

  get heldBytes(): number {
    return this.ledger.bytes;
  }

  settle(job: Job, verdict: Verdict): boolean {
    return this.ledger.settle(job, verdict);
  }

  /**
   * Takes up to `window` messages at once from now on; 0 takes none. Never rejects: a refusal ends the subscription.
   * `basic.qos` reaches only new consumers, so the window grows by adding one and shrinks by cancelling some.
   */
  setWindow(window: number): Promise<void> {
    this.wanted = window;
    return (this.resizing = this.resizing.then(() => this.resize()).catch(() => this.ended.then(ignore)));
  }

  /** Times a request that the channel answers after everything sent before it. */
  ping(): Promise<number> {
    // Callers share a ping that has yet to be sent. It waits for a resize, whose `basic.qos` it would undo.
    this.nextPing ??= this.resizing.then(async () => {
      this.nextPing = undefined;
      const start = performance.now();
      await this.channel.prefetch(1).catch(ignore);
      return performance.now() - start;
    });
    this.resizing = Promise.all([this.resizing, this.nextPing]).then(ignore);
    return this.nextPing;
  }

  /** Resolves when the verdicts given so far have reached the queue. */
  async verdictsArrived(): Promise<void> {
    await until(() => !this.isCancelling || this.signal.aborted, ANSWER_TIMEOUT_MS);
    this.flush();
    if (performance.now() - this.lastFrameAt > ANSWER_TIMEOUT_MS) return;
    await atMost(ANSWER_TIMEOUT_MS, this.ping());
    if (this.burstFrames > SAFE_BURST_FRAMES) await sleep(BURST_SETTLES_MS, this.signal);
  }

  /** Hands back whatever has no verdict. */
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
    if (!message) {
      // The queue may come back under the same name, where an old tag would settle a new message.
      this.end(new Error('the broker cancelled the consumer, as it does when a queue is deleted'));
      return void this.channel.close();
    }
    const job = new Job(message, this);
    this.ledger.add(job);
    this.received++;
    this.listener.onJob(job);
  };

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
  }

  /**
   * A quorum queue takes back what is on its way to a cancelled consumer and marks it redelivered, which would cost
   * those messages an attempt. So acks, which set more on their way, pause until the window is full.
   */
  private async cancel(consumerTag: string): Promise<void> {
    this.isCancelling = true;
    const isStill = (): boolean => this.held >= this.window || performance.now() - this.lastFrameAt > REFILL_MS;
    if (this.received >= this.window) await until(isStill);
    await this.channel.cancel(consumerTag);
    this.isCancelling = false;
    this.flush();
  }

  private end(reason: Error | undefined): void {
    if (this.signal.aborted || !this.ledger) return;
    this.ending.abort();
    this.window = 0;
    this.listener.onEnd(this.ledger.close());
    this.announceEnd(reason);
  }
}

function ignore(): void {}
