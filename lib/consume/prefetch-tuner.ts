import { performance } from 'node:perf_hooks';
import type { QueueSettings } from '../options/handler-options.js';
import { MAX_AUTO_PREFETCH, MAX_PREFETCH_BYTES, optimalPrefetch } from '../policy/prefetch.js';
import type { Job } from './job.js';
import { Overflow } from './overflow.js';
import type { Pipeline } from './pipeline.js';
import type { Subscription } from './subscription.js';

const FIRST_WINDOW_PER_SLOT = 1.2;
const MIN_GAIN = 1.1;
/** A refill slower than a ping by more than this was waiting for a publisher, not for the broker. */
const QUEUE_LATENCY_MS = 25;
/** The round trip is measured at its best, so a window that grows leaves room for a slower one. */
const JITTER_MS = 5;
const PING_EVERY_MS = 5_000;
/** A window shrinks only when its surplus has kept messages waiting this long, for this long. */
const SURPLUS_WAIT_MS = 100;
const SHRINK_AFTER_MS = 500;
/** Prefetched messages that would wait longer than this go back, for other replicas to take. */
const HAND_BACK_AFTER_MS = 5_000;
/** A broker that answers more slowly than this is busy, and a wider window would not help. */
const MAX_ROUND_TRIP_MS = 1_000;

/** Sizes one subscription's window from what it measures. */
export class PrefetchTuner {
  window: number;

  private readonly batchSize: number;
  private readonly slots: number;
  private readonly overflow: Overflow;

  private messageBytes = 0;
  private pingMs = 0;
  private pingedAt = -Infinity;
  /** The delivery that the broker can send only once it has the acks sent at `sentAt`. */
  private awaited = { delivery: 0, sentAt: 0 };
  private refillMs = Infinity;
  private seen: { ended: number; endedMs: number };
  private isOversizedSince: number | undefined;

  constructor(
    private readonly subscription: Subscription,
    private readonly pipeline: Pipeline,
    private readonly settings: QueueSettings,
  ) {
    this.batchSize = Math.max(...settings.handlers.map(({ batch }) => batch?.size ?? 1));
    this.slots = settings.concurrency * this.batchSize;
    const first = Math.ceil(settings.concurrency * FIRST_WINDOW_PER_SLOT);
    this.window = Math.min(Math.max(first, this.batchSize > 1 ? 2 * this.batchSize : 0), this.maxCount);
    const { window } = this;
    this.overflow = new Overflow(subscription, pipeline, window, () => this.setWindow(window));
    this.seen = { ended: pipeline.scheduler.ended, endedMs: pipeline.scheduler.endedMs };
  }

  /** Takes the first measure of the round trip, while the channel is idle. */
  measure(): Promise<void> {
    return this.ping(performance.now());
  }

  /** Returns false for a delivery that there is no room for, which goes back to the broker. */
  admits(job: Job): boolean {
    const { bytes } = job;
    // Rises fast and falls slowly, as it guards memory.
    this.messageBytes += (bytes - this.messageBytes) / (bytes > this.messageBytes ? 8 : 32);
    if (this.subscription.received === this.awaited.delivery) {
      this.refillMs = Math.min(this.refillMs, performance.now() - this.awaited.sentAt);
    }
    return !this.overflow.takes(job);
  }

  onFlush(): void {
    const { received, held, window } = this.subscription;
    const now = performance.now();
    if (this.awaited.delivery > received && now - this.awaited.sentAt < this.pingMs + QUEUE_LATENCY_MS) return;
    this.awaited = { delivery: received - held + window, sentAt: now };
  }

  onTick(now: number): void {
    const handlingMs = this.measureHandling(now);
    if (handlingMs === undefined || this.subscription.window !== this.window) return;
    if (now - this.pingedAt > PING_EVERY_MS) void this.ping(now);
    const hasBacklog = this.refillMs <= this.pingMs + QUEUE_LATENCY_MS;
    const roundTripMs = hasBacklog ? this.refillMs : this.pingMs;
    this.refillMs = Infinity;
    const { slots, messageBytes, maxCount } = this;
    const windowFor = (ms: number): number =>
      Math.max(
        optimalPrefetch({ concurrency: slots, roundTripMs: ms, handlingMs, messageBytes, maxCount }),
        this.batchSize,
      );
    const target = windowFor(roundTripMs);

    const surplusWaitMs = ((this.window - target) * handlingMs) / slots;
    const isOversized = target < this.window * 0.75 && surplusWaitMs > SURPLUS_WAIT_MS;
    this.isOversizedSince = isOversized ? (this.isOversizedSince ?? now) : undefined;
    const holdsTooMuch = target < this.window && this.window * messageBytes > 1.5 * MAX_PREFETCH_BYTES;
    const shrinks = holdsTooMuch || now - (this.isOversizedSince ?? now) > SHRINK_AFTER_MS;
    if (shrinks) void this.resize(target, handlingMs);
    else if (hasBacklog && target >= this.window * MIN_GAIN)
      void this.resize(windowFor(roundTripMs + JITTER_MS), handlingMs);
  }

  private get maxCount(): number {
    return Math.min(Math.max(MAX_AUTO_PREFETCH, 2 * this.settings.concurrency, 2 * this.batchSize), 65_535);
  }

  /** The mean time of the runs since the last look, or the mean age of the running ones if that is more. */
  private measureHandling(now: number): number | undefined {
    const { scheduler } = this.pipeline;
    const ended = scheduler.ended - this.seen.ended;
    const ages = scheduler.ages(now);
    const meanAge = ages.reduce((sum, age) => sum + age, 0) / Math.max(ages.length, 1);
    // Until a round of runs has ended, those that did are the quick ones.
    if (ended < Math.max(ages.length, 1) && meanAge < SHRINK_AFTER_MS) return undefined;
    const meanMs = (scheduler.endedMs - this.seen.endedMs) / Math.max(ended, 1);
    this.seen = { ended: scheduler.ended, endedMs: scheduler.endedMs };
    return Math.max(meanMs, meanAge);
  }

  private async resize(window: number, handlingMs: number): Promise<void> {
    const isShrinking = window < this.window;
    await this.setWindow(window);
    const { scheduler, settler } = this.pipeline;
    const keep = Math.ceil((HAND_BACK_AFTER_MS / handlingMs) * this.settings.concurrency);
    if (!isShrinking || scheduler.waiting <= keep) return;
    // By copy, since a nack would count as an attempt.
    for (const job of scheduler.takeSurplus(keep).flatMap((run) => run.jobs)) void settler.postponed(job, 0);
  }

  private setWindow(window: number): Promise<void> {
    this.window = window;
    this.isOversizedSince = undefined;
    return this.subscription.setWindow(window);
  }

  private async ping(now: number): Promise<void> {
    this.pingedAt = now;
    this.pingMs = Math.min(await this.subscription.ping(), MAX_ROUND_TRIP_MS);
  }
}
