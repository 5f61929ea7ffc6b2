import type { Job } from '../admission/job.js';
import type { Attempt, Item } from '../attempt/attempt.js';

/** An attempt that has started. Only the runner writes its fields. */
export class Execution {
  startedAt = 0;
  /** Its place among the runner's unfinished ones, or -1. */
  index = -1;
  /** False once it has ended or lost its channel. */
  hasSlot = true;
  readonly isEvent: boolean;
  readonly wasInterrupted: boolean;
  readonly wasOnTrial: boolean;

  /** `jobs` and `items` have one member each, or those of a batch in the same order. */
  constructor(
    readonly attempt: Attempt,
    readonly jobs: readonly Job[],
    readonly items: readonly Item[],
    /** What its bodies take beyond their size on the wire. */
    readonly inflatedBytes: number,
  ) {
    this.isEvent = attempt.reply === undefined;
    this.wasOnTrial = jobs[0]?.isOnTrial ?? false;
    this.wasInterrupted = attempt.item.delivery.wasInterrupted;
  }
}
