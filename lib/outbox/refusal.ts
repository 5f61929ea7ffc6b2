import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import type { DueRow, Failure } from './outbox-store.js';

/** A missing queue or exchange gets a few seconds, since a consumer may be declaring it just now. */
const MAX_REFUSALS = 4;
const FIRST_WAIT_MS = 500;
const MAX_WAIT_MS = 30_000;

/** What becomes of a row whose send has failed while the broker was there. */
export function failureOf(row: DueRow, error: unknown, now: number): Failure {
  const refusals = row.refusals + (isPassing(error) ? 0 : 1);
  const waitMs = Math.min(FIRST_WAIT_MS * 2 ** (isPassing(error) ? row.attempts : row.refusals), MAX_WAIT_MS);
  const isHopeless = error instanceof PublishError && (error.code === 'invalid' || error.code === 'too-large');
  const isParked = isHopeless || refusals >= MAX_REFUSALS;
  return { row, reason: reasonOf(error), refusals, retryAt: isParked ? undefined : now + waitMs };
}

/** Trouble that ends by itself, such as a queue that is full or has lost its quorum. It never parks a row. */
function isPassing(error: unknown): boolean {
  if (!(error instanceof PublishError)) return false;
  // A queue's nack may have reached other queues; a refusal that closes the channel has reached none.
  if (error.code === 'refused') return error.mayHaveArrived;
  return ['timeout', 'overloaded', 'disconnected', 'closed'].includes(error.code);
}
