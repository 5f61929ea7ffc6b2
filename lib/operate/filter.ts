import { matchesTopic } from '../topology/matching.js';
import type { DeadLetter } from './dead-letter.js';
import type { DeadLetterFilter } from './options.js';
import { payloadContains } from './payload.js';
import { reasonMatcher } from './reason-groups.js';

/**
 * Call the result once for each dead letter, since a match uses up one of `fingerprints`. Ages count from this call, and
 * a dead letter of unknown age meets no condition on age.
 */
export function matcherFor(filter: DeadLetterFilter): (letter: DeadLetter) => boolean {
  const { routingKey, olderThanMs, newerThanMs } = filter;
  const ids = filter.id === undefined ? undefined : new Set<string | undefined>([filter.id].flat());
  const hasReason = filter.reason === undefined ? undefined : reasonMatcher(filter.reason);
  const text = filter.text?.toLowerCase();
  const takeFingerprint = filter.fingerprints && oncePerEntry(filter.fingerprints);
  const now = Date.now();
  const ageOf = ({ deadAt }: DeadLetter): number => Math.max(0, now - (deadAt?.getTime() ?? NaN));
  return (letter) =>
    (!ids || ids.has(letter.id)) &&
    (olderThanMs === undefined || ageOf(letter) >= olderThanMs) &&
    (newerThanMs === undefined || ageOf(letter) < newerThanMs) &&
    (routingKey === undefined || matchesTopic(routingKey, letter.routingKey)) &&
    (!hasReason || hasReason(letter.reason)) &&
    (text === undefined || payloadContains(letter, text)) &&
    (!takeFingerprint || takeFingerprint(letter.fingerprint));
}

/** Returns a function that is true as often for an item as the list has it. */
function oncePerEntry(items: readonly string[]): (item: string) => boolean {
  const left = new Map<string, number>();
  for (const item of items) left.set(item, (left.get(item) ?? 0) + 1);
  return (item) => {
    const count = left.get(item) ?? 0;
    if (count > 0) left.set(item, count - 1);
    return count > 0;
  };
}
