import { performance } from 'node:perf_hooks';
import { TransientError } from '../common/errors.js';
import { Fifo } from '../collections/fifo.js';
import { gate } from './gate.js';
import type { Job } from './job.js';
import type { Failure, Attempt } from './attempt.js';

export interface Executor {
  /** Never throws; it rejects. */
  execute(run: Attempt): Promise<unknown>;
  /** Called once for each run that started, when it ends or times out. */
  conclude(run: Attempt, failure: Failure | undefined): void;
}

const TICK_MS = 25;

/** Runs up to `concurrency` handlers of one queue, in order of arrival, and times them out. */
export class Scheduler {
  /** Runs that use up concurrency. */
  running = 0;
  /** While set, nothing starts. */
  isHalted = true;
  /** Totals over the runs that have ended. */
  ended = 0;
  endedMs = 0;
  /** The longest run since someone last set this to 0. */
  longestMs = 0;
  /** Called every few milliseconds while there is work. */
  onTick: ((now: number) => void) | undefined;

  private readonly gated = new Fifo<Attempt>();
  private readonly ungated = new Fifo<Attempt>();
  /** Started and not ended, including runs whose channel has gone. */
  private readonly unfinished: Attempt[] = [];
  private ticker: NodeJS.Timeout | undefined;
  private endedAtLastTick = 0;

  constructor(
    private readonly concurrency: number,
    private readonly executor: Executor,
  ) {}

  get waiting(): number {
    return this.gated.length + this.ungated.length;
  }

  submit(run: Attempt): void {
    (run.passesGate ? this.ungated : this.gated).push(run);
    this.pump();
  }

  pump(): void {
    while (this.running < this.concurrency && !this.isHalted) {
      const event = gate.isOpen ? this.gated.first : undefined;
      const other = this.ungated.first;
      const run = (event && (!other || event.job.tag < other.job.tag) ? this.gated : this.ungated).shift();
      if (!run) return;
      if (run.job.isHeld) this.start(run);
      else run.onEnd?.();
    }
  }

  /** How long each running handler has run. */
  ages(now: number): number[] {
    return this.unfinished.filter(({ isCounted }) => isCounted).map(({ startedAt }) => now - startedAt);
  }

  /** Removes and returns the waiting events beyond the first `keep`. */
  takeSurplus(keep: number): Attempt[] {
    const waiting = this.gated.toArray();
    this.gated.reset(waiting.slice(0, keep));
    return waiting.slice(keep);
  }

  /**
   * A channel has gone: its waiting runs are dropped, and its running ones are aborted and lose their slots.
   * Returns the jobs whose handlers are still running.
   */
  dropLost(): Set<Job> {
    const isLost = (run: Attempt): boolean => run.job.subscription.signal.aborted;
    for (const line of [this.gated, this.ungated]) {
      const dropped = line.reset(line.toArray().filter((run) => !isLost(run))).filter(isLost);
      for (const run of dropped) run.onEnd?.();
    }
    for (const run of this.unfinished.filter(isLost)) {
      this.uncount(run);
      run.abort(new TransientError('the channel has closed, and the message has gone back to the broker'));
    }
    return new Set(this.unfinished.map(({ job }) => job));
  }

  stop(): void {
    clearInterval(this.ticker);
    this.ticker = undefined;
  }

  private start(run: Attempt): void {
    run.slot = this.unfinished.push(run) - 1;
    run.isCounted = true;
    this.running++;
    if (!run.job.request) gate.inFlight++;
    this.ticker ??= setInterval(() => this.tick(), TICK_MS).unref();
    run.startedAt = performance.now();
    this.executor.execute(run).then(
      () => this.end(run, undefined),
      (error: unknown) => this.end(run, { error }),
    );
  }

  private end(run: Attempt, failure: Failure | undefined): void {
    if (run.slot < 0) return;
    const last = this.unfinished.pop() as Attempt;
    if (last !== run) this.unfinished[(last.slot = run.slot)] = last;
    run.slot = -1;
    this.uncount(run);

    const tookMs = performance.now() - run.startedAt;
    this.ended++;
    this.endedMs += tookMs;
    if (tookMs > this.longestMs) this.longestMs = tookMs;
    this.executor.conclude(run, failure);
    run.onEnd?.();
    this.pump();
  }

  private uncount(run: Attempt): void {
    if (!run.isCounted) return;
    run.isCounted = false;
    this.running--;
    if (!run.job.request) gate.inFlight--;
  }

  /** One timer serves every run of the queue, and stops when the queue is idle. */
  private tick(): void {
    const now = performance.now();
    for (const run of this.unfinished.filter((run) => now - run.startedAt >= run.handler.settings.timeoutMs)) {
      const error = new TransientError(`the handler ran past its timeoutMs of ${run.handler.settings.timeoutMs}`);
      run.abort(error);
      this.end(run, { error, timedOut: true });
    }
    this.onTick?.(now);
    if (this.unfinished.length === 0 && this.ended === this.endedAtLastTick) this.stop();
    this.endedAtLastTick = this.ended;
  }
}
