import { performance } from 'node:perf_hooks';
import { Fifo } from '../../collections/fifo.js';
import { backoffMs, sleep } from '../../common/timing.js';
import type { RateLimitOptions } from '../../options/handler-options.js';
import { MAX_HOLD_MS } from '../../policy/decide.js';
import type { RateLimitKey, RateLimitStore } from '../../rate-limit/rate-limit-store.js';
import type { Admission, Job, Slot } from './job.js';

export interface RateLimiterListener {
  /** Gets the jobs that have no limit. */
  next(job: Job): void;
  reserve(): Promise<Slot>;
  /** Whether the job can wait in the broker and keep its meaning. */
  mayPostpone(job: Job): boolean;
  postpone(job: Job, ms: number): void;
  onStoreError(error: unknown): void;
}

/** The jobs of one key that wait for a start. */
interface Line {
  readonly key: RateLimitKey;
  readonly rate: RateLimitOptions;
  /** Other keys or handlers use the same window, so this line must stay short. */
  readonly sharesWindow: boolean;
  readonly jobs: Fifo<Job>;
  /** When the last job that was postponed comes back. */
  postponedUntil: number;
  /** Aborts when the line is emptied from outside. Undefined while no job waits. */
  serving: AbortController | undefined;
}

/** How far ahead starts are booked. What a replica has booked is lost to the others if it cannot use it. */
const HORIZON_MS = 100;
/** A start that is later than its time by more than this, and than the gap between starts, would crowd the next. */
const LATENESS_MS = 20;
const SHORT_LINE_MS = 500;
const MAX_SHARED_WAIT_MS = 1_000;
/** Postponed jobs come back a little faster than they can start, so that the line never runs dry. */
const RETURN_PACE = 0.9;
const MIN_LINES_TO_SWEEP = 1_000;

/** Starts each handler's jobs at the even pace that the store shares out among all replicas. */
export class RateLimiter implements Admission {
  private readonly lines = new Map<string, Line>();
  private sweepAt = MIN_LINES_TO_SWEEP;

  constructor(
    private readonly queue: { readonly name: string; readonly handlers: readonly unknown[] },
    private readonly store: RateLimitStore,
    private readonly listener: RateLimiterListener,
  ) {}

  add(job: Job): void {
    const { route } = job;
    const rate = route?.handler.settings.rateLimit;
    if (!rate) return this.listener.next(job);
    const line = this.lineOf(
      { queue: this.queue.name, handler: route.handler.settings.name, key: route.rateKey },
      rate,
    );
    const isFull = line.sharesWindow && line.jobs.length * gapOf(rate) > SHORT_LINE_MS;
    if (isFull && this.listener.mayPostpone(job)) return this.postpone(line, job, SHORT_LINE_MS);
    line.jobs.push(job);
    if (!line.serving) void this.serve(line, (line.serving = new AbortController()).signal);
  }

  takeWaiting(): Job[] {
    return [...this.lines.values()].flatMap((line) => {
      line.serving?.abort();
      line.serving = undefined;
      return line.jobs.reset();
    });
  }

  private lineOf(key: RateLimitKey, rate: RateLimitOptions): Line {
    const name = JSON.stringify([key.handler, key.key]);
    let line = this.lines.get(name);
    if (line) return line;
    if (this.lines.size >= this.sweepAt) this.sweep();
    const sharesWindow = rate.key !== undefined || this.queue.handlers.length > 1;
    line = { key, rate, sharesWindow, jobs: new Fifo(), postponedUntil: 0, serving: undefined };
    this.lines.set(name, line);
    return line;
  }

  private sweep(): void {
    const now = performance.now();
    for (const [name, line] of this.lines) if (!line.serving && line.postponedUntil < now) this.lines.delete(name);
    this.sweepAt = Math.max(MIN_LINES_TO_SWEEP, 2 * this.lines.size);
  }

  private async serve(line: Line, signal: AbortSignal): Promise<void> {
    /** A slot that came too late for its start is kept for the next, or a busy queue would never have one in time. */
    let slot: Slot | undefined;
    for (let failures = 0; line.jobs.length > 0 && !signal.aborted;) {
      let waitMs: number;
      try {
        const askedAt = performance.now();
        const { startsInMs, nextInMs } = await this.store.reserve(line.key, line.rate, line.jobs.length, HORIZON_MS);
        failures = 0;
        slot = await this.startAt(line, startsInMs, askedAt, slot, signal);
        if (startsInMs.length > 0 || signal.aborted) continue;
        if (nextInMs > (line.sharesWindow ? MAX_SHARED_WAIT_MS : MAX_HOLD_MS)) this.postponeAll(line, nextInMs);
        waitMs = Math.max(1, nextInMs - HORIZON_MS / 2);
      } catch (error) {
        this.listener.onStoreError(error);
        waitMs = backoffMs(failures++);
      }
      if (waitMs > HORIZON_MS) slot = void slot?.release();
      if (line.jobs.length > 0) await sleep(Math.min(waitMs, MAX_HOLD_MS), signal);
    }
    if (!signal.aborted) line.serving = undefined;
    slot?.release();
  }

  /** Resolves to a slot that is left over. */
  private async startAt(
    line: Line,
    startsInMs: readonly number[],
    askedAt: number,
    slot: Slot | undefined,
    signal: AbortSignal,
  ): Promise<Slot | undefined> {
    const bookedAt = performance.now();
    const toleranceMs = Math.max(LATENESS_MS, 0.9 * gapOf(line.rate) - (bookedAt - askedAt));
    for (const ms of startsInMs) {
      const earlyMs = bookedAt + ms - performance.now();
      if (earlyMs > 0) await sleep(Math.ceil(earlyMs), signal);
      if (!signal.aborted) slot ??= await this.listener.reserve();
      if (signal.aborted || !slot) break;
      if (performance.now() - bookedAt - ms > toleranceMs) continue;
      // Starts that were held back would all come at once.
      if (slot.startsNow(line.jobs.first as Job)) slot.use(line.jobs.shift() as Job);
      else slot.release();
      slot = undefined;
    }
    return slot;
  }

  private postponeAll(line: Line, nextInMs: number): void {
    for (const job of line.jobs.reset()) {
      if (this.listener.mayPostpone(job)) this.postpone(line, job, nextInMs);
      else line.jobs.push(job);
    }
  }

  /** Each comes back one gap after the last, so that a backlog does not go round and round. */
  private postpone(line: Line, job: Job, leastMs: number): void {
    const now = performance.now();
    line.postponedUntil = Math.max(now + leastMs, line.postponedUntil + RETURN_PACE * gapOf(line.rate));
    this.listener.postpone(job, Math.ceil(line.postponedUntil - now));
  }
}

function gapOf({ max, perMs }: RateLimitOptions): number {
  return perMs / max;
}
