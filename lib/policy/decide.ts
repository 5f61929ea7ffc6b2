import type { Diagnosis } from './classify.js';

/** Why a message is not done: its handler failed, or it has to wait, which spends no attempt. */
export type Setback =
  | (Diagnosis & { readonly kind: 'failure'; readonly timedOut: boolean })
  /** The handler threw a `DeferError`. `deferredForMs` is the time since it first did. */
  | { readonly kind: 'deferral'; readonly ms: number; readonly deferredForMs: number }
  /** The library itself puts it off. */
  | { readonly kind: 'wait'; readonly ms: number };

/** How a message gets to run again. */
export interface Again {
  readonly delayMs: number;
  readonly spendsAttempt: boolean;
  /** The delay is a step of `backoffMs`, and has a wait queue. Any other is made up of `WAIT_LADDER_MS`. */
  readonly isStep: boolean;
}

export type Outcome =
  /** `basic.nack` with requeue. */
  | ({ readonly action: 'requeue' } & Again)
  /** A confirmed copy to a wait queue, or with no delay to the back of the queue; then ack. */
  | ({ readonly action: 'copy' } & Again)
  /** The message stays unacknowledged in this process and runs again. */
  | ({ readonly action: 'hold' } & Again)
  /** `basic.reject`: the broker dead-letters it. */
  | { readonly action: 'reject' }
  /** A confirmed, annotated copy to the dead-letter exchange; then ack. */
  | { readonly action: 'annotate' }
  /** The error is the reply; then ack. */
  | { readonly action: 'reply' }
  /** Ack, where the queue has no dead letters. */
  | { readonly action: 'drop' };

export interface Situation {
  /** The attempt that ran, from 1. */
  readonly attempt: number;
  /** A caller waits, and can be told. */
  readonly isRequest: boolean;
  /** Later messages with its key wait for it. */
  readonly isOrdered: boolean;
  readonly isBraked: boolean;
  readonly hasDeadLetters: boolean;
  /** The queue is known to have this library's arguments, so a reject cannot lose the message. */
  readonly mayReject: boolean;
  /** The next delivery could tell from `redelivered` alone that this attempt was made. */
  readonly mayRequeue: boolean;
  /** A true copy can be sent, as far as is known. */
  readonly mayCopy: boolean;
}

export interface RetryPolicy {
  readonly maxRetries: number;
  readonly backoffMs: readonly number[];
  readonly annotate: boolean;
  readonly retriesRequests: boolean;
  readonly maxDeferMs: number;
}

/** The wait after a time-out where the step is 0, and the wait of a duplicate while the first message still runs. */
export const SHORT_WAIT_MS = 1_000;

/** A message held in the process must be settled before the broker's consumer time-out of 30 minutes. */
export const MAX_HOLD_MS = 300_000;

const MIN_DEFER_MS = 100;
const MAX_WAIT_MS = 365 * 86_400_000;

/** Picks the outcome. A caller that cannot carry it out asks again, with the matching `may...` flag off. */
export function decide(setback: Setback, situation: Situation, policy: RetryPolicy): Outcome {
  if (setback.kind === 'wait') return waitFor(setback.ms, situation);
  if (situation.isRequest && !policy.retriesRequests) return giveUp(situation, policy);
  if (setback.kind === 'deferral') {
    const leftMs = policy.maxDeferMs - setback.deferredForMs;
    if (leftMs <= 0) return giveUp(situation, policy);
    return waitFor(Math.max(MIN_DEFER_MS, Math.min(setback.ms, leftMs)), situation);
  }
  if (setback.permanent) return giveUp(situation, policy);
  if (situation.isBraked && !situation.isRequest) return waitFor(0, situation);
  if (!hasRetriesLeft(situation, policy)) return giveUp(situation, policy);

  const step = stepAfter(situation.attempt, policy);
  const asked = setback.retryAfterMs;
  const isAsked = typeof asked === 'number' && asked >= 0;
  const delayMs = (isAsked ? Math.min(Math.ceil(asked), MAX_WAIT_MS) : step) || (setback.timedOut ? SHORT_WAIT_MS : 0);
  const again = { delayMs, spendsAttempt: true, isStep: !isAsked };
  if (delayMs === 0 && step === 0 && situation.mayRequeue && !situation.isOrdered) {
    return { action: 'requeue', ...again };
  }
  return copyOrHold(again, situation);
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

export function hasRetriesLeft(
  { attempt, isRequest }: Pick<Situation, 'attempt' | 'isRequest'>,
  policy: RetryPolicy,
): boolean {
  return attempt <= policy.maxRetries && (!isRequest || policy.retriesRequests);
}

function waitFor(ms: number, situation: Situation): Outcome {
  const outcome = copyOrHold({ delayMs: ms, spendsAttempt: false, isStep: false }, situation);
  // Held with no delay, and spending no attempt, it would run again without pause and without end.
  return outcome.action === 'hold' && ms === 0 ? { ...outcome, delayMs: SHORT_WAIT_MS } : outcome;
}

function copyOrHold(again: Again, { isOrdered, mayCopy }: Situation): Outcome & Again {
  if (mayCopy && !isOrdered) return { action: 'copy', ...again };
  const mostMs = isOrdered || again.isStep ? MAX_HOLD_MS : Infinity;
  return { action: 'hold', ...again, delayMs: Math.min(again.delayMs, mostMs) };
}

function giveUp({ isRequest, hasDeadLetters, mayReject, mayCopy }: Situation, { annotate }: RetryPolicy): Outcome {
  if (isRequest) return { action: 'reply' };
  if (!hasDeadLetters) return { action: 'drop' };
  return { action: mayReject && !(annotate && mayCopy) ? 'reject' : 'annotate' };
}
