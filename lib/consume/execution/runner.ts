import { performance } from 'node:perf_hooks';
import { TransientError } from '../../common/errors.js';
import type { Result } from '../attempt/attempt.js';
import type { Handle } from '../behaviours/behaviour.js';
import type { Execution } from './execution.js';
import type { ProcessState } from './process-state.js';

export interface RunnerListener {
  /** Called once for each execution, when it ends or times out. */
  onResult(execution: Execution, result: Result): void;
  /** Called once for each execution, after its result or at the loss of its channel. */
  onSlotFree(): void;
}

const TICK_MS = 25;

/** Runs the attempts of one queue, times them out, and measures them. */
export class Runner {
  /** Executions that have a slot. */
  running = 0;
  inflatedBytes = 0;
  /** Totals over the executions that have ended. */
  ended = 0;
  endedMs = 0;
  /** The longest execution since someone last set this to 0. */
  longestMs = 0;
  /** Called every few milliseconds while there is work. */
  onTick: ((now: number) => void) | undefined;

  /** Started and not ended, including those whose channel has gone. */
  private readonly unfinished: Execution[] = [];
  private ticker: NodeJS.Timeout | undefined;
  private endedAtLastTick = 0;

  constructor(
    private readonly process: ProcessState,
    private readonly listener: RunnerListener,
  ) {}

  start(execution: Execution, handle: Handle): void {
    const now = (execution.startedAt = performance.now());
    this.process.stalls.look(now);
    this.process.gate.onStart(execution, now);
    execution.index = this.unfinished.push(execution) - 1;
    this.running++;
    this.inflatedBytes += execution.inflatedBytes;
    if (!this.ticker) {
      this.ticker = setInterval(() => this.tick(), TICK_MS).unref();
      this.process.stalls.watched.add(this.unfinished);
    }
    void handle(execution.attempt).then((result) => this.end(execution, result));
  }

  /** How long each running handler has run. */
  ages(now: number): number[] {
    return this.unfinished.filter(({ hasSlot }) => hasSlot).map(({ startedAt }) => now - startedAt);
  }

  /** Aborts the running executions that `isLost` picks, frees their slots, and returns them. Their handlers go on. */
  abandon(isLost: (execution: Execution) => boolean, reason: Error): Execution[] {
    const lost = this.unfinished.filter((execution) => execution.hasSlot && isLost(execution));
    for (const execution of lost) {
      this.takeSlot(execution);
      execution.attempt.abort(reason);
    }
    lost.forEach(() => this.listener.onSlotFree());
    return lost;
  }

  /** No handler that still runs will be waited for. */
  giveUp(reason: Error): void {
    this.abandon(() => true, reason);
    for (const { attempt } of [...this.unfinished]) attempt.giveUp(reason);
    this.stopTicking();
  }

  private end(execution: Execution, result: Result): void {
    if (execution.index < 0) return;
    const now = performance.now();
    this.process.stalls.look(now);
    const last = this.unfinished.pop() as Execution;
    if (last !== execution) this.unfinished[(last.index = execution.index)] = last;
    execution.index = -1;
    const hadSlot = execution.hasSlot;
    if (hadSlot) this.takeSlot(execution);

    const tookMs = now - execution.startedAt;
    this.ended++;
    this.endedMs += tookMs;
    if (tookMs > this.longestMs) this.longestMs = tookMs;
    this.listener.onResult(execution, result);
    if (hadSlot) this.listener.onSlotFree();
  }

  private takeSlot(execution: Execution): void {
    execution.hasSlot = false;
    this.running--;
    this.inflatedBytes -= execution.inflatedBytes;
    this.process.gate.onEnd(execution);
  }

  /** One timer serves every execution of the queue, and stops when the queue is idle. */
  private tick(): void {
    const now = performance.now();
    this.process.stalls.look(now);
    const isLate = ({ startedAt, attempt }: Execution): boolean =>
      now - startedAt >= attempt.handler.settings.timeoutMs;
    for (const execution of this.unfinished.filter(isLate)) {
      const { attempt } = execution;
      const error = new TransientError(`the handler ran past its timeoutMs of ${attempt.handler.settings.timeoutMs}`);
      const wasAborted = attempt.abortReason !== undefined;
      attempt.giveUp(error);
      this.end(execution, { kind: 'failed', error, timedOut: !wasAborted });
    }
    this.onTick?.(now);
    if (this.unfinished.length === 0 && this.ended === this.endedAtLastTick) this.stopTicking();
    this.endedAtLastTick = this.ended;
  }

  private stopTicking(): void {
    clearInterval(this.ticker);
    this.ticker = undefined;
    this.process.stalls.watched.delete(this.unfinished);
  }
}
