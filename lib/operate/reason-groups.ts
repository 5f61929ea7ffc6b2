import type { DeadLetter } from './dead-letter.js';

export interface DeadLetterGroup {
  /** Where the members differ in ids or numbers, each of these is written `#`. */
  reason: string;
  count: number;
  /** When its members were dead-lettered. Undefined where none of them says. */
  oldest: Date | undefined;
  newest: Date | undefined;
}

const MAX_GROUPS = 1_000;
const MAX_PATTERN_LENGTH = 1_200;
const OTHER_REASONS = '(other reasons)';
const WORD = /[\w-]+|#/g;
/** What `#` stands for: a whole word that has a digit, or itself. */
const WILDCARD = String.raw`(?:#|(?<![\w-])(?=[\w-]*\d)[\w-]+(?![\w-]))`;

/** Returns a test for reasons that contain `part` in any case, where `#` works as in a group's reason. */
export function reasonMatcher(part: string): (reason: string) => boolean {
  const text = part.toLowerCase();
  const source = text.split('#').map(RegExp.escape).join(WILDCARD);
  const pattern = text.includes('#') && text.length <= MAX_PATTERN_LENGTH ? new RegExp(source) : undefined;
  return (reason) =>
    reason.toLowerCase().includes(text) || !!pattern?.test(reason.slice(0, MAX_PATTERN_LENGTH).toLowerCase());
}

/** Counts dead letters by reason, in bounded memory. */
export class ReasonGroups {
  private readonly groups = new Map<string, DeadLetterGroup>();

  /** Returns the group that it joins, which later calls go on changing, and that group's lasting key. */
  add({ reason, deadAt }: Pick<DeadLetter, 'reason' | 'deadAt'>): { key: string; group: DeadLetterGroup } {
    const start = reason.slice(0, MAX_PATTERN_LENGTH);
    const pattern = patternOf(start);
    const key = this.groups.size < MAX_GROUPS || this.groups.has(pattern) ? pattern : OTHER_REASONS;
    const group = this.groups.get(key) ?? { reason: start, count: 0, oldest: deadAt, newest: deadAt };
    this.groups.set(key, group);
    group.count++;
    if (key !== pattern) group.reason = key;
    else if (group.reason !== start) group.reason = maskDifferences(group.reason, start);
    if (deadAt && (!group.oldest || deadAt < group.oldest)) group.oldest = deadAt;
    if (deadAt && (!group.newest || deadAt > group.newest)) group.newest = deadAt;
    return { key, group };
  }

  largestFirst(): DeadLetterGroup[] {
    return [...this.groups.values()].sort((a, b) => b.count - a.count);
  }
}

/** Ids differ between repeats of one failure, so words with a digit do not tell groups apart. */
function patternOf(reason: string): string {
  return reason.replace(WORD, (word) => (/\d/.test(word) ? '#' : word));
}

/** The two have one pattern, and so the same number of words. */
function maskDifferences(shared: string, reason: string): string {
  const words = reason.match(WORD) ?? [];
  let at = 0;
  return shared.replace(WORD, (word) => (word === words[at++] ? word : '#'));
}
