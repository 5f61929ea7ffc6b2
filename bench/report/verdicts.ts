import { isPeer } from '../rows/row.js';
import type { Row, Target } from '../rows/row.js';
import type { Metric } from '../task.js';
import type { EntryResult, RowResult } from './results.js';
import { compare, estimate, medianOf, valuesOf } from './statistics.js';
import type { Estimate } from './statistics.js';

const entryOf = (result: RowResult, id: string): EntryResult | undefined =>
  result.entries.find((entry) => entry.id === id);

/** Undefined unless all of them were run. */
function bestOf(result: RowResult, ids: readonly string[], metric: Metric): EntryResult | undefined {
  const entries = result.entries.filter(({ id }) => ids.includes(id));
  if (entries.length < ids.length) return undefined;
  return entries.toSorted((a, b) => medianOf(a, metric) - medianOf(b, metric)).at(metric === 'rate' ? -1 : 0);
}

/** Undefined unless every entry that the target names was run. */
export function measure({ metric, entry: id, against, test }: Target, result: RowResult): Estimate | undefined {
  const entry = entryOf(result, id);
  if (entry && against.length === 0) return estimate(valuesOf(entry, metric));
  const best = bestOf(result, against, metric);
  return entry && best && compare(entry, best, metric, test === 'within' ? (own, others) => own - others : undefined);
}

/** The median decides. The verdict says so where the interval reaches the other side of the bound. */
export function verdictOf({ test }: Target, { median, interval }: Estimate, bound: number): string {
  const meets = (value: number): boolean => (test === 'at least' ? value >= bound : value <= bound);
  const isClose = interval && meets(interval[0]) !== meets(interval[1]);
  return (meets(median) ? 'met' : '**missed**') + (isClose ? ', within noise' : '');
}

/** Our rate over that of the row's fastest peer, if it compares rates with any. */
export function againstBestPeer(row: Row, result: RowResult): { peer: string; ratio: Estimate } | undefined {
  const peers = row.entries.filter(isPeer).map(({ id }) => id);
  const [own, best] = [entryOf(result, 'ours'), bestOf(result, peers, 'rate')];
  return own && best && !row.metrics ? { peer: best.id, ratio: compare(own, best, 'rate') } : undefined;
}
