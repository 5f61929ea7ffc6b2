import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { brokerUrl as url, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';
import { ROOTS, run, workerOf } from './first-release.js';

const BACKOFF_MS = [0, 100, 1_000];

/** One service with one queue, whose replicas can be of either release. */
export async function openDeployment(options = {}, storeKind = undefined) {
  const broker = await openBroker();
  const [queue, exchange] = [broker.name(), broker.name('x')];
  const folder = mkdtempSync(join(tmpdir(), 'warren-upgrade-'));
  cleanUp(() => rmSync(folder, { recursive: true }));
  const journal = join(folder, 'journal');
  writeFileSync(journal, '');
  const store = storeKind && newStore(storeKind);
  const dedupe = store && { ttlMs: 300_000 };
  const shared = { queue, exchange, backoffMs: BACKOFF_MS, maxRetries: 100, dedupe, ...options };
  const handlers = [
    { ...shared, routingKey: 'order.*' },
    { ...shared, routingKey: 'annotated', name: 'annotating', annotate: true },
  ];

  /** What the replicas have recorded, of one kind and optionally from one release. */
  function recorded(event, release = undefined) {
    const lines = readFileSync(journal, 'utf8').split('\n').slice(0, -1);
    return lines
      .map((line) => JSON.parse(line))
      .filter((e) => e.event === event && e.release === (release ?? e.release));
  }

  /** Resolves once the replica consumes, or has crashed. */
  async function start(release) {
    const config = JSON.stringify({ release, journal, url, handlers, store });
    const child = spawn(process.execPath, [workerOf(release), config], { stdio: 'inherit' });
    const exited = once(child, 'exit');
    const end = (signal) => (child.kill(signal), exited);
    const hasCrashed = () => child.exitCode !== null;
    cleanUp(() => end('SIGKILL'));
    await waitFor(() => hasCrashed() || recorded('ready').some(({ pid }) => pid === child.pid), 60_000);
    return { hasCrashed, stop: () => end('SIGTERM') };
  }

  /** The id of a message is `m` and its `n`. */
  function publish(payloads, key = 'order.created', properties = {}) {
    const propertiesOf = ({ n }) => ({ messageId: `m${n}`, headers: { tenant: 'Köln' }, ...properties });
    return broker.publishAll(exchange, key, payloads, propertiesOf);
  }

  async function warren(release, command, ...args) {
    const program = join(ROOTS[release], 'dist/esm/cli/main.js');
    return JSON.parse(await run(process.execPath, [program, 'dead', command, queue, ...args, '--json', '--url', url]));
  }

  const numbers = (event, release = undefined) => recorded(event, release).map(({ n }) => n);
  const count = (suffix = '') => broker.count(queue + suffix);
  return { broker, queue, exchange, folder, start, publish, warren, recorded, numbers, count };
}

/** Records in Redis expire by themselves. */
function newStore(kind) {
  const name = `upgrade_${randomBytes(5).toString('hex')}`;
  if (kind === 'PostgreSQL') {
    cleanUp(async () => {
      const pool = new pg.Pool({ connectionString: process.env.POSTGRES_URL });
      await pool.query(`DROP TABLE IF EXISTS ${name}`).finally(() => pool.end());
    });
  }
  return { kind, name };
}
