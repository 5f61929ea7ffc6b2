// node test/simulation/run.js [--schedules 500] [--from 1] [--seed N [--trace]] [--basic] [--lib <a CommonJS build>]
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { installEnvironment } from './environment.js';
import type { Violation } from './ledger.js';
import { loadLibrary } from './library.js';
import { describeSchedule } from './schedule.js';
import { Simulation } from './simulation.js';

const SEEDS_SHOWN = 5;

const { values } = parseArgs({
  options: {
    schedules: { type: 'string', default: '500' },
    from: { type: 'string', default: '1' },
    seed: { type: 'string' },
    trace: { type: 'boolean', default: false },
    /** Shows where an uncaught error was thrown. */
    stacks: { type: 'boolean', default: false },
    /** Draws only what the first release can run. */
    basic: { type: 'boolean', default: false },
    /** How many failing seeds to list for each check. */
    show: { type: 'string', default: String(SEEDS_SHOWN) },
    lib: { type: 'string', default: join(__dirname, '../../lib') },
  },
});

async function main(): Promise<void> {
  const first = Number(values.seed ?? values.from);
  const count = values.seed ? 1 : Number(values.schedules);
  if (!Number.isInteger(first) || !Number.isInteger(count) || count < 1) throw new Error('Give whole numbers');
  installEnvironment();
  const library = loadLibrary(resolve(values.lib));
  // Stacks cost much of the time, and the library writes them into its notes, which must not differ between runs.
  if (!values.stacks) Error.stackTraceLimit = 0;

  let simulation!: Simulation;
  process.on('uncaughtException', (error) => {
    if (simulation.loop.current.isAlive) simulation.ledger.violate('error', String(error?.stack ?? error));
  });
  const failures = new Map<Violation['check'], number>();
  let failed = 0;
  for (let seed = first; seed < first + count; seed++) {
    simulation = new Simulation(library, seed, { isTraced: values.trace, isBasic: values.basic || !library.Producer });
    await simulation.run();
    const { schedule, trace, ledger } = simulation;
    if (values.seed || trace) {
      const violations = ledger.violations.map(({ check, text }) => `${check}: ${text}`);
      console.log(
        [`Seed ${seed}`, ...describeSchedule(schedule), '', ...(trace?.lines ?? []), ...violations].join('\n'),
      );
    }
    if (ledger.violations.length) failed++;
    for (const [check, { text }] of new Map(ledger.violations.toReversed().map((each) => [each.check, each]))) {
      const nth = (failures.get(check) ?? 0) + 1;
      failures.set(check, nth);
      if (!values.seed && nth <= Number(values.show))
        console.log(`--seed ${seed} (${schedule.profile}) ${check}: ${text}`);
    }
  }
  for (const [check, schedules] of failures) console.log(`${check}: ${schedules} schedules`);
  const { user, system } = process.cpuUsage();
  console.log(`${failed} of ${count} schedules failed (${((user + system) / 1e6).toFixed(1)} s of CPU)`);
  process.exitCode = failed ? 1 : 0;
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 2;
});
