import type { MessageToCheck } from '../nest/queue-catalog.js';
import type { RmqOutbox } from '../nest/rmq-outbox.js';
import type { DeadLetters } from '../operate/dead-letters.js';

export interface WatchedQueue {
  readonly name: string;
  /** The queue that keeps its dead letters, if that is not `<name>.dead`. */
  readonly from?: string;
  readonly waitsMs?: readonly number[];
}

/** One broker as the console sees it. The optional parts are those that only an app can supply. */
export interface Backend {
  readonly name?: string;
  readonly deadLetters: DeadLetters;
  /** The only queues that the console touches. Asked anew for each request. */
  queues(): readonly WatchedQueue[];
  /** What the handler's schema finds wrong with a message, or undefined where no schema is known. */
  check?(queue: string, message: MessageToCheck): Promise<string[] | undefined>;
  readonly outbox?: Pick<RmqOutbox, 'stats' | 'parked' | 'retry' | 'discard'>;
  asyncApi?(): Promise<object>;
}
