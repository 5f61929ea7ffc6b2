import { spawn } from 'node:child_process';
import { constants } from 'node:os';
import { findChromium } from './services/chromium.js';
import { startPostgres } from './services/postgres.js';
import { startRabbit } from './services/rabbitmq.js';
import { startRedis } from './services/redis.js';
import { closeWorkspaces } from './services/workspace.js';

/** @import { ChildProcess } from 'node:child_process' */

const SERVICES = new Map([
  ['rabbitmq', { variable: 'RABBITMQ_URL', start: startRabbit }],
  ['redis', { variable: 'REDIS_URL', start: startRedis }],
  ['postgres', { variable: 'POSTGRES_URL', start: startPostgres }],
  ['chromium', { variable: 'CHROMIUM_PATH', start: async () => ({ url: await findChromium() }) }],
]);

const USAGE = `Usage: node scripts/with-services.js <service>... -- <command> [argument]...

Runs the command with RABBITMQ_URL, REDIS_URL and POSTGRES_URL set for the services named: rabbitmq, redis, postgres.
A variable that is already set is passed on. Otherwise a private server runs for as long as the command does.
The name chromium sets CHROMIUM_PATH to a browser, which is installed if there is none.
A name that ends in ? is left out if it cannot be had. RABBITMQ_VERSION picks the broker's version.`;

/** @type {ChildProcess | undefined} */
let command;
let isExiting = false;

/** Stops the services and exits. The first call decides the code. @param {number} code @param {string} [message] */
async function exit(code, message) {
  if (isExiting) return;
  isExiting = true;
  if (message) console.error(message);
  await closeWorkspaces();
  process.exit(code);
}

/** @param {NodeJS.Signals} signal */
function exitCodeOf(signal) {
  return 128 + constants.signals[signal];
}

/** @param {string[]} args */
function parseArguments(args) {
  const split = args.indexOf('--');
  const [program, ...programArgs] = args.slice(split + 1);
  if (split < 0 || !program) throw new Error(`The command is missing.\n\n${USAGE}`);
  const wanted = args.slice(0, split).map((word) => {
    const name = word.replace(/\?$/, '');
    const service = SERVICES.get(name);
    if (!service) throw new Error(`There is no service ${JSON.stringify(word)}.\n\n${USAGE}`);
    return { ...service, name, isOptional: name !== word };
  });
  return { wanted, program, programArgs };
}

/** Sets the service's variable. @param {ReturnType<typeof parseArguments>['wanted'][number]} service */
async function provide({ name, variable, start, isOptional }) {
  try {
    process.env[variable] ||= (await start()).url;
  } catch (error) {
    const reason = `Could not provide ${name}: ${/** @type {Error} */ (error).message}`;
    if (!isOptional) throw new Error(reason, { cause: error });
    if (!isExiting) console.error(`${reason}\nGoing on without ${variable}.`);
  }
}

// The services are in process groups of their own, so they stay up while the command shuts down.
for (const signal of /** @type {const} */ (['SIGINT', 'SIGTERM', 'SIGHUP'])) {
  process.on(signal, () => (command ? command.kill(signal) : exit(exitCodeOf(signal))));
}

try {
  const { wanted, program, programArgs } = parseArguments(process.argv.slice(2));
  await Promise.all(wanted.map(provide));
  if (!isExiting) {
    command = spawn(program, programArgs, { stdio: 'inherit' });
    command.on('error', (error) => exit(127, `Could not run ${program}: ${error.message}`));
    command.on('exit', (code, signal) => exit(signal ? exitCodeOf(signal) : (code ?? 1)));
  }
} catch (error) {
  await exit(1, /** @type {Error} */ (error).message);
}
