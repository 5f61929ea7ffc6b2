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

/** The reason with `#` for each word that has a digit, since ids differ between repeats of one failure. */
export function patternOf(reason: string): string {
  return reason.slice(0, MAX_PATTERN_LENGTH).replace(/[\w-]+/g, (word) => (/\d/.test(word) ? '#' : word));
}

/** Counts dead letters by reason, in bounded memory. */
export class ReasonGroups {
  private readonly groups = new Map<string, DeadLetterGroup>();

  /** Returns the group that it joins, which later calls go on changing, and that group's lasting key. */
  add({ reason, deadAt }: Pick<DeadLetter, 'reason' | 'deadAt'>): { key: string; group: DeadLetterGroup } {
    const pattern = patternOf(reason);
    const key = this.groups.size < MAX_GROUPS || this.groups.has(pattern) ? pattern : OTHER_REASONS;
    const group = this.groups.get(key) ?? { reason, count: 0, oldest: deadAt, newest: deadAt };
    this.groups.set(key, group);
    group.count++;
    if (group.reason !== reason || key !== pattern || reason.length > MAX_PATTERN_LENGTH) group.reason = key;
    if (deadAt && (!group.oldest || deadAt < group.oldest)) group.oldest = deadAt;
    if (deadAt && (!group.newest || deadAt > group.newest)) group.newest = deadAt;
    return { key, group };
  }

  largestFirst(): DeadLetterGroup[] {
    return [...this.groups.values()].sort((a, b) => b.count - a.count);
  }
}
