// What a row is, and the words in which the other files here write theirs.
import type { Feature, Library, Metric, Setup } from '../task.js';

export interface Entry extends Setup {
  readonly id: string;
  /** Takes part in only three of the row's rounds. */
  readonly brief?: boolean;
  /** Overrides the row's. */
  readonly count?: number;
}

export interface Target {
  readonly claim: string;
  readonly metric: Metric;
  readonly entry: string;
  /** The best of these entries. With none, the bounds are on the figure itself. */
  readonly against: readonly string[];
  /** `at least` and `at most` bound the ratio; `within` bounds the difference. */
  readonly test: 'at least' | 'at most' | 'within';
  readonly floor: number;
  readonly aim?: number;
}

export interface Row {
  readonly id: string;
  readonly title: string;
  readonly kind: 'consume' | 'latency' | 'publish' | 'rpc' | 'loop' | 'relay' | 'dead-letters';
  /** Entries that a target compares stand close together, so that they run close together. */
  readonly entries: readonly Entry[];
  readonly targets: readonly Target[];
  readonly rounds: number;
  /** What a reader must know to read the figures. It holds no result. */
  readonly note?: string;
  /** Default: rate and CPU. */
  readonly metrics?: readonly Metric[];
  readonly queueCount?: number;
  readonly bodyBytes?: number;
  readonly inFlight?: number;
  readonly gapMs?: number;
  /** Each tuned peer gets the fastest of these. */
  readonly prefetches?: readonly number[];
  /** The messages of the first warm-up. */
  readonly firstCount?: number;
  readonly warmUpSeconds?: number;
  readonly runSeconds?: number;
  /** The messages of each run, in place of `runSeconds`. */
  readonly count?: number;
  /** One run in a new process, with no warm-up. */
  readonly isCold?: boolean;
}

export const ours: Entry = { id: 'ours', library: 'ours' };
export const firstRelease: Entry = { id: 'first-release', library: 'ours', isFirstRelease: true };
export const variant = (name: string, setup: Partial<Entry>): Entry => ({ ...ours, id: `ours-${name}`, ...setup });
export const feature = (name: Feature, setup?: Partial<Entry>): Entry => variant(name, { feature: name, ...setup });
export const plain = (library: Library): Entry => ({ id: library, library });
export const tuned = (library: Library): Entry => ({ id: `${library}-tuned`, library, tuned: true });
export const all = (setup: Partial<Entry>, ...entries: Entry[]): Entry[] =>
  entries.map((entry) => ({ ...entry, ...setup }));
export const briefly = (...entries: Entry[]): Entry[] => all({ brief: true }, ...entries);
export const once = (count: number): Pick<Row, 'count' | 'rounds' | 'isCold'> => ({ count, rounds: 1, isCold: true });

export const isPeer = ({ library }: Setup): boolean => !library.startsWith('ours');

export function faster(claim: string, against: readonly string[], floor: number, aim?: number): Target {
  return { claim, metric: 'rate', entry: 'ours', against, test: 'at least', floor, aim };
}

export function atMost(claim: string, metric: Metric, against: readonly string[], floor: number, aim?: number): Target {
  return { claim, metric, entry: 'ours', against, test: 'at most', floor, aim };
}

export const of = (entry: string, target: Target): Target => ({ ...target, entry });

/** What "as fast as" and "the same" allow. */
export const [LEVEL_RATE, LEVEL_COST] = [0.95, 1.05];
