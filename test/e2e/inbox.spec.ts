import { describe, expect, it } from '@jest/globals';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { claimBatch } from '../../lib/dedupe/claim-batch.js';
import { digestOf } from '../../lib/dedupe/record-format.js';
import { MemoryDedupeStore } from '../../lib/index.js';
import { PostgresDedupeStore, PostgresOutbox } from '../../lib/postgres/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { begin, useSchema, withSettings } from '../support/database.js';
import { range, waitFor } from '../support/wait.js';

const database = useSchema();
const TERMS = { leaseMs: 60_000, ttlMs: 60_000 };
const newKey = () => ({ queue: 'orders', handler: 'charge', id: randomUUID() });
const write = (delivery, ids) => delivery.transaction().query('INSERT INTO effects SELECT unnest($1::text[])', [ids]);
const written = async (stem) =>
  (await database.rows('SELECT id FROM effects WHERE id LIKE $1', [`${stem}%`])).map(({ id }) => id).sort();

describe('batch with dedupe', () => {
  it.each(['PostgreSQL', 'memory'])('gives the handler only the new members, in %s', async (kind) => {
    const broker = await openBroker();
    const [queue, batches] = [broker.name(), []];
    const dedupeStore = kind === 'memory' ? new MemoryDedupeStore() : new PostgresDedupeStore(database.newPool());
    const record = (ids, delivery) => batches.push([ids, delivery.batch.map(({ messageId }) => messageId)]);
    const options = { queue, dedupe: true, batch: { size: 4, waitMs: 60_000 }, prefetch: 4 };
    const { events } = await startWorker(handler(options, record), { dedupeStore });
    const send = (ids) => broker.publishAll('', queue, ids, (id) => ({ messageId: id, contentType: 'text/plain' }));
    const settled = (count) => waitFor(() => events.handled.length + events.duplicate.length === count);
    for (const [at, ids] of ['abac', 'cdbe', 'abcd'].entries()) await send([...ids]).then(() => settled(4 * at + 4));
    expect(batches).toEqual(['abc', 'de'].map((ids) => [[...ids], [...ids]]));
    expect(events.duplicate).toHaveLength(7);
  });

  it('writes each once across two replicas, and keeps no key of a batch that failed', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const ids = range(120).map((n) => `${queue}-${n}`);
    const save = async (members, delivery) => {
      await write(delivery, members);
      if (members.includes(ids[7])) throw new Error('a bad member');
    };
    const options = { name: 'save', queue, dedupe: true, batch: { size: 20, waitMs: 10 }, maxRetries: 0, prefetch: 40 };
    const start = () =>
      startWorker(handler(options, save), { dedupeStore: new PostgresDedupeStore(database.newPool()) });
    const replicas = [await start(), await start()];
    const total = (name) => replicas.reduce((sum, { events }) => sum + events[name].length, 0);
    await broker.publishAll('', queue, [...ids, ...ids], (id) => ({ messageId: id, contentType: 'text/plain' }));
    await waitFor(() => total('handled') + total('duplicate') + total('deadLetter') === 240, 50_000);
    expect(await written(queue)).toEqual(ids.filter((id) => id !== ids[7]).sort());
    expect([total('handled'), total('deadLetter')]).toEqual([119, 2]);
  });

  it("takes no lock for each key of a large batch, and still keeps a rival's out", async () => {
    const [store, rival] = range(2).map(() => new PostgresDedupeStore(database.newPool()));
    const keys = range(1_000).map(newKey);
    const batch: any = await claimBatch(store, keys, TERMS);
    cleanUp(() => batch.release());
    const locks = await batch.transaction.query(`SELECT FROM pg_locks WHERE pid = pg_backend_pid()`);
    expect(locks.rowCount).toBeLessThan(20);
    const rivalling = claimBatch(rival, keys.toReversed(), TERMS);
    await batch.complete();
    expect((await rivalling).states).toEqual(keys.map(() => 'done'));
  });

  it("frees the other keys when a store of the user's own fails for one", async () => {
    const [inner, keys] = [new MemoryDedupeStore(), range(3).map(newKey)];
    const store = {
      claim: (key, terms) => (key === keys[1] ? Promise.reject(new Error('down')) : inner.claim(key, terms)),
    };
    await expect(claimBatch(store, keys, TERMS)).rejects.toThrow('down');
    expect((await claimBatch(inner, keys, TERMS)).states).toEqual(keys.map(() => 'claimed'));
  });
});

describe('the inbox in PostgreSQL', () => {
  it.each([undefined, 'serializable'])('fails no commit where the default is serializable, at %s', async (level) => {
    const broker = await openBroker();
    const queue = broker.name();
    const pool = database.newPool({
      connectionString: withSettings(database.url, 'default_transaction_isolation=serializable'),
    });
    const dedupeStore = new PostgresDedupeStore(pool, { isolationLevel: level as any });
    const { events } = await startWorker(
      handler({ queue, dedupe: true }, (id, delivery) => write(delivery, [id])),
      { dedupeStore },
    );
    const ids = range(300).map((n) => `${queue}-${n}`);
    await broker.publishAll('', queue, ids, (id) => ({ messageId: id, contentType: 'text/plain' }));
    await waitFor(() => events.handled.length === ids.length || events.retry.length);
    expect(events.retry).toEqual([]);
    expect(await written(queue)).toEqual(ids.sort());
  });

  it('gives way to a claim of the first release, and honours its record', async () => {
    const [pool, table, key] = [database.newPool(), database.newTable(), newKey()];
    const store = new PostgresDedupeStore(pool, { table });
    await (await claimBatch(store, [newKey()], TERMS)).release();
    const states = async () => {
      const batch = await claimBatch(store, [key, newKey()], TERMS);
      await batch.release();
      return [(await store.claim(key, TERMS)).state, ...batch.states];
    };
    const old = await begin(pool);
    await old.tx.query(
      `SELECT pg_advisory_xact_lock(x'${digestOf(key).slice(0, 16)}'::bigint # '${table}'::regclass::oid::bigint)`,
    );
    expect(await states()).toEqual(['busy', 'busy', 'claimed']);
    await old.tx.query(`INSERT INTO ${table} VALUES (decode($1, 'hex'), 'done', now() + '1 h')`, [digestOf(key)]);
    await old.end();
    expect(await states()).toEqual(['done', 'done', 'claimed']);
  });

  it('remembers a key for its whole time from the end of a long run', async () => {
    const [table, key] = [database.newTable(), newKey()];
    const claim: any = await new PostgresDedupeStore(database.newPool(), { table }).claim(key, {
      ...TERMS,
      ttlMs: 5_000,
    });
    const { rows } = await claim.transaction.query('SELECT pg_sleep(0.1), clock_timestamp()::text AS ended');
    await claim.complete();
    const kept = await database.rows(`SELECT FROM ${table} WHERE expires_at >= $1::timestamptz + '5 s'`, [
      rows[0].ended,
    ]);
    expect(kept).toHaveLength(1);
  });
});

describe('the SQL in the docs', () => {
  it.each([
    [
      'idempotency',
      'warren_dedupe',
      (pool, table) =>
        claimBatch(new PostgresDedupeStore(pool, { table }), [newKey()], TERMS).then((claim) => claim.release()),
    ],
    ['outbox', 'warren_outbox', (pool, table) => new PostgresOutbox(pool, { table }).stats(0)],
  ])('in %s.md makes the table that the library would', async (page, name, use) => {
    const [documented, created] = [database.newTable(), database.newTable()];
    const [, sql] = /```sql\n(CREATE TABLE[^`]+)```/.exec(readFileSync(`docs/${page}.md`, 'utf8'));
    await database.rows(sql.replaceAll(name, documented));
    await use(database.newPool(), created);
    const shapeOf = (table) =>
      database.rows(
        `SELECT concat_ws(' ', ordinal_position, column_name, data_type, is_nullable, column_default, identity_generation) AS line
         FROM information_schema.columns WHERE table_name = split_part($1, '.', 2)
         UNION ALL SELECT indisprimary || substring(pg_get_indexdef(indexrelid) FROM ' USING.*')
         FROM pg_index WHERE indrelid = $1::regclass ORDER BY line`,
        [table],
      );
    expect((await shapeOf(created)).length).toBeGreaterThan(4);
    expect(await shapeOf(documented)).toEqual(await shapeOf(created));
  });
});
