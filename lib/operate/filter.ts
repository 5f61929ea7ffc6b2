import { matchesTopic } from '../topology/matching.js';
import type { DeadLetter } from './dead-letter.js';
import type { DeadLetterFilter } from './options.js';
import { payloadOf } from './payload.js';
import { patternOf } from './reason-groups.js';

/**
 * Call the result once for each dead letter, since a match uses up one of `fingerprints`. Ages count from this call, and
 * a dead letter of unknown age meets no condition on age.
 */
export function matcherFor(filter: DeadLetterFilter): (letter: DeadLetter) => boolean {
  const { routingKey, olderThanMs, newerThanMs } = filter;
  const ids = filter.id === undefined ? undefined : new Set<string | undefined>([filter.id].flat());
  const reason = filter.reason?.toLowerCase();
  const text = filter.text?.toLowerCase();
  const useUp = filter.fingerprints && tallyOf(filter.fingerprints);
  const now = Date.now();
  const ageOf = ({ deadAt }: DeadLetter): number => Math.max(0, now - (deadAt?.getTime() ?? NaN));
  return (letter) =>
    (!ids || ids.has(letter.id)) &&
    (olderThanMs === undefined || ageOf(letter) >= olderThanMs) &&
    (newerThanMs === undefined || ageOf(letter) < newerThanMs) &&
    (routingKey === undefined || matchesTopic(routingKey, letter.routingKey)) &&
    (reason === undefined || hasReason(letter.reason.toLowerCase(), reason)) &&
    (text === undefined || hasText(letter, text)) &&
    (!useUp || useUp(letter.fingerprint));
}

function hasReason(reason: string, part: string): boolean {
  return reason.includes(part) || (part.includes('#') && patternOf(reason).includes(part));
}

function hasText(letter: DeadLetter, part: string): boolean {
  const { bytes, text = bytes.toString() } = payloadOf(letter);
  if (text.toLowerCase().includes(part)) return true;
  // Python and PHP write JSON with escapes for all but ASCII, and PHP for a slash too.
  const unescaped = text.replace(/\\(u[\da-f]{4}|["\\/])/gi, (escape) =>
    escape.length === 2 ? escape.slice(1) : String.fromCharCode(parseInt(escape.slice(2), 16)),
  );
  return unescaped.length < text.length && unescaped.toLowerCase().includes(part);
}

/** Returns a function that is true as often for an item as the list has it. */
function tallyOf(items: readonly string[]): (item: string) => boolean {
  const left = new Map<string, number>();
  for (const item of items) left.set(item, (left.get(item) ?? 0) + 1);
  return (item) => {
    const count = left.get(item) ?? 0;
    if (count > 0) left.set(item, count - 1);
    return count > 0;
  };
}
