import { isDeepStrictEqual } from 'node:util';
import { readOptions, USAGE } from './options.js';
import type { Options } from './options.js';
import { regenerateDocs, saveResults } from './report/docs.js';
import { describeEnvironment, readResults, RESULTS_FILE } from './report/results.js';
import type { RowResult } from './report/results.js';
import { figuresTable, targetsTable } from './report/tables.js';
import { Broker } from './run/broker.js';
import { installFirstRelease } from './run/contender-process.js';
import { Database } from './run/database.js';
import { PROFILE_FOLDER, runRow } from './run/rounds.js';
import type { Services } from './run/runner.js';

/** A row that fails does not stop the others. It has no figures, and the exit code says so. */
async function* runRows(services: Services, options: Options): AsyncGenerator<RowResult> {
  for (const { row, entries } of options.selection) {
    const start = performance.now();
    try {
      const result = await runRow(services, row, entries, options);
      const seconds = Math.round((performance.now() - start) / 1_000);
      console.log(`${figuresTable(row, result)}\n\nThe row ${row.id} took ${seconds} s.\n`);
      yield result;
    } catch (error) {
      console.error(`The row ${row.id} has no figures: ${(error as Error).message}\n`);
      process.exitCode = 1;
    }
  }
}

async function benchmark(services: Services, options: Options): Promise<void> {
  const { action, selection } = options;
  const environment = describeEnvironment(services.broker.version, services.database.description);
  const earlier = action === 'merge' ? readResults() : undefined;
  if (earlier && !isDeepStrictEqual(earlier.environment, environment)) {
    throw new Error(`${RESULTS_FILE} comes from other hardware or versions; replace it with a whole run`);
  }
  const rows = selection.map(({ row }) => row);
  const kept = earlier?.rows.filter((old) => !rows.some(({ id }) => id === old.id)) ?? [];
  const measured: RowResult[] = [];
  for await (const result of runRows(services, options)) {
    measured.push(result);
    if (action === 'print') continue;
    await saveResults({ environment, rows: [...kept, ...measured] });
    regenerateDocs();
  }
  console.log(`${targetsTable(rows, measured)}\n\nAll took ${Math.round(process.uptime())} s.`);
  if (options.profile) console.log(`The profiles are in ${PROFILE_FOLDER}/.`);
  if (action !== 'print' && measured.length) console.log(`Wrote ${RESULTS_FILE} and the docs.`);
}

async function withServices(options: Options): Promise<void> {
  const url = process.env.RABBITMQ_URL;
  if (!url) throw new Error('RABBITMQ_URL is not set; npm run bench provides a broker');
  if (options.selection.some(({ entries }) => entries.some((entry) => entry.isFirstRelease)))
    await installFirstRelease();
  const [broker, database] = await Promise.all([Broker.connect(url), Database.start()]);
  try {
    await benchmark({ broker, database }, options);
  } finally {
    await Promise.all([broker.close(), database.close()]);
  }
}

let options: Options;
try {
  options = readOptions();
} catch (error) {
  console.error(`${(error as Error).message}\n\n${USAGE}`);
  process.exit(2);
}
if (options.action === 'help') console.log(USAGE);
else if (options.action === 'docs') regenerateDocs();
else await withServices(options);
