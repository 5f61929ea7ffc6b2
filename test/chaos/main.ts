import { randomInt } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { markdownTable } from 'markdown-table';
import { closeWorkspaces } from '../../scripts/services/workspace.js';
import { gatherAftermath } from './aftermath.js';
import { DECK_SIZE, runFaults } from './faults.js';
import type { Storm } from './faults.js';
import { audit, MAX_GROWTH_BYTES, memoryTrend } from './ledger.js';
import { setStage } from './stage.js';

const EXIT = { passed: 0, usage: 2, failed: 3 };
const MAX_TRIAL_STALL_MS = 5_000;
const EXAMPLES_SHOWN = 5;

const USAGE = `Usage: npm run chaos -- [options]

Publishes numbered messages to three workers on a private three-node cluster, breaks things, and audits the result.

  --seed <n>      Decides the messages' fates and the faults, but not their timing. Default: random
  --messages <n>  Confirmed publishes. Default 100000
  --faults <n>    Default 100; from ${DECK_SIZE} on, every kind occurs
  --short         6000 messages and ${DECK_SIZE} faults
  --ack-early     Use a plain amqplib consumer that acks before it works, to see the ledger fail

The last line is "chaos: PASS" with exit code ${EXIT.passed}, or "chaos: FAIL" and the counts with exit code ${EXIT.failed}.
Any other ending means that the run itself broke.`;

function readOptions(): Storm & { acksEarly: boolean } {
  const text = { type: 'string' } as const;
  const flag = { type: 'boolean', default: false } as const;
  const { values } = parseArgs({
    options: { seed: text, messages: text, faults: text, short: flag, 'ack-early': flag, help: flag },
  });
  if (values.help) {
    console.log(USAGE);
    process.exit(0);
  }
  const whole = (name: 'seed' | 'messages' | 'faults', least: number, fallback: number): number => {
    const given = values[name] ?? String(fallback);
    if (/^\d{1,9}$/.test(given) && Number(given) >= least) return Number(given);
    throw new Error(`--${name} takes a whole number from ${least}, not ${JSON.stringify(given)}`);
  };
  return {
    seed: whole('seed', 0, randomInt(1_000_000)),
    messages: whole('messages', 1, values.short ? 6_000 : 100_000),
    faults: whole('faults', 1, values.short ? DECK_SIZE : 100),
    acksEarly: values['ack-early'],
  };
}

const log = (line: string): void => console.log(`${process.uptime().toFixed(1).padStart(6)} s  ${line}`);
const mebibytes = (...bytes: number[]): string => `${bytes.map((n) => (n / 2 ** 20).toFixed(1)).join(', ')} MiB`;
const countEach = (items: readonly string[]): string =>
  [...new Set(items)].map((item) => `${item} ${items.filter((other) => other === item).length}`).join(', ');

async function run(options: ReturnType<typeof readOptions>): Promise<number> {
  const { seed, messages, acksEarly } = options;
  const folder = mkdtempSync(join(tmpdir(), 'warren-chaos-'));
  log(`seed ${seed}, ${messages} messages, ${options.faults} faults; logs and journals in ${folder}`);
  const program = new URL(acksEarly ? 'early-ack-worker.js' : 'worker.js', import.meta.url);
  const stage = await setStage(program, seed, folder, !acksEarly);
  const faults = await runFaults(stage, options, log);
  log('waiting for the queues to run out');
  const { evidence, stuck, stalled, chain } = await gatherAftermath(stage, seed);
  await stage.database.end();

  const { findings, duplicates } = audit(evidence);
  const replicas = stage.workers.map(({ replica }) => replica);
  const memory = memoryTrend(replicas[0]?.journal.readMemory() ?? []);
  const stalls = replicas.flatMap(({ journal }) => journal.readStalls());
  const longest = (figure: 'ms' | 'trialMs'): number =>
    Math.max(0, ...stalls.map((stall) => Math.round(stall[figure])));
  const broken = Object.entries({
    lost: findings.lost,
    unexpected: findings.unexpected,
    'wrongly-dead-lettered': findings.wronglyDeadLettered,
    'effects-not-once': findings.effectsNotOnce,
    'out-of-order': findings.outOfOrder,
    'chain-not-once': chain?.notOnce ?? [],
    'held-by-a-trial': stalls
      .filter(({ trialMs }) => trialMs > MAX_TRIAL_STALL_MS)
      .map(({ trialMs }) => `${trialMs} ms`),
    stuck,
    'worker-failures': [...replicas, ...Object.values(stage.chain?.replicas ?? {})].flatMap(
      ({ incidents }) => incidents,
    ),
    'memory-growth': memory.isFlat ? [] : [`${mebibytes(memory.growthBytes)}, over ${mebibytes(MAX_GROWTH_BYTES)}`],
  });
  const table = markdownTable([
    ['Ledger', `seed ${seed}, ${process.uptime().toFixed(0)} s`],
    ['publishes', countEach(evidence.receipts)],
    ['faults', String(faults.length)],
    ['handler runs', countEach(evidence.runs.map(({ kind }) => kind))],
    ['dead letters', String(evidence.deadLetters.length)],
    ['effects in PostgreSQL', String(evidence.effects.length)],
    ['orders in the chain', chain ? `${chain.committed} committed, ${chain.rolledBack} rolled back` : 'none'],
    ['longest stall of a healthy queue', `${longest('ms')} ms; for a trial, ${longest('trialMs')} ms`],
    ['held by the broker until a leader change', stalled.join(', ') || '0'],
    ['duplicates', String(duplicates)],
    ['worker-1 live memory, by quarter', mebibytes(...memory.liveBytes)],
    ['worker-1 resident memory, by quarter', mebibytes(...memory.residentBytes)],
    ...broken.map(([name, cases]) => [name, String(cases.length)]),
  ]);
  console.log(`\nFaults: ${countEach(faults)}\n\n${table}\n`);

  const failures = broken.filter(([, cases]) => cases.length);
  if (!failures.length) {
    rmSync(folder, { recursive: true });
    console.log('chaos: PASS');
    return EXIT.passed;
  }
  for (const [name, cases] of failures) console.log([`${name}:`, ...cases.slice(0, EXAMPLES_SHOWN)].join('\n  '));
  writeFileSync(join(folder, 'findings.json'), JSON.stringify(Object.fromEntries(failures), null, 2));
  console.log(`All findings, logs and journals are in ${folder}`);
  console.log(`chaos: FAIL ${failures.map(([name, cases]) => `${name}=${cases.length}`).join(' ')}`);
  return EXIT.failed;
}

let options;
try {
  options = readOptions();
} catch (error) {
  console.error(`${(error as Error).message}\n\n${USAGE}`);
  process.exit(EXIT.usage);
}
const code = await run(options);
await closeWorkspaces();
process.exit(code);
