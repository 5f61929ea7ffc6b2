import { performance } from 'node:perf_hooks';
import { Condition } from '../../common/condition.js';
import { atMost, sleep } from '../../common/timing.js';

/** A queue's side of the gate. */
export interface GateMember {
  /** Resolves when the verdicts that it has given are at the broker. */
  verdictsArrived(): Promise<void>;
  /** Jobs that had to wait may start. */
  proceed(): void;
}

export interface Running {
  readonly isEvent: boolean;
  readonly wasInterrupted: boolean;
}

export interface Trial {
  /** `isAlone` is false where another interrupted message is still running. */
  run(isAlone: boolean): Promise<void>;
  /** Others are about to start beside it. */
  onCompany(): Promise<void>;
}

/** A handler that is about to crash usually does so within this time. */
const CRASH_WITHIN_MS = 250;
const MAX_MOVE_MS = 2_000;
/** Other queues stand still for `HOLD_MS` and then `RECORD_MS` at most. The first two are part of `HOLD_MS`. */
const QUIET_MS = 1_200;
const VERDICTS_MS = 400;
const HOLD_MS = 4_000;
const RECORD_MS = 400;
const MAX_CROWD_WAIT_MS = 30_000;
const MAX_REST_MS = 500;
/** The suspect's own queue may be standing still meanwhile. */
const MAX_TURN_WAIT_MS = 2_500;

/**
 * Decides for a whole process what may start, since a crash takes every queue with it. A move holds back interrupted
 * messages, and a trial all events. Requests that were never interrupted always pass: a suspect may be calling one.
 */
export class ProcessGate {
  readonly members = new Set<GateMember>();
  /** Other queues stand still for a trial. */
  isHolding = false;

  private readonly changes = new Condition();
  private events = 0;
  private readonly interrupted = new Set<Running>();
  private lastInterruptedStartAt = -Infinity;
  private moves = 0;
  private current: Trial | undefined;
  private slowTrials = 0;
  private restUntil = 0;

  get hasTrials(): boolean {
    return this.current !== undefined || this.slowTrials > 0;
  }

  mayStart(isEvent: boolean, wasInterrupted: boolean): boolean {
    return wasInterrupted ? !this.isHolding && this.moves === 0 : !this.isHolding || !isEvent;
  }

  onStart(running: Running, now: number): void {
    if (running.isEvent) this.events++;
    if (!running.wasInterrupted) return;
    this.interrupted.add(running);
    this.lastInterruptedStartAt = now;
  }

  onEnd(running: Running): void {
    if (running.isEvent) this.events--;
    if (running.wasInterrupted) this.interrupted.delete(running);
    this.changes.notify();
  }

  /** Resolves when an interrupted message may start. */
  async opened(): Promise<void> {
    await this.changes.until(() => this.mayStart(true, true));
  }

  async holdEnded(): Promise<void> {
    await this.changes.until(() => !this.isHolding);
  }

  /** For a copy and its ack. A crash between the two would leave two of a message, and so two of a culprit. */
  async move<T>(work: () => Promise<T>): Promise<T> {
    while (this.isHolding) await this.holdEnded();
    return this.holdInterrupted(async () => {
      const riskEndsInMs = this.lastInterruptedStartAt + CRASH_WITHIN_MS - performance.now();
      if (riskEndsInMs > 0) await this.changes.until(() => this.interrupted.size === 0, riskEndsInMs);
      return work();
    });
  }

  /** For a queue that starts to consume. A suspect that is due for a trial gets it before others have started again. */
  headStart(startAndLookForSuspects: () => Promise<boolean>): Promise<void> {
    return this.holdInterrupted(async () => {
      if (await startAndLookForSuspects()) await this.changes.until(() => this.isHolding, CRASH_WITHIN_MS);
    });
  }

  /** Resolves when the interrupted messages that are running now have ended, or in a bounded time. */
  async interruptedEnded(): Promise<void> {
    const running = [...this.interrupted];
    await this.changes.until(() => !running.some((one) => this.interrupted.has(one)), MAX_CROWD_WAIT_MS);
  }

  async trialsEnded(): Promise<void> {
    await this.changes.until(() => !this.hasTrials);
  }

  /** Runs a trial with the process as quiet as it gets in a bounded time, and after the one before if that ends soon. */
  async hold(trial: Trial): Promise<void> {
    const isFree = (): boolean => !this.current;
    const latest = performance.now() + MAX_TURN_WAIT_MS;
    while (!isFree()) {
      if (await this.changes.until(isFree, latest - performance.now())) continue;
      await atMost(RECORD_MS, this.current?.onCompany() ?? Promise.resolve());
      return this.countAsSlow(trial.run(false));
    }
    this.current = trial;
    // The other queues get their turn between trials.
    const restMs = this.restUntil - performance.now();
    if (restMs > 0) await sleep(restMs);

    const since = performance.now();
    this.isHolding = true;
    this.changes.notify();
    await this.changes.until(() => this.events === 0 && this.interrupted.size === 0 && this.moves === 0, QUIET_MS);
    await atMost(VERDICTS_MS, Promise.all([...this.members].map((member) => member.verdictsArrived())));
    let hasEnded = false;
    const running = trial.run(this.interrupted.size === 0).finally(() => (hasEnded = true));
    await atMost(since + HOLD_MS - performance.now(), running);
    const ending = hasEnded ? running : this.countAsSlow(running);
    if (!hasEnded) await atMost(RECORD_MS, trial.onCompany());
    const now = performance.now();
    this.restUntil = now + Math.min(now - since, MAX_REST_MS);
    this.isHolding = false;
    this.current = undefined;
    this.announce();
    await ending;
  }

  private async countAsSlow(running: Promise<void>): Promise<void> {
    this.slowTrials++;
    try {
      await running;
    } finally {
      this.slowTrials--;
      this.changes.notify();
    }
  }

  private async holdInterrupted<T>(work: () => Promise<T>): Promise<T> {
    this.moves++;
    const result = work();
    await atMost(MAX_MOVE_MS, result);
    if (--this.moves === 0) this.announce();
    return result;
  }

  private announce(): void {
    for (const member of this.members) member.proceed();
    this.changes.notify();
  }
}
