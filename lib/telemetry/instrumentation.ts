import type { Message, Outgoing } from '../wire/message.js';
import type { MessageEvent } from './events.js';

/** One message in one run of a handler. */
export interface Processed extends MessageEvent {
  readonly message: Message;
  /** As first published. */
  readonly exchange: string;
}

export interface Gauge {
  readonly name: string;
  readonly description: string;
  readonly unit: string;
}

/** Ends a span, as failed if `failure` is given. Only the first call counts. */
export type EndSpan = (failure?: { readonly error: unknown }) => void;

/** Spans and metrics. `process` and `send` call `work` at once, in the context of a new span. */
export interface Instrumentation {
  /** `messages` has several members for a batch. It creates no promise, since an SDK runs an async hook for each. */
  process<T>(messages: readonly Processed[], work: (end: EndSpan) => T): T;
  /** May replace `message.headers` first. `work` calls `onSent` if the message leaves the process. */
  send<T>(message: Outgoing, work: (onSent: () => void) => Promise<T>): Promise<T>;
  /** Puts the active trace context in the headers of a message that is sent later, unless they have one. */
  inject(message: Outgoing): void;
  /** `read` is asked at each collection, until the returned function is called. */
  gauge(gauge: Gauge, read: () => number | undefined | Promise<number | undefined>): () => void;
}
