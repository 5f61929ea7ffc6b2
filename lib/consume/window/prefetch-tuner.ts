import { performance } from 'node:perf_hooks';
import type { QueueSettings } from '../../options/handler-options.js';
import { MAX_AUTO_PREFETCH, MAX_PREFETCH_BYTES, optimalPrefetch } from '../../policy/prefetch.js';
import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';
import { Overflow } from './overflow.js';
import type { Load, Window } from './window.js';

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

/** Under a rate limit, a window holds what starts in this time. */
const RATE_RESERVE_MS = 500;

export interface TunerListener {
  /** Gives back the waiting messages beyond the first `keep`, for other replicas to take. */
  handBackSurplus(keep: number): void;
  /** The delivery is about to be requeued without its body. */
  onTurnAway(delivery: Delivery): void;
}

/** Sizes one source's window from what it measures. */
export class PrefetchTuner implements Window {
  private window: number;
  private isClosed = false;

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
    private readonly source: Source,
    private readonly load: Load,
    private readonly listener: TunerListener,
    private readonly settings: QueueSettings,
  ) {
    this.batchSize = Math.max(...settings.handlers.map(({ batch }) => batch?.size ?? 1));
    this.slots = settings.concurrency * this.batchSize;
    const first = Math.ceil(settings.concurrency * FIRST_WINDOW_PER_SLOT);
    this.window = Math.min(Math.max(first, this.batchSize > 1 ? 2 * this.batchSize : 0), this.maxCountFor(0));
    const { window } = this;
    this.overflow = new Overflow(source, window, {
      narrow: () => this.setWindow(window),
      onTurnAway: (delivery) => listener.onTurnAway(delivery),
    });
    this.seen = { ended: load.ended, endedMs: load.endedMs };
  }

  /** Takes the first measure of the round trip, while the channel is idle. */
  async open(): Promise<void> {
    await this.ping(performance.now());
    await this.setWindow(this.window);
  }

  close(): void {
    this.isClosed = true;
  }

  admits(delivery: Delivery): boolean {
    const { bytes } = delivery;
    // Rises fast and falls slowly, as it guards memory.
    this.messageBytes += (bytes - this.messageBytes) / (bytes > this.messageBytes ? 8 : 32);
    if (this.source.received === this.awaited.delivery) {
      this.refillMs = Math.min(this.refillMs, performance.now() - this.awaited.sentAt);
    }
    return !this.overflow.takes(delivery);
  }

  onFlush(): void {
    const { received, held, window } = this.source;
    const now = performance.now();
    if (this.awaited.delivery > received && now - this.awaited.sentAt < this.pingMs + QUEUE_LATENCY_MS) return;
    this.awaited = { delivery: received - held + window, sentAt: now };
  }

  onTick(now: number): void {
    const handlingMs = this.measureHandling(now);
    if (handlingMs === undefined || this.source.window !== this.window) return;
    if (now - this.pingedAt > PING_EVERY_MS) void this.ping(now);
    const hasBacklog = this.refillMs <= this.pingMs + QUEUE_LATENCY_MS;
    const roundTripMs = hasBacklog ? this.refillMs : this.pingMs;
    this.refillMs = Infinity;
    const { slots, messageBytes } = this;
    const maxCount = this.maxCountFor(handlingMs);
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

  private maxCountFor(handlingMs: number): number {
    const { concurrency, handlers } = this.settings;
    const most = Math.min(Math.max(MAX_AUTO_PREFETCH, 2 * concurrency, 2 * this.batchSize), 65_535);
    const rate = handlers.length === 1 ? handlers[0]?.rateLimit : undefined;
    if (!rate || rate.key) return most;
    return Math.min(most, 1 + Math.floor((rate.max / rate.perMs) * (handlingMs + RATE_RESERVE_MS)));
  }

  /** The mean time of the runs since the last look, or the mean age of the running ones if that is more. */
  private measureHandling(now: number): number | undefined {
    const { load } = this;
    const ended = load.ended - this.seen.ended;
    const ages = load.ages(now);
    const meanAge = ages.reduce((sum, age) => sum + age, 0) / Math.max(ages.length, 1);
    // Until a round of runs has ended, those that did are the quick ones.
    if (ended < Math.max(ages.length, 1) && meanAge < SHRINK_AFTER_MS) return undefined;
    const meanMs = (load.endedMs - this.seen.endedMs) / Math.max(ended, 1);
    this.seen = { ended: load.ended, endedMs: load.endedMs };
    return Math.max(meanMs, meanAge);
  }

  private async resize(window: number, handlingMs: number): Promise<void> {
    const isShrinking = window < this.window;
    await this.setWindow(window);
    if (isShrinking)
      this.listener.handBackSurplus(Math.ceil((HAND_BACK_AFTER_MS / handlingMs) * this.settings.concurrency));
  }

  private setWindow(window: number): Promise<void> {
    this.window = window;
    this.isOversizedSince = undefined;
    return this.isClosed ? this.source.ping().then(() => undefined) : this.source.setWindow(window);
  }

  private async ping(now: number): Promise<void> {
    this.pingedAt = now;
    this.pingMs = Math.min(await this.source.ping(), MAX_ROUND_TRIP_MS);
  }
}
