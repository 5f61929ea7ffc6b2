import { binomialDistribution, median } from 'simple-statistics';
import type { Metric } from '../task.js';
import type { EntryResult } from './results.js';

const CONFIDENCE = 0.9;

export interface Estimate {
  readonly median: number;
  /** Holds the true median at `CONFIDENCE`, whatever the distribution. Fewer than five values give none. */
  readonly interval?: readonly [low: number, high: number];
}

export function estimate(values: readonly number[]): Estimate {
  const sorted = values.toSorted((a, b) => a - b);
  // The median is below the (k + 1)th value only if at most k values fell below it.
  const chances = binomialDistribution(values.length, 0.5) as unknown as number[];
  let [outside, tail] = [0, chances[0] ?? 1];
  while (2 * tail <= 1 - CONFIDENCE) tail += chances[++outside] ?? 1;
  const [low, high] = [sorted[outside - 1], sorted[sorted.length - outside]];
  return { median: median(sorted), interval: low === undefined || high === undefined ? undefined : [low, high] };
}

export const valuesOf = ({ samples }: EntryResult, metric: Metric): number[] =>
  samples.map((sample) => sample[metric] ?? NaN);

export const medianOf = (entry: EntryResult, metric: Metric): number => median(valuesOf(entry, metric));

/** Compares two entries within each round that both ran, so that a slow spell of the machine falls on both. */
export function compare(
  entry: EntryResult,
  other: EntryResult,
  metric: Metric,
  relate = (own: number, others: number): number => own / others,
): Estimate {
  return estimate(
    entry.samples.flatMap((own) =>
      other.samples
        .filter(({ round }) => round === own.round)
        .map((others) => relate(own[metric] ?? NaN, others[metric] ?? NaN)),
    ),
  );
}
