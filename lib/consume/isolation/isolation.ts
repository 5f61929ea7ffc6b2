import type { Job, Slot } from '../admission/job.js';
import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';

/** Finds a message that kills the process. One serves a queue for as long as its channel lasts. */
export interface Isolation {
  /** The channel that it consumes from, if it has one. */
  readonly source?: Source;
  /** It is moving no message, so a close makes no duplicate. */
  readonly isSettled: boolean;
  /** Takes each job of the main queue and of `source`, in order of arrival, and leads it on. */
  admit(job: Job): void;
  /** Whether it takes suspects from the broker. */
  setTaking(isTaking: boolean): Promise<void>;
  /** `held` is what goes back with the queue's channel, or undefined where that has been lost already. */
  close(held: readonly Delivery[] | undefined): Promise<void>;
}

/** What isolation needs of a queue's pipeline. */
export interface IsolationHost {
  /** Reads the job if its queue has to, and passes it to admission. */
  accept(job: Job): void;
  /** Passes on a job that has been through its guard. */
  proceed(job: Job): void;
  reserve(): Promise<Slot>;
  /** Resolves to false where the message is still held. */
  moveToSuspects(delivery: Delivery): Promise<boolean>;
  convict(job: Job, reason: string): Promise<void>;
  /** The job has left the process without a run. */
  leave(job: Job): void;
  onChange(): void;
}
