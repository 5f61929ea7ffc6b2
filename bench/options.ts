import { parseArgs } from 'node:util';
import { RESULTS_FILE } from './report/results.js';
import { ROWS } from './rows/index.js';
import type { Entry, Row } from './rows/row.js';
import { PROFILE_FOLDER } from './run/rounds.js';
import type { Plan } from './run/rounds.js';

const ROW_IDS = ROWS.map(({ id }) => id);
const CONTENDERS = [...new Set(ROWS.flatMap(({ entries }) => entries.map(({ id }) => id)))];

export const USAGE = `Usage: npm run bench -- [options]

  --only <rows>         Separated by commas: ${ROW_IDS.join(', ')}
  --contenders <names>  Separated by commas: ${CONTENDERS.join(', ')}
  --rounds <n>          In place of each row's own number
  --scale <factor>      Multiplies the length of every run. Default 1
  --profile             Write a CPU profile of the last round to ${PROFILE_FOLDER}/
  --merge               Replace the rows of --only in ${RESULTS_FILE}
  --docs                Measure nothing; write the docs from ${RESULTS_FILE}

Only a whole run, or one with --merge, writes ${RESULTS_FILE} and the docs.`;

export interface Options extends Plan {
  readonly selection: readonly { readonly row: Row; readonly entries: readonly Entry[] }[];
  readonly action: 'help' | 'docs' | 'print' | 'replace' | 'merge';
}

function listOf(option: string, given: string | undefined, known: string[]): string[] {
  const names = given?.split(',') ?? known;
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`--${option} does not know ${JSON.stringify(unknown)}`);
  return names;
}

export function readOptions(): Options {
  const text = { type: 'string' } as const;
  const flag = { type: 'boolean', default: false } as const;
  const { values } = parseArgs({
    options: {
      only: text,
      contenders: text,
      rounds: text,
      scale: text,
      profile: flag,
      merge: flag,
      docs: flag,
      help: flag,
    },
  });
  const rounds = values.rounds === undefined ? undefined : Number(values.rounds);
  const scale = Number(values.scale ?? 1);
  if (rounds !== undefined && !(Number.isInteger(rounds) && rounds >= 1))
    throw new Error('--rounds takes a whole number from 1');
  if (!Number.isFinite(scale) || scale <= 0) throw new Error('--scale takes a number above 0');

  const rows = listOf('only', values.only, ROW_IDS);
  const contenders = listOf('contenders', values.contenders, CONTENDERS);
  const selection = ROWS.filter(({ id }) => rows.includes(id))
    .map((row) => ({ row, entries: row.entries.filter(({ id }) => contenders.includes(id)) }))
    .filter(({ entries }) => entries.length);
  if (!selection.length) throw new Error('None of these contenders is in these rows');

  const { profile, merge, docs, help } = values;
  const hasAllRounds = rounds === undefined || selection.every(({ row }) => rounds >= row.rounds);
  const isFitToKeep = values.contenders === undefined && !profile && scale === 1 && hasAllRounds;
  if (merge && !isFitToKeep) {
    throw new Error('--merge takes whole rows: no --contenders, --profile or --scale, and no fewer rounds');
  }
  const isWhole = isFitToKeep && selection.length === ROWS.length;
  const action = help ? 'help' : docs ? 'docs' : isWhole ? 'replace' : merge ? 'merge' : 'print';
  return { selection, rounds, scale, profile, action };
}
