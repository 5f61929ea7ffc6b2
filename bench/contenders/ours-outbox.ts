import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplicationContext } from '@nestjs/common';
import { RmqOutbox } from 'nestjs-warren';
import { PostgresOutbox } from 'nestjs-warren/postgres';
import pg from 'pg';
import { keyOf, orderOf } from '../order.js';
import type { OrderDto } from '../order.js';
import { eventually } from '../pacing.js';
import type { Connected, Enqueuer, Sender, Task, Work } from '../task.js';
import { onPool, openOrm } from './orms.js';
import type { Orm } from './orms.js';
import { createContext, createWorker } from './ours-app.js';

const DAY_MS = 86_400_000;
const DELAYED_ROWS_PER_TRANSACTION = 1_000;
/** After its last message the relay looks less and less often. */
const SETTLING_MS = 2_000;
const IDLE_MS = 6_000;

export async function enqueue({ url, databaseUrl, queues: [queue = ''], delayedRows = 0 }: Task): Promise<Enqueuer> {
  const orm = onPool(new pg.Pool({ connectionString: databaseUrl }));
  const app = await createContext({ url, outbox: new PostgresOutbox(orm.adapter, { relay: false }) });
  const outbox = app.get(RmqOutbox);
  const add = (orders: OrderDto[], delayMs?: number): Promise<unknown> =>
    orm.transaction((tx) =>
      Promise.all(orders.map((order) => outbox.publish(tx, '', queue, order, { key: keyOf(order), delayMs }))),
    );
  for (let left = delayedRows; left > 0; left -= DELAYED_ROWS_PER_TRANSACTION) {
    const length = Math.min(left, DELAYED_ROWS_PER_TRANSACTION);
    await add(
      Array.from({ length }, (_, number) => orderOf(number)),
      DAY_MS,
    );
  }
  return { add, close: () => app.close().then(() => orm.close()) };
}

function senderOf(app: INestApplicationContext, orm: Orm, { queues: [queue = ''], delayedRows = 0 }: Task): Sender {
  const outbox = app.get(RmqOutbox);
  return {
    send: (order) =>
      orm.transaction(async (tx) => {
        await orm.insert(tx, [order]);
        await outbox.publish(tx, '', queue, order, { key: keyOf(order) });
      }),
    async close() {
      await eventually(async () => {
        const { backlog, parked, delayed } = await outbox.stats();
        assert.deepEqual({ backlog, parked, delayed }, { backlog: 0, parked: 0, delayed: delayedRows });
      });
      await app.close();
      await orm.close();
    },
  };
}

export async function publish(task: Task): Promise<Sender> {
  const orm = await openOrm(task);
  return senderOf(await createContext({ url: task.url, outbox: new PostgresOutbox(orm.adapter) }), orm, task);
}

export const relay: (task: Task) => Promise<Connected> = publish;

export async function loop(task: Task, work: Work): Promise<Sender> {
  let queries = 0;
  const pool = new pg.Pool({ connectionString: task.databaseUrl }).on('connect', (client) => {
    const query = client.query.bind(client) as (...args: unknown[]) => never;
    client.query = (...args: unknown[]) => {
      queries++;
      return query(...args);
    };
  });
  const app = await createWorker(task, work, { module: { outbox: new PostgresOutbox(pool) } });
  await app.listen();
  return {
    ...senderOf(app, onPool(pool), task),
    async measureIdle() {
      assert.ok(queries > task.count, 'queries are not being counted');
      await sleep(SETTLING_MS);
      queries = 0;
      await sleep(IDLE_MS);
      return { queries: queries / (IDLE_MS / 1_000) };
    },
  };
}
