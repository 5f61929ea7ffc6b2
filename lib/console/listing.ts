import type { Age, Cause, Filter, Listing } from './protocol.js';
import type { CauseName, Entry, Scan } from './scan.js';
import type { Search } from './search.js';

const HOUR_MS = 3_600_000;
const WEEK_MS = 168 * HOUR_MS;
export const AGES: Record<Age, (ageMs: number) => boolean> = {
  hour: (ageMs) => ageMs < HOUR_MS,
  day: (ageMs) => ageMs < 24 * HOUR_MS,
  week: (ageMs) => ageMs < WEEK_MS,
  older: (ageMs) => ageMs >= WEEK_MS,
};
const MAX_CAUSES = 100;
const TIMELINE_BARS = 48;
const MIN_PERIOD_MS = 60_000;

/** The rows that meet a filter, in the queue's order. A letter of unknown age meets no condition on age. */
export function rowsMatching(scan: Scan, { age, cause }: Filter, search: Search | undefined): number[] {
  const rows: number[] = [];
  scan.entries.forEach((entry, row) => {
    if (entry.isGone || (search && !search.matches[row]) || (cause && entry.cause.id !== cause)) return;
    if (!age || AGES[age](scan.startedAt - (entry.deadAt ?? NaN))) rows.push(row);
  });
  return rows;
}

/** Groups rows by cause. The `chosen` cause is among them however small it is. */
export function causesOf(
  scan: Scan,
  rows: readonly number[],
  chosen: string | undefined,
): Pick<Listing, 'causes' | 'moreCauses' | 'period'> {
  const groups = new Map<CauseName, Entry[]>();
  let earliest = Infinity;
  for (const row of rows) {
    const entry = scan.entries[row]!;
    const group = groups.get(entry.cause);
    if (group) group.push(entry);
    else groups.set(entry.cause, [entry]);
    earliest = Math.min(earliest, entry.deadAt ?? Infinity);
  }
  const period = [Math.min(earliest, scan.startedAt - MIN_PERIOD_MS), scan.startedAt] as const;
  const causes = [...groups]
    .sort(([, a], [, b]) => b.length - a.length)
    .filter(([{ id }], at) => at < MAX_CAUSES || id === chosen)
    .map(([name, entries]) => describe(name, entries, period));
  return { causes, moreCauses: groups.size - causes.length, period: earliest === Infinity ? undefined : period };
}

function describe(name: CauseName, entries: readonly Entry[], [from, to]: readonly [number, number]): Cause {
  const timeline = new Array<number>(TIMELINE_BARS).fill(0);
  let first: number | undefined;
  let last: number | undefined;
  for (const { deadAt } of entries) {
    if (deadAt === undefined) continue;
    first = Math.min(first ?? deadAt, deadAt);
    last = Math.max(last ?? deadAt, deadAt);
    timeline[Math.min(TIMELINE_BARS - 1, Math.floor((TIMELINE_BARS * (deadAt - from)) / (to - from)))]!++;
  }
  return { ...name, count: entries.length, first, last, timeline };
}
