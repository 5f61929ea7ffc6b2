// Packs HEAD, lints the tarball, and runs the apps in test/consumers on it and on an install from a git URL.
// An argument, such as "nest11-cjs from tarball", picks the checks whose names have that text.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { connect } from 'amqplib';
import { Workspace } from './services/workspace.js';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
/** It runs on the oldest Nest that the peer range allows. */
const OLDEST_APP = 'nest11-cjs';
const APPS = ['nest12-esm', OLDEST_APP];
const NOT_NEEDED = ['@opentelemetry/api', 'amqp-connection-manager', 'ioredis', 'pg', 'redis'];
const NPM_FLAGS = ['--no-audit', '--no-fund', '--prefer-offline'];
const STEP_TIMEOUT_MS = 600_000;

const url = process.env.RABBITMQ_URL;
if (!url) {
  console.error(
    'RABBITMQ_URL is not set. Run: node scripts/with-services.js rabbitmq -- node scripts/check-package.js',
  );
  process.exit(1);
}

const workspace = new Workspace('warren-package');
const clone = join(workspace.folder, 'clone');

/** @param {string} cwd @param {string[]} command @param {Record<string, string>} [env] */
function run(cwd, [program = '', ...args], env) {
  return workspace.run(program, args, { cwd, env: { ...process.env, ...env }, timeout: STEP_TIMEOUT_MS });
}

/**
 * @template T
 * @param {string} name
 * @param {() => Promise<T>} work
 */
async function step(name, work) {
  const start = performance.now();
  try {
    const result = await work();
    console.log(`ok      ${name} (${Math.round((performance.now() - start) / 1_000)} s)`);
    return result;
  } catch (error) {
    console.error(`FAILED  ${name}\n${/** @type {Error} */ (error).message}`);
    process.exitCode = 1;
    return undefined;
  }
}

/** In a clone, since packing cleans dist/. Gives the tarball's path. */
async function pack() {
  await run(workspace.folder, ['git', 'clone', '--quiet', ROOT, clone]);
  symlinkSync(join(ROOT, 'node_modules'), join(clone, 'node_modules'));
  await run(clone, ['npm', 'pack', '--pack-destination', workspace.folder]);
  const tarball = readdirSync(workspace.folder).find((name) => name.endsWith('.tgz'));
  assert(tarball, 'npm pack wrote no tarball');
  return join(workspace.folder, tarball);
}

/** @param {string} tarball */
async function lint(tarball) {
  const files = (await run(clone, ['tar', '-tzf', tarball])).trim().split('\n');
  const isProduct = /^package\/(dist\/(esm|cjs|console-page)\/.+|package\.json|LICENSE|(README|CHANGELOG)\.md)$/;
  const strays = files.filter((file) => !isProduct.test(file) || /[./-](spec|test)[./]/.test(file));
  assert.deepEqual(strays, [], `The tarball has files that are not the product: ${strays.join(', ')}`);
  await run(clone, ['node_modules/.bin/publint', '--strict', tarball]);
  await run(clone, ['node_modules/.bin/attw', tarball]);
}

/** @param {string} app @param {string} source What to give `npm install`. @param {string} label */
async function tryApp(app, source, label) {
  const folder = join(workspace.folder, `${app}-${label}`);
  cpSync(join(clone, 'test/consumers', app), folder, { recursive: true });
  await run(folder, ['npm', 'install', ...NPM_FLAGS, source]);
  const extras = NOT_NEEDED.filter((name) => existsSync(join(folder, 'node_modules', name)));
  assert.deepEqual(extras, [], `The install brought in ${extras.join(', ')}`);
  if (app === OLDEST_APP) assertOldestNest(folder);
  assert.match(await run(folder, ['node_modules/.bin/warren', '--help']), /Usage: warren/);

  const queue = `test.package.${randomBytes(5).toString('hex')}`;
  await run(folder, ['npm', 'test'], { QUEUE: queue }).finally(() => deleteTopology(queue));
}

/** @param {string} folder */
function assertOldestNest(folder) {
  const manifestOf = (/** @type {string} */ name) =>
    JSON.parse(readFileSync(join(folder, 'node_modules', name, 'package.json'), 'utf8'));
  for (const [name, range] of Object.entries(manifestOf('nestjs-warren').peerDependencies)) {
    if (!name.startsWith('@nestjs/')) continue;
    const [oldest] = /[\d.]+/.exec(range) ?? [];
    assert.equal(manifestOf(name).version, oldest, `Pin ${name} to ${oldest} in test/consumers/${OLDEST_APP}`);
  }
}

/** @param {string} queue */
async function deleteTopology(queue) {
  const connection = await connect(/** @type {string} */ (url));
  const channel = await connection.createChannel();
  for (const suffix of ['', '.dead', '.suspect', '.notes']) await channel.deleteQueue(queue + suffix);
  for (const suffix of ['', '.dead']) await channel.deleteExchange(queue + suffix);
  await connection.close();
}

/** @param {string} name @param {() => Promise<void>} work */
const check = async (name, work) => name.includes(process.argv[2] ?? '') && step(name, work);

const tarball = await step('npm pack', pack);
if (tarball) {
  await check('contents, publint and attw', () => lint(tarball));
  for (const [label, source] of Object.entries({ tarball, git: `git+${pathToFileURL(clone).href}` })) {
    await Promise.all(APPS.map((app) => check(`${app} from ${label}`, () => tryApp(app, source, label))));
  }
}
await workspace.close();
