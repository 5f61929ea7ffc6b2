import type { FailureEvent, MessageEvent } from '../telemetry/events.js';

/** The `RmqServer` events that end a run. */
export const RESULTS = ['handled', 'retry', 'deferred', 'deadLetter', 'dropped', 'requestFailed', 'duplicate'] as const;

export interface Attempt extends MessageEvent, Partial<Pick<FailureEvent, 'reason' | 'error'>> {
  /** The name of the `RmqServer` event that it ended in. */
  readonly result: (typeof RESULTS)[number];
  /** The wait before the next attempt, for a retry or a deferral. */
  readonly delayMs?: number;
}

/** How a message left a queue. */
export interface Fate {
  /** `'dropped'` is a broadcast that has failed for good. */
  readonly outcome: 'acked' | 'dead-lettered' | 'dropped';
  readonly messageId: string;
  readonly queue: string;
  /** Why it was dead-lettered, or why a request was answered with an error. */
  readonly reason: string | undefined;
  /** What the last attempt threw. */
  readonly error: unknown;
  /** Every run that came to an end, in order. */
  readonly attempts: readonly Attempt[];
}

/** The way of one message id through one queue, its copies included. */
export class TrackedMessage {
  readonly attempts: Attempt[] = [];
  /** Deliveries that the app holds. */
  held = 0;
  /** Deliveries that the broker owes the app. */
  due = 0;
  /** Copies that wait for the kit's clock. */
  waiting = 0;
  /** Held deliveries whose copy the broker has confirmed. Their ack does not end the message. */
  copied = 0;
  outcome: Fate['outcome'] | undefined;

  constructor(
    readonly messageId: string,
    readonly queue: string,
    /** `queue` is a delay queue. */
    readonly isDelayed: boolean,
  ) {}

  get fate(): Fate | undefined {
    const { outcome, messageId, queue, attempts } = this;
    if (!outcome || this.held + this.due + this.waiting > 0) return undefined;
    const { reason, error, result } = attempts.at(-1) ?? {};
    return {
      outcome: result === 'dropped' ? result : outcome,
      messageId,
      queue,
      reason,
      error,
      attempts: [...attempts],
    };
  }

  describe(): string {
    const place = this.held
      ? 'is held by the app, unacknowledged'
      : this.waiting
        ? `waits for ${this.isDelayed ? 'its delay' : 'a retry'}; move the clock with advance()`
        : this.due
          ? 'has yet to be delivered again'
          : `is ${this.outcome}`;
    const last = this.attempts.at(-1);
    const failure = last?.reason ? ` (attempt ${last.attempt} failed: ${last.reason})` : '';
    return `message ${this.messageId} of ${this.queue} ${place}${failure}`;
  }
}
