// What both kinds of worker process share.
import { setTimeout as sleep } from 'node:timers/promises';
import { Journal } from './journal.js';
import { KILLER_EXIT_CODE, scriptOf } from './plan.js';
import type { Numbered } from './plan.js';

export interface WorkerSettings {
  readonly name: string;
  readonly seed: number;
  readonly folder: string;
  readonly urls: readonly string[];
  readonly postgresUrl: string;
}

export type Result = 'succeeded' | 'transient' | 'permanent';

const MEMORY_SAMPLE_MS = 1_500;

export const settings = JSON.parse(process.env.CHAOS_WORKER ?? '') as WorkerSettings;
export const journal = new Journal(settings.folder, settings.name);

/** One run of a message. It goes by the seed and the journals, never by the attempt count of the library. */
export async function work(queue: string, body: Numbered): Promise<Result> {
  const { fate, stumbles, workMs } = scriptOf(settings.seed, body.number);
  await sleep(workMs);
  const at = Number(process.hrtime.bigint()) / 1e6;
  if (fate === 'kills') {
    journal.write({ kind: 'killed', at, queue, body });
    process.exit(KILLER_EXIT_CODE);
  }
  const fails = fate !== 'succeeds' || (stumbles > 0 && journal.takeStumble(body.number, stumbles));
  journal.write({ kind: fails ? 'failed' : 'succeeded', at, queue, body });
  if (!fails) return 'succeeded';
  return fate === 'fails permanently' ? 'permanent' : 'transient';
}

/** A batch with a member that is due to fail has no effect, and leaves it to the runs that its members get singly. */
export async function workOnBatch(queue: string, bodies: readonly Numbered[]): Promise<Result> {
  const [first] = bodies;
  if (first && bodies.length === 1) return work(queue, first);
  const scripts = bodies.map(({ number }) => scriptOf(settings.seed, number));
  if (scripts.some(({ fate, stumbles }) => fate !== 'succeeds' || stumbles > 0)) return 'transient';
  await Promise.all(bodies.map((body) => work(queue, body)));
  return 'succeeded';
}

export function reportReady(): void {
  process.send?.('ready');
  setInterval(() => {
    (gc as () => void)();
    const { heapUsed, external, rss } = process.memoryUsage();
    journal.write({ kind: 'memory', liveBytes: heapUsed + external, residentBytes: rss });
  }, MEMORY_SAMPLE_MS).unref();
}

// A worker does not outlive the run.
process.on('disconnect', () => process.exit(1));
