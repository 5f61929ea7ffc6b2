import { describe, expect, it } from '@jest/globals';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { begin, useSchema } from '../support/database.js';

const database = useSchema();
const ROWS = 5_000;

/** A table of rows that are due tomorrow, whose statistics are from when it held overdue rows in `earlierState`. */
async function delayedAfter(earlierState) {
  const [table, pool] = [database.newTable(), database.newPool({ max: 1 })];
  const store = new PostgresOutbox(pool, { table });
  await store.stats(Date.now());
  const fill = (state, due) => `
    INSERT INTO ${table} (state, message_id, added_at, due_at, next_try_at, envelope, body)
    SELECT '${state}', n, now(), ${due}, ${state === 'delayed' ? due : 'NULL'}, '{}', ''
    FROM generate_series(1, ${ROWS}) AS n`;
  await database.rows(`
    ALTER TABLE ${table} SET (autovacuum_enabled = false);
    ${earlierState ? `${fill(earlierState, `now() - interval '1 day'`)}; ANALYZE ${table}; DELETE FROM ${table};` : ''}
    ${fill('delayed', `now() + interval '1 day'`)}`);
  return { table, pool, store };
}

/** `connection` must be in the transaction that `work` uses. */
async function rowsReadBy(connection, table, work) {
  const read = async () => {
    const text = 'SELECT seq_tup_read + idx_tup_fetch AS n FROM pg_stat_xact_user_tables WHERE relid = $1::regclass';
    return Number((await connection.query(text, [table])).rows[0].n);
  };
  const before = await read();
  await work();
  return (await read()) - before;
}

describe.each([undefined, 'ready', 'parked', 'held', 'delayed'])('with statistics of %s rows', (earlierState) => {
  it('counts the backlog without reading the delayed rows', async () => {
    const { table, pool, store } = await delayedAfter(earlierState);
    // The pool has one connection, so the poll joins this transaction.
    await pool.query('BEGIN');
    const rows = await rowsReadBy(pool, table, async () => {
      expect((await store.poll(Date.now(), [], true)).counts).toEqual({ backlog: 0, oldestAgeMs: 0, parked: 0 });
    });
    expect(rows).toBeLessThan(10);
  });

  it('cancels a delayed row without reading the others', async () => {
    const { table, pool, store } = await delayedAfter(earlierState);
    const { tx } = await begin(pool);
    const rows = await rowsReadBy(tx, table, async () => expect(await store.cancel(tx, '7')).toBe(true));
    expect(rows).toBeLessThan(10);
  });
});
