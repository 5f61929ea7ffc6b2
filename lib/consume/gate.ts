import { performance } from 'node:perf_hooks';
import { atMost, until } from '../common/timing.js';

/** A queue's side of the gate. */
export interface GateMember {
  /** Takes no more suspects, and resolves when it holds none. */
  standBy(): Promise<void>;
  verdictsArrived(): Promise<void>;
  /** The gate has opened. */
  proceed(): void;
}

/** A handler that is about to crash usually does so within this time. */
const BRIEF_PATIENCE_MS = 250;
const BRIEF_WORK_MS = 2_000;
/** How long a suspect waits for the running handlers before it goes ahead. */
const ALONE_PATIENCE_MS = 30_000;

/** Keeps events from starting while a suspect is moved or tried. Requests pass: the suspect may be calling one. */
class Gate {
  /** Events running now. */
  inFlight = 0;
  readonly members = new Set<GateMember>();

  private briefHolds = 0;
  private trials = 0;
  private lastTrial: Promise<unknown> = Promise.resolve();

  get isOpen(): boolean {
    return this.briefHolds === 0 && this.trials === 0;
  }

  get isInTrial(): boolean {
    return this.trials > 0;
  }

  /** For a copy and its ack: a crash between the two would leave two of a message. */
  async briefly<T>(work: () => Promise<T>): Promise<T> {
    this.briefHolds++;
    await until(() => this.inFlight === 0, BRIEF_PATIENCE_MS);
    const result = work();
    await atMost(BRIEF_WORK_MS, result);
    this.briefHolds--;
    this.announce();
    return result;
  }

  briefHoldsEnded(): Promise<void> {
    return until(() => this.briefHolds === 0);
  }

  /** Runs `work` with no other event in flight, and with the acks of earlier ones at the broker. */
  async alone(work: () => Promise<unknown>): Promise<void> {
    this.trials++;
    const trial = this.lastTrial.then(async () => {
      const standingBy = Promise.all([...this.members].map((member) => member.standBy()));
      const deadline = performance.now() + ALONE_PATIENCE_MS;
      await atMost(ALONE_PATIENCE_MS, standingBy);
      await until(() => this.inFlight === 0 && this.briefHolds === 0, deadline - performance.now());
      await Promise.all([...this.members].map((member) => member.verdictsArrived()));
      await work();
    });
    this.lastTrial = trial.catch(() => undefined);
    try {
      await trial;
    } finally {
      this.trials--;
      this.announce();
    }
  }

  private announce(): void {
    if (this.isOpen) for (const member of this.members) member.proceed();
  }
}

/** One for the process, since a crash takes every queue and every broker with it. */
export const gate = new Gate();
