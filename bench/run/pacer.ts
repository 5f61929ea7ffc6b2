import type { EntryResult, Sample } from '../report/results.js';
import type { Row } from '../rows/row.js';
import type { Measurement, Runner, Trial } from './runner.js';

const RUN_SECONDS = 0.5;
const WARM_UP_SECONDS = 0.6;
const FIRST_COUNT = 3_000;
/** A run that took less than this share of its time is made again with a longer backlog. */
const SHORTEST_SHARE = 0.6;
/** A short run is no guide to one more than this many times as long. */
const MAX_GROWTH = 30;
const LEAST_COUNT = 5;

/** Sizes each of an entry's runs by the speed of the one before. */
export class Pacer {
  private readonly samples: Sample[] = [];
  private readonly runSeconds: number;
  private readonly fixedCount: number | undefined;
  private prefetch: number | undefined;
  private count = 0;
  private perSecond = 0;

  constructor(
    readonly runner: Runner,
    private readonly row: Row,
    private readonly scale: number,
  ) {
    this.prefetch = runner.entry.prefetch;
    this.runSeconds = row.runSeconds ?? RUN_SECONDS;
    this.fixedCount = runner.entry.count ?? row.count;
  }

  get result(): EntryResult {
    return { id: this.runner.entry.id, prefetch: this.prefetch, samples: this.samples };
  }

  /** For a tuned peer this is also the search for its best prefetch. */
  async warmUp(): Promise<void> {
    const { prefetches, firstCount = FIRST_COUNT, warmUpSeconds = WARM_UP_SECONDS } = this.row;
    const candidates = (this.runner.entry.tuned && prefetches) || [this.prefetch];
    const prefetch = candidates[candidates.length >> 1];
    await this.run({ count: this.scaled(firstCount), prefetch });
    if (this.fixedCount) return;
    await this.run({ count: this.countFor(warmUpSeconds), prefetch });
    if (candidates.length === 1) return;
    const count = this.countFor(this.runSeconds / 2);
    const seconds = new Map<number | undefined, number>();
    // There and back, so that code which is still warming favours none.
    for (const prefetch of [...candidates, ...candidates.toReversed()]) {
      seconds.set(prefetch, (seconds.get(prefetch) ?? 0) + (await this.run({ count, prefetch })).seconds);
    }
    const least = Math.min(...seconds.values());
    this.prefetch = candidates.find((candidate) => seconds.get(candidate) === least);
    this.perSecond = (2 * count) / least;
  }

  async round(round: number, profile: string | undefined): Promise<void> {
    const { fixedCount, runSeconds, prefetch } = this;
    let measurement: Measurement;
    do {
      const count = fixedCount ? this.scaled(fixedCount) : this.countFor(runSeconds);
      measurement = await this.run({ count, prefetch, profile });
    } while (!fixedCount && this.scale >= 1 && measurement.seconds < SHORTEST_SHARE * runSeconds);
    this.samples.push({ round, seconds: measurement.seconds, ...measurement.figures });
  }

  private async run(trial: Trial): Promise<Measurement> {
    const measurement = await this.runner.measure(trial);
    this.count = trial.count;
    this.perSecond = trial.count / measurement.seconds;
    return measurement;
  }

  private countFor(seconds: number): number {
    return Math.min(this.scaled(this.perSecond * seconds), this.count * MAX_GROWTH);
  }

  private scaled(count: number): number {
    return Math.max(LEAST_COUNT, Math.ceil(count * this.scale));
  }
}
