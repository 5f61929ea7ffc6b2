import { causesOf } from '../../common/causes.js';
import { DeferError, PermanentError, TransientError } from '../../common/errors.js';
import { DONE } from '../attempt/attempt.js';
import type { Attempt, Ending, Item } from '../attempt/attempt.js';

const DEFAULT_DEFER_MS = 10_000;

/** Calls the handler itself. */
export function invoke(attempt: Attempt): Promise<Ending> {
  const { handler } = attempt;
  try {
    const call = handler.settings.batch ? invokeBatch(attempt) : handler.invoke(attempt.item.payload, attempt);
    return call.then(toDone, endingOf);
  } catch (error) {
    return Promise.resolve(endingOf(error));
  }
}

/** Of the library's errors in a chain of causes, the outermost counts. */
export function endingOf(error: unknown): Ending {
  const declared = causesOf(error).find(
    (cause) => cause instanceof DeferError || cause instanceof TransientError || cause instanceof PermanentError,
  );
  if (!(declared instanceof DeferError)) return { kind: 'failed', error };
  const { retryAfterMs } = declared;
  const isGiven = typeof retryAfterMs === 'number' && retryAfterMs >= 0;
  return { kind: 'defer', ms: isGiven ? Math.ceil(retryAfterMs) : DEFAULT_DEFER_MS, error };
}

function invokeBatch(attempt: Attempt): Promise<unknown> {
  const { handler, items } = attempt;
  const memberOf = ({ checked, payload }: Item): unknown => (checked ? checked.value : handler.checkMember(payload));
  if (items.every(({ checked }) => checked)) return handler.invoke(items.map(memberOf), attempt);
  const members = items.map((item) => Promise.try(memberOf, item));
  return Promise.all(members).then((values) => handler.invoke(values, attempt));
}

function toDone(): Ending {
  return DONE;
}
