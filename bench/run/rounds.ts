import { mkdirSync } from 'node:fs';
import type { RowResult } from '../report/results.js';
import type { Entry, Row } from '../rows/row.js';
import { Pacer } from './pacer.js';
import { Runner } from './runner.js';
import type { Services } from './runner.js';

export const PROFILE_FOLDER = 'build/profiles';
const BRIEF_ROUNDS = 3;

export interface Plan {
  /** Overrides each row's. */
  readonly rounds: number | undefined;
  readonly scale: number;
  readonly profile: boolean;
}

/** A brief entry's few rounds are spread over the row's. */
function takesPart({ brief }: Entry, round: number, rounds: number): boolean {
  return !brief || (round * BRIEF_ROUNDS) % rounds < BRIEF_ROUNDS;
}

/** Warms the entries up, and then lets them take turns. Every other round goes in reverse, which cancels a drift. */
export async function runRow(services: Services, row: Row, entries: readonly Entry[], plan: Plan): Promise<RowResult> {
  const { broker } = services;
  const pacers: Pacer[] = [];
  const rounds = row.isCold ? 1 : (plan.rounds ?? row.rounds);
  if (plan.profile) mkdirSync(PROFILE_FOLDER, { recursive: true });
  try {
    const { classic } = entries[0] as Entry;
    const shared = await broker.declare({ classic }, row.queueCount ?? 1);
    for (const entry of entries) {
      const hasOwnQueue = entry.classic !== classic || entry.feature === 'order-by' || entry.feature === 'delayed';
      const queues = hasOwnQueue ? await broker.declare(entry, 1) : shared;
      const runner = new Runner(services, row, entry, queues, plan.scale);
      pacers.push(new Pacer(runner, row, plan.scale));
    }
    if (!row.isCold) for (const pacer of pacers) await pacer.warmUp();
    for (let round = 0; round < rounds; round++) {
      for (const pacer of round % 2 ? pacers.toReversed() : pacers) {
        const { entry } = pacer.runner;
        const profile = plan.profile && round === rounds - 1 ? `${PROFILE_FOLDER}/${row.id}.${entry.id}` : undefined;
        if (takesPart(entry, round, rounds)) await pacer.round(round, profile);
      }
    }
    return { id: row.id, date: new Date().toISOString().slice(0, 10), entries: pacers.map(({ result }) => result) };
  } finally {
    await Promise.all(pacers.map(({ runner }) => runner.end()));
    await broker.deleteDeclared();
  }
}
