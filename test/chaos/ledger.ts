// The audit. It knows the seed and what was recorded, and nothing of the library.
import { isDeepStrictEqual } from 'node:util';
import { median } from 'simple-statistics';
import type { MemoryEntry, RunEntry } from './journal.js';
import { CLASSIC_QUEUE, ONCE_QUEUE, RUNS_OWED, scriptOf } from './plan.js';
import type { Numbered } from './plan.js';

export type Receipt = 'confirmed' | 'may have arrived' | 'not delivered';

export interface Sighting {
  /** For a dead letter, the queue that it died in. */
  readonly queue: string;
  readonly body: unknown;
}

export interface Evidence {
  readonly seed: number;
  /** By the message's number. */
  readonly receipts: readonly Receipt[];
  readonly runs: readonly RunEntry[];
  readonly deadLetters: readonly Sighting[];
  /** The number in each committed row. */
  readonly effects: readonly number[];
}

/** Each list describes the messages that broke one promise. */
export interface Findings {
  readonly lost: string[];
  readonly unexpected: string[];
  readonly wronglyDeadLettered: string[];
  readonly effectsNotOnce: string[];
  readonly outOfOrder: string[];
}

export interface Audit {
  readonly findings: Findings;
  /** Successful runs and dead letters beyond a message's first. At-least-once delivery allows them. */
  readonly duplicates: number;
}

type Account = Record<'succeeded' | 'failed' | 'killed' | 'dead' | 'effects', number>;

export function audit({ seed, receipts, runs, deadLetters, effects }: Evidence): Audit {
  const findings: Findings = {
    lost: [],
    unexpected: [],
    wronglyDeadLettered: [],
    effectsNotOnce: [],
    outOfOrder: overtakers(runs, receipts),
  };
  const accounts = receipts.map((): Account => ({ succeeded: 0, failed: 0, killed: 0, dead: 0, effects: 0 }));
  const enter = (column: keyof Account, { queue, body }: Sighting): void => {
    const number = (body as Partial<Numbered> | null)?.number ?? -1;
    const script = scriptOf(seed, number);
    const account = accounts[number];
    if (account && queue === script.queue && isDeepStrictEqual(body, script.body)) account[column]++;
    else findings.unexpected.push(`${JSON.stringify(body)} was never sent to ${queue}`);
  };
  for (const run of runs) enter(run.kind, run);
  for (const letter of deadLetters) enter('dead', letter);
  for (const number of effects) enter('effects', { queue: ONCE_QUEUE, body: scriptOf(seed, number).body });

  let duplicates = 0;
  for (const [number, account] of accounts.entries()) {
    const receipt = receipts[number];
    const hasAppeared = Object.values(account).some(Boolean);
    if (!hasAppeared && receipt !== 'confirmed') continue;
    const { queue, fate } = scriptOf(seed, number);
    const note = (list: string[]): void =>
      void list.push(`${number} (${queue}, ${fate}, ${receipt}): ${JSON.stringify(account)}`);

    // One that may have arrived is owed the same as any other once it has been seen. A classic queue, though, delivers
    // before it has written to disk, and its node can be killed in between.
    const isOwed = receipt === 'confirmed' || queue !== CLASSIC_QUEUE;
    if (receipt === 'not delivered') note(findings.unexpected);
    else if (isOwed && !account.succeeded && !account.dead) note(findings.lost);
    const runsOwed = { succeeds: Infinity, 'always fails': RUNS_OWED, 'fails permanently': 1, kills: 1 }[fate];
    if (account.dead && account.failed + account.killed < runsOwed) note(findings.wronglyDeadLettered);
    if (queue === ONCE_QUEUE && account.effects !== Math.min(account.succeeded, 1)) note(findings.effectsNotOnce);
    duplicates += Math.max(0, account.succeeded + account.dead - 1);
  }
  return { findings, duplicates };
}

/** Confirmed messages that first succeeded before an earlier one with their key had. */
function overtakers(runs: readonly RunEntry[], receipts: readonly Receipt[]): string[] {
  const seen = new Set<number>();
  const latest = new Map<number, number>();
  return runs
    .filter(({ kind }) => kind === 'succeeded')
    .sort((a, b) => a.at - b.at)
    .flatMap(({ body }) => {
      const { number, key } = body as Numbered;
      if (key === undefined || receipts[number] !== 'confirmed' || seen.has(number)) return [];
      seen.add(number);
      const before = latest.get(key) ?? -1;
      latest.set(key, Math.max(number, before));
      return before > number ? [`${before} ran before ${number}, both with key ${key}`] : [];
    });
}

/** Room for compiled code and bounded caches. */
export const MAX_GROWTH_BYTES = 3 * 2 ** 20;

export interface MemoryTrend {
  /** The median of each quarter of the samples. */
  readonly liveBytes: number[];
  readonly residentBytes: number[];
  /** From the second quarter, as the first is the warm-up, to the last. */
  readonly growthBytes: number;
  readonly isFlat: boolean;
}

export function memoryTrend(samples: readonly MemoryEntry[]): MemoryTrend {
  if (samples.length < 4) throw new Error(`${samples.length} samples of memory show no trend; run more faults`);
  const byQuarter = (figure: 'liveBytes' | 'residentBytes'): number[] =>
    [0, 1, 2, 3].map((quarter) =>
      median(samples.filter((_, at) => Math.floor((4 * at) / samples.length) === quarter).map((s) => s[figure])),
    );
  const liveBytes = byQuarter('liveBytes');
  const growthBytes = (liveBytes[3] as number) - (liveBytes[1] as number);
  return { liveBytes, residentBytes: byQuarter('residentBytes'), growthBytes, isFlat: growthBytes <= MAX_GROWTH_BYTES };
}
