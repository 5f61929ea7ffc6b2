import { describe, expect, it } from '@jest/globals';
import { json, openProxy } from '../support/broker.js';
import { begin, inTransaction, useSchema } from '../support/database.js';
import { outboxScene, startOutbox } from '../support/outbox.js';
import { range, waitFor } from '../support/wait.js';

const database = useSchema();
const scene = (options?) => outboxScene(database, options);

/** The numbers that arrive for each key, as they come. */
async function collect(broker, queue) {
  const byKey: Record<string, number[]> = {};
  const record = (message) => message && (byKey[json(message).key] ??= []).push(json(message).n);
  await (await broker.channel()).consume(queue, record, { noAck: true });
  return byKey;
}

describe('the order of a key in the outbox', () => {
  it.each([
    ['COMMIT', [1, 2]],
    ['ROLLBACK', [2]],
  ])('waits for an earlier transaction to %s, which blocks no writer and no other key', async (end, expected) => {
    const { outbox, pool, queue, add, take, broker } = await scene();
    const slow = await begin(pool);
    await outbox.publish(slow.tx, '', queue, 1, { key: 'a' });
    await add(2, { key: 'a' });
    await add(3, { key: 'b' });
    expect(await take()).toEqual([3]);
    await outbox.flush();
    expect(await broker.count(queue)).toBe(0);
    await slow.end(end);
    expect(await take(expected.length)).toEqual(expected);
  });

  it('holds for a transaction with more keys than the server has locks, and past 2^32 ids', async () => {
    const { outbox, pool, queue, add, take, table, broker } = await scene();
    await add(0);
    await take();
    await database.rows(`ALTER TABLE ${table} ALTER id RESTART ${2 ** 32 - 100}`);
    const large = await begin(pool);
    await Promise.all(range(300).map((key) => outbox.publish(large.tx, '', queue, key, { key })));
    const { rows } = await large.tx.query(
      `SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'`,
    );
    expect(rows.length).toBeLessThan(100);
    await add(1_000, { key: 299 });
    await add(-1);
    expect(await take()).toEqual([-1]);
    await outbox.flush();
    expect(await broker.count(queue)).toBe(0);
    await large.end();
    expect((await take(301)).filter((n) => n >= 299)).toEqual([299, 1_000]);
  });

  it('holds while a full queue refuses some messages and takes others, and parks none', async () => {
    const { outbox, pool, declare, broker } = await scene();
    const queue = await declare(undefined, { 'x-max-length-bytes': 1_000, 'x-overflow': 'reject-publish' });
    await broker.publish('', queue, { key: 'filler', n: 0, padding: 'x'.repeat(600) });
    const payloads = range(20).map((n) => ({ key: 'a', n, padding: 'x'.repeat(n === 2 ? 500 : 0) }));
    await inTransaction(pool, (tx) =>
      Promise.all(payloads.map((one) => outbox.publish(tx, '', queue, one, { key: 'a' }))),
    );
    await waitFor(async () => (await outbox.flush()).nextDueAt);
    expect(await broker.count(queue)).toBe(3);
    const arrived = await collect(broker, queue);
    await waitFor(() => arrived.a?.length >= 20);
    expect(arrived.a).toEqual(range(20));
    expect(await outbox.parked()).toEqual([]);
  });

  it('holds behind a parked row, while other keys go on, until that is retried', async () => {
    const { outbox, pool, queue, broker, add, declare, server, logs } = await scene();
    const [missing, noExchange, arrived] = [broker.name(), broker.name(), await collect(broker, queue)];
    const messageId = await add({ key: 'a', n: 0 }, { key: 'a' }, missing);
    await inTransaction(pool, (tx) => outbox.publish(tx, noExchange, 'k', {}));
    await inTransaction(pool, (tx) =>
      Promise.all(range(1_100).map((n) => outbox.publish(tx, '', queue, { key: 'a', n }, { key: 'a' }))),
    );
    await add({ key: 'b', n: 0 }, { key: 'b' });
    await waitFor(() => server.health().outbox.parked === 2);
    await add({ key: 'a', n: 1_100 }, { key: 'a' });
    await add({ key: 'b', n: 1 }, { key: 'b' });
    await waitFor(() => arrived.b?.length === 2);
    // A message arrives before its turn has committed.
    await outbox.flush();
    expect(arrived).toEqual({ b: [0, 1] });
    const parked = await outbox.parked();
    expect(parked).toMatchObject([
      { messageId, key: 'a', routingKey: missing, held: 1_101, reason: expect.stringMatching(/reached no queue/) },
      { exchange: noExchange, key: undefined, held: 0, reason: expect.stringMatching(/no such exchange/) },
    ]);
    expect(await outbox.parked({ after: parked[0].id })).toHaveLength(1);
    expect(logs.join()).toMatch(/has parked the message in row 1, and later ones with the key 'a' wait/);

    await declare(missing);
    expect(await outbox.retry()).toBe(2);
    await add({ key: 'a', n: 1_101 }, { key: 'a' });
    await waitFor(() => arrived.a?.length >= 1_102, 50_000);
    expect(arrived.a).toEqual(range(1_102));
    expect(await broker.count(missing)).toBe(1);
  });

  it('goes on after a parked row was deleted by hand', async () => {
    const { add, take, table, states, replica, app } = await scene();
    await add(1, { key: 'a', headers: { odd: { '!': 'unknown', value: 1 } } });
    await add(2, { key: 'a' });
    await waitFor(async () => String(await states()) === 'parked,held');
    await app.close();
    await database.rows(`DELETE FROM ${table} WHERE state = 'parked'`);
    await replica();
    expect(await take()).toEqual([2]);
  });

  it('does not send again what was confirmed after its turn', async () => {
    const proxy = await openProxy();
    const { add, take, states, broker, queue } = await scene({ module: { url: proxy.url } });
    await add(0);
    await take();
    await waitFor(async () => (await states()).length === 0);
    proxy.freeze();
    await add(1, { key: 'a' });
    await add(2, { key: 'a' });
    await waitFor(async () => (await states())[0] === 'refused');
    proxy.thaw();
    await waitFor(async () => (await states()).length === 0);
    expect([await take(2), await broker.count(queue)]).toEqual([[1, 2], 0]);
  });

  it('holds for overlapping writers and three relays that keep losing the broker and the database', async () => {
    const { outbox, pool, queue, broker, table, states } = await scene({ relay: false });
    const proxies = await Promise.all(range(3).map(() => openProxy()));
    for (const { url } of proxies) await startOutbox(database.newPool({ max: 1 }), { table, module: { url } });
    const arrived = await collect(broker, queue);
    const [keys, count] = [['a', 'b', 'c'], 60];
    const write = async (key) => {
      for (let n = 0; n < count; n += 2) {
        const [first, second] = [await begin(pool), await begin(pool)];
        await outbox.publish(first.tx, '', queue, { key, n }, { key });
        await outbox.publish(second.tx, '', queue, { key, n: n + 1 }, { key });
        await second.end();
        if (n % 10 === 4) proxies[n % 3].cut();
        await database.rows(
          `SELECT pg_terminate_backend(pid) FROM pg_locks
           WHERE $1 AND locktype = 'advisory' AND objsubid = 1 AND objid = $2::regclass::oid`,
          [n % 10 === 8, table],
        );
        await first.end();
      }
    };
    await Promise.all(keys.map(write));
    await waitFor(async () => (await states()).length === 0 && keys.every((key) => arrived[key]?.includes(count - 1)));
    for (const key of keys) expect([...new Set(arrived[key])]).toEqual(range(count));
  });
});
