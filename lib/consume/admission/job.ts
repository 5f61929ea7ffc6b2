import type { Handler } from '../attempt/attempt.js';
import type { Reading } from '../read/body-reader.js';
import type { Delivery } from '../source/delivery.js';

/** What a queue with order, batches or a rate limit has to know of a message before it can start. */
export interface Route {
  readonly handler: Handler;
  readonly isRequest: boolean;
  readonly orderKey: string | undefined;
  readonly rateKey: string;
  /** The size of the inflated body. */
  readonly bytes: number;
  /** Undefined where it would take much more memory than the message does. It is then read again at the start. */
  readonly reading: Reading<Handler> | undefined;
}

/** A place among the handlers that run at once, held for a job. It ends with one call of `use` or `release`. */
export interface Slot {
  /** False while the queue is halted, or the process stands still for another job. */
  startsNow(job: Job): boolean;
  /** Starts the job, ahead of those that wait. Ask `startsNow` first. */
  use(job: Job): void;
  release(): void;
}

/** A delivery on its way to a handler. */
export class Job {
  /** Undefined on a queue that reads a body only when its handler starts. */
  route: Route | undefined = undefined;
  /** Its validated payload, in a batch. */
  checked: { readonly value: unknown } | undefined = undefined;
  /** The batch that it leads, itself first. */
  batch: readonly Job[] | undefined = undefined;
  /** It joins no batch. */
  runsSingly = false;
  /** It starts although the process stands still, since that is for its sake. */
  isOnTrial = false;
  /** Its last turn got as far as an outcome of its own, rather than being put off or handed back. */
  hasRun = false;
  /** Isolation's say in each run of a message that may have killed a process. It leads to the start itself. */
  guard: ((job: Job) => void) | undefined = undefined;

  private onEnd: (() => void)[] | undefined = undefined;

  constructor(readonly delivery: Delivery) {}

  /** Returns the jobs of its batch, or just this one, each now by itself. */
  takeApart(): readonly Job[] {
    const { batch } = this;
    this.batch = undefined;
    return batch ?? [this];
  }

  /** Resolves when it has left the process, or has run and waits there for another run. */
  ended(): Promise<void> {
    return new Promise((resolve) => (this.onEnd ??= []).push(resolve));
  }

  end(): void {
    const waiting = this.onEnd;
    this.onEnd = undefined;
    if (waiting) for (const resolve of waiting) resolve();
  }
}

/** One of the steps that decide when a job may start. Each passes its jobs on to the next. */
export interface Admission {
  add(job: Job): void;
  /** Removes and returns the jobs that wait here. */
  takeWaiting(): Job[];
}
