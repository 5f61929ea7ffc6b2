import type { Diagnosis } from './classify.js';
import { WAIT_LADDER_MS } from './waits.js';

/** What happens to a message whose handler failed. */
export type Outcome =
  /** `basic.nack` with requeue. */
  | { readonly action: 'requeue' }
  /** A confirmed copy to a wait queue, or with no delay to the back of the queue; then ack. */
  | { readonly action: 'retry'; readonly delayMs: number }
  /** The message stays unacknowledged in this process and runs again. */
  | { readonly action: 'hold'; readonly delayMs: number }
  /** `basic.reject`: the broker dead-letters it. */
  | { readonly action: 'reject' }
  /** A confirmed, annotated copy to the dead-letter exchange; then ack. */
  | { readonly action: 'bury' }
  /** The error is the reply; then ack. */
  | { readonly action: 'reply' };

export interface Situation {
  /** The attempt that failed, from 1. */
  readonly attempt: number;
  readonly timedOut: boolean;
  readonly isRequest: boolean;
  /** Later messages with its key wait for it. */
  readonly isOrdered: boolean;
  /** The queue is known to have this library's arguments, so a reject cannot lose the message. */
  readonly mayReject: boolean;
  /** The next delivery could tell from `redelivered` alone that this attempt was made. */
  readonly mayRequeue: boolean;
}

export interface RetryPolicy {
  readonly maxRetries: number;
  readonly backoffMs: readonly number[];
  readonly annotate: boolean;
  readonly retriesRequests: boolean;
}

/** The wait after a time-out where the step is 0, and the wait of a duplicate whose twin is still running. */
export const SHORT_WAIT_MS = 1_000;

/** A message held in the process must be settled before the broker's consumer time-out of 30 minutes. */
export const MAX_HOLD_MS = 300_000;

export function decide(
  diagnosis: Diagnosis,
  situation: Situation,
  policy: RetryPolicy,
  ladder = WAIT_LADDER_MS,
): Outcome {
  if (diagnosis.permanent || !hasRetriesLeft(situation, policy)) {
    if (situation.isRequest) return { action: 'reply' };
    return { action: situation.mayReject && !policy.annotate ? 'reject' : 'bury' };
  }
  const step = stepAfter(situation.attempt, policy);
  const asked = diagnosis.retryAfterMs;
  let delayMs = typeof asked === 'number' && asked >= 0 ? roundUp(asked, ladder) : step;
  if (delayMs === 0 && situation.timedOut) delayMs = SHORT_WAIT_MS;

  if (situation.isOrdered) return { action: 'hold', delayMs: Math.min(delayMs, MAX_HOLD_MS) };
  if (delayMs === 0 && step === 0 && situation.mayRequeue) return { action: 'requeue' };
  return { action: 'retry', delayMs };
}

/** Whether `decide` can answer this attempt with a requeue, so that a redelivery counts as the next attempt. */
export function couldRequeue(
  situation: Pick<Situation, 'attempt' | 'isRequest' | 'isOrdered'>,
  policy: RetryPolicy,
): boolean {
  return !situation.isOrdered && hasRetriesLeft(situation, policy) && stepAfter(situation.attempt, policy) === 0;
}

export function stepAfter(attempt: number, { backoffMs }: Pick<RetryPolicy, 'backoffMs'>): number {
  return backoffMs[Math.min(attempt, backoffMs.length) - 1] ?? 0;
}

function hasRetriesLeft(
  { attempt, isRequest }: Pick<Situation, 'attempt' | 'isRequest'>,
  policy: RetryPolicy,
): boolean {
  return attempt <= policy.maxRetries && (!isRequest || policy.retriesRequests);
}

function roundUp(ms: number, ladder: readonly number[]): number {
  return ms === 0 ? 0 : (ladder.find((step) => step >= ms) ?? ladder.at(-1) ?? SHORT_WAIT_MS);
}
