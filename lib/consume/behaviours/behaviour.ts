import type { DedupeStore } from '../../dedupe/dedupe-store.js';
import type { HandlerSettings } from '../../options/handler-options.js';
import type { Reporter } from '../../telemetry/reporter.js';
import type { Attempt, Result } from '../attempt/attempt.js';

/** Never rejects: a failure is a result. */
export type Handle = (attempt: Attempt) => Promise<Result>;

export interface BehaviourContext {
  readonly queue: string;
  readonly reporter: Reporter;
  readonly dedupeStore?: DedupeStore;
  /** The queue has been paused or stopped, so a handler that has yet to be called must not be. */
  isHalted(): boolean;
}

/** Wraps the calls of one handler. It returns `next` itself where it is off. */
export type Behaviour = (next: Handle, settings: HandlerSettings, context: BehaviourContext) => Handle;
