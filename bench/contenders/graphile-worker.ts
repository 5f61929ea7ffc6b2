// A job for each message, with batching on. It keeps no order, which would take a named queue for each key.
import assert from 'node:assert/strict';
import { Logger, makeWorkerUtils, run } from 'graphile-worker';
import { RmqPublisher } from 'nestjs-warren';
import pg from 'pg';
import { eventually } from '../pacing.js';
import type { Connected, Enqueuer, Task } from '../task.js';
import { createContext } from './ours-app.js';

const CONCURRENCY = 1_000;
const LOCAL_QUEUE = 2_000;
const logger = new Logger(() => () => {});

export async function enqueue({ databaseUrl }: Task): Promise<Enqueuer> {
  const utils = await makeWorkerUtils({ connectionString: databaseUrl, logger });
  return {
    add: (orders) => utils.addJobs(orders.map((payload) => ({ identifier: 'publish', payload }))),
    close: async () => utils.release(),
  };
}

export async function relay({ url, databaseUrl, queues: [queue = ''] }: Task): Promise<Connected> {
  const app = await createContext({ url });
  const publisher = app.get(RmqPublisher);
  const pgPool = new pg.Pool({ connectionString: databaseUrl });
  pgPool.on('error', assert.ifError).on('connect', (client) => client.on('error', assert.ifError));
  const runner = await run({
    pgPool,
    logger,
    concurrency: CONCURRENCY,
    noHandleSignals: true,
    taskList: { publish: (order) => publisher.publish('', queue, order) },
    parsedCronItems: [],
    preset: { worker: { localQueue: { size: LOCAL_QUEUE }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
  });
  return {
    async close() {
      await eventually(async () => {
        assert.equal((await pgPool.query('SELECT FROM graphile_worker.jobs LIMIT 1')).rowCount, 0, 'jobs are left');
      });
      await runner.stop();
      await Promise.all([app.close(), pgPool.end()]);
    },
  };
}
