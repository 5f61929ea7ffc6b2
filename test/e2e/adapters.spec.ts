import { describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { claimBatch } from '../../lib/dedupe/claim-batch.js';
import { drizzle, kysely, mikroOrm, PostgresDedupeStore, prisma, typeorm } from '../../lib/postgres/index.js';
import { handler } from '../support/app.js';
import { json, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { useSchema, withSettings } from '../support/database.js';
import { orms } from '../support/orms.js';
import { startOutbox } from '../support/outbox.js';
import { latch, range, waitFor } from '../support/wait.js';

const database = useSchema();
const TERMS = { leaseMs: 60_000, ttlMs: 60_000 };
const newKey = () => ({ queue: 'orders', handler: 'charge', id: randomUUID() });

async function claim(store, key, terms = TERMS) {
  const result = await store.claim(key, terms);
  if (result.state === 'claimed') cleanUp(() => result.release());
  return result;
}

describe.each(orms)('the inbox on $name', ({ name, open }) => {
  async function setUp(options = {}, url = database.url) {
    const orm = await open(url, database.schema);
    return { orm, key: newKey(), store: new PostgresDedupeStore(orm.adapter, options) };
  }
  const rival = () => new PostgresDedupeStore(database.newPool());
  const freed = (key, store = rival()) => waitFor(async () => (await claim(store, key)).state === 'claimed');

  it("commits the library's own writes with the key and its reply, or neither", async () => {
    const { orm, store, key } = await setUp();
    const failed = await claim(store, key);
    await orm.write(failed.transaction, key.id);
    expect(await rival().claim(key, TERMS)).toEqual({ state: 'busy' });
    await failed.release();
    expect(await database.effects(key.id)).toBe(0);

    const retried = await claim(store, key);
    await retried.run(() => orm.write(orm.ambient ?? retried.transaction, key.id));
    await retried.renew();
    expect(await database.effects(key.id)).toBe(0);
    await retried.complete('what? $1');
    expect(await database.effects(key.id)).toBe(1);
    expect(await store.claim(key, TERMS)).toEqual({ state: 'done', reply: 'what? $1' });
  });

  it('does not report a commit after a failed statement that the handler swallowed', async () => {
    const { orm, store, key } = await setUp();
    const held = await claim(store, key);
    await orm.write(held.transaction, key.id);
    await expect(orm.raw(held.transaction, 'SELECT 1/0')).rejects.toThrow();
    await expect(held.complete()).rejects.toThrow(/a statement in it had failed/);
    expect((await claim(store, key)).state).toBe('claimed');
    expect(await database.effects(key.id)).toBe(0);
  });

  if (name !== 'pg' && name !== 'Kysely') {
    it('lets a nested transaction fail alone', async () => {
      const { orm, store, key } = await setUp();
      const held = await claim(store, key);
      await orm.write(held.transaction, key.id);
      await expect(orm.nested(held.transaction, (inner) => orm.raw(inner, 'SELECT 1/0'))).rejects.toThrow();
      await held.complete();
      expect(await database.effects(key.id)).toBe(1);
    });
  }

  it.each(['its lease lapses', 'it is given up'])('lets a hung handler write nothing once %s', async (end) => {
    const { orm, store, key } = await setUp();
    const held = await claim(store, key, end === 'it is given up' ? TERMS : { ...TERMS, leaseMs: 150 });
    const hang = latch();
    const running = held.run(() => hang.opened.then(() => orm.write(held.transaction, key.id)));
    if (end === 'it is given up') await held.release();
    await freed(key);
    hang.open();
    await expect(running).rejects.toThrow();
    await expect(held.complete()).rejects.toThrow(/has ended/);
    expect(await database.effects(key.id)).toBe(0);
  });

  it('lives through the loss of a connection that a handler holds', async () => {
    const session = randomUUID();
    const { orm, store, key } = await setUp({}, withSettings(database.url, `application_name=${session}`));
    const held = await claim(store, key);
    await orm.write(held.transaction, key.id);
    await database.rows(
      `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
       WHERE application_name = $1 AND backend_xid IS NOT NULL AND state = 'idle in transaction'`,
      [session],
    );
    await freed(key);
    await expect(held.complete()).rejects.toThrow(/commit failed/);
    expect(await database.effects(key.id)).toBe(0);
    await waitFor(() => claim(store, newKey()).catch(() => false));
  });

  it('runs 32 handlers that take more connections from the default pool', async () => {
    const { orm, store } = await setUp();
    const id = randomUUID();
    const query = () => orm.raw(orm.plain, 'SELECT 1');
    const handle = async (at) => {
      const held = await claim(store, newKey());
      await (name === 'pg' ? query() : orm.transaction(query));
      await orm.write(held.transaction, `${id}-${at}`);
      await held.complete();
    };
    await Promise.all(range(32).map(handle));
    expect(await database.rows('SELECT FROM effects WHERE id LIKE $1', [`${id}%`])).toHaveLength(32);
  });

  it('is read committed where the default is serializable, unless told otherwise', async () => {
    const url = withSettings(database.url, 'default_transaction_isolation=serializable');
    const { orm, store } = await setUp({}, url);
    for (const [asked, level] of [
      [store, 'read committed'],
      [new PostgresDedupeStore(orm.adapter, { isolationLevel: 'repeatable read' }), 'repeatable read'],
    ]) {
      const [held, id] = [await claim(asked, newKey()), randomUUID()];
      await orm.raw(
        held.transaction,
        `INSERT INTO effects VALUES ('${id}' || current_setting('transaction_isolation'))`,
      );
      await held.complete();
      expect(await database.effects(id + level)).toBe(1);
    }
  });

  it('claims the free keys of a batch in one transaction', async () => {
    const { orm, store } = await setUp();
    const [done, busyHere, busyThere, ...free] = range(6).map(newKey);
    await (await claim(store, done)).complete();
    await Promise.all([claim(store, busyHere), claim(rival(), busyThere)]);
    const batch = await claimBatch(store, [free[0], done, busyHere, free[1], busyThere, free[2]], TERMS);
    cleanUp(() => batch.release());
    expect(batch.states).toEqual(['claimed', 'done', 'busy', 'claimed', 'busy', 'claimed']);
    expect(await rival().claim(free[1], TERMS)).toEqual({ state: 'busy' });
    await orm.write(batch.transaction, done.id);
    await batch.complete();
    expect(await database.effects(done.id)).toBe(1);
    expect((await claimBatch(store, free, TERMS)).states).toEqual(['done', 'done', 'done']);
  });

  it('goes on where a pooler does not keep prepared statements', async () => {
    const { orm, store } = await setUp();
    for (const key of range(4).map(newKey)) {
      const held = await claim(store, key);
      await orm.raw(held.transaction, 'DEALLOCATE ALL');
      await held.complete();
      expect(await store.claim(key, TERMS)).toEqual({ state: 'done' });
    }
  });

  it('names a table that is missing', async () => {
    const { store, key } = await setUp({ table: 'absent', createTable: false });
    await expect(store.claim(key, TERMS)).rejects.toThrow(/"absent" does not exist\. Create it/);
  });
});

describe.each(orms)('the outbox on $name', ({ open }) => {
  async function setUp(optionsFor: any = () => ({})) {
    const [orm, broker] = await Promise.all([open(database.url, database.schema), openBroker()]);
    const queue = broker.name();
    await (await broker.channel()).assertQueue(queue);
    const app = await startOutbox(orm.adapter, { table: database.newTable(), ...optionsFor(orm, broker) });
    return { ...app, orm, broker, queue };
  }

  it('sends what a transaction commits, as it was given, and nothing from any other handle', async () => {
    const { orm, outbox, broker, queue } = await setUp();
    const [kept, undone] = [randomUUID(), randomUUID()];
    const text = `'?' \\? ?? $1 $& "\\ \0 é😀`;
    const body = Buffer.from(range(256));
    const headers = { text, bytes: body, big: 2n ** 60n, nested: { bytes: 'a', list: [1.5, null, { table: true }] } };
    const save = async (tx, id) => {
      await orm.write(tx, id);
      return outbox.publish(tx, '', queue, body, { key: text, messageId: id + text, headers, priority: 3 });
    };
    let ended;
    const failing = orm.transaction((tx) => save((ended = tx), undone).then(() => Promise.reject(new Error('undo'))));
    await expect(failing).rejects.toThrow('undo');
    await expect(outbox.publish(ended, '', queue, 'late')).rejects.toThrow();
    await expect(outbox.publish(orm.plain, '', queue, 'plain')).rejects.toThrow(/needs an open transaction.* Pass /);
    await expect(outbox.publish({}, '', queue, 'nothing')).rejects.toThrow(/needs an open transaction/);
    expect(await orm.transaction((tx) => save(tx, kept))).toBe(kept + text);

    const [{ content, properties }] = await broker.take(queue);
    expect(content).toEqual(body);
    expect(properties).toMatchObject({ messageId: kept + text, priority: 3, deliveryMode: 2 });
    expect(properties.headers).toEqual({ ...headers, big: 2 ** 60 });
    await waitFor(async () => (await outbox.stats()).backlog === 0);
    expect([await broker.count(queue), await database.effects(kept), await database.effects(undone)]).toEqual([
      0, 1, 0,
    ]);
  });

  it('keeps transactions apart that share a handle for whichever is current', async () => {
    const { orm, outbox, broker, queue } = await setUp();
    const [current, allOpen] = [new AsyncLocalStorage<any>(), latch()];
    const member = (tx, name) => (typeof tx[name] === 'function' ? tx[name].bind(tx) : tx[name]);
    const shared = orm.ambient ?? new Proxy({}, { get: (_, name) => member(current.getStore(), name) });
    let opened = 0;
    const work = async (n) => {
      if (++opened === 4) allOpen.open();
      await allOpen.opened;
      await Promise.all([n, n + 10].map((payload) => outbox.publish(shared, '', queue, payload)));
      if (n % 2) throw new Error('undo');
    };
    await Promise.allSettled(range(4).map((n) => orm.transaction((tx) => current.run(tx, work, n))));
    await outbox.flush();
    expect(await broker.count(queue)).toBe(4);
    expect(new Set((await broker.take(queue, 4)).map(json))).toEqual(new Set([0, 10, 2, 12]));
  });

  it('cancels, parks, lists, retries and discards', async () => {
    const { orm, outbox, broker, queue } = await setUp();
    const add = (to, n, options) => orm.transaction((tx) => outbox.publish(tx, '', to, n, options));
    const delayed = await add(queue, 0, { delayMs: 3_600_000 });
    const cancel = () => orm.transaction((tx) => outbox.cancel(tx, delayed));
    expect([await cancel(), await cancel()]).toEqual([true, false]);

    // The broker cannot be sent a header of an unknown type.
    await add(queue, 1, { key: 'a?', headers: { odd: { '!': 'what?', value: 1 } } });
    await add(queue, 2, { key: 'a?' });
    const [parked] = await waitFor(async () => (await outbox.parked()).some(({ held }) => held) && outbox.parked());
    expect(parked).toMatchObject({ key: 'a?', routingKey: queue, attempts: 1, held: 1 });
    expect(await outbox.retry([parked.id])).toBe(1);
    await waitFor(async () => (await outbox.parked())[0]?.attempts === 2);
    expect(await outbox.discard([parked.id])).toBe(1);
    expect((await broker.take(queue)).map(json)).toEqual([2]);

    await add(queue, 3, { headers: { odd: { '!': 'what?', value: 1 } } });
    const keyless = await waitFor(async () => (await outbox.parked())[0]);
    expect(await outbox.discard([keyless.id])).toBe(1);
  });

  it('makes consuming, writing and publishing one step', async () => {
    const id = randomUUID();
    let input;
    const { orm, outbox, broker, queue, events } = await setUp((orm, broker) => {
      input = broker.name();
      const handlers = handler({ queue: input, dedupe: true }, (_, delivery) => handle(delivery));
      return { handlers, module: { dedupeStore: new PostgresDedupeStore(orm.adapter) } };
    });
    async function handle(delivery) {
      await orm.write(delivery.transaction(), id);
      await outbox.publish(delivery.transaction(), '', queue, delivery.attempt);
      if (delivery.attempt === 1) throw new Error('once');
    }
    await broker.publish('', input, {}, { messageId: id });
    expect((await broker.take(queue)).map(json)).toEqual([2]);
    await broker.publish('', input, {}, { messageId: id });
    await waitFor(async () => events.duplicate.length === 1 && (await outbox.stats()).backlog === 0);
    expect([await database.effects(id), await broker.count(queue)]).toEqual([1, 0]);
  });
});

it('says what each adapter takes', () => {
  for (const adapter of [typeorm, prisma, drizzle, kysely, mikroOrm]) {
    for (const wrong of [undefined, {}, database.admin]) {
      expect(() => adapter(wrong as any)).toThrow(`${adapter.name}() takes`);
    }
  }
  expect(() => new PostgresDedupeStore({} as any)).toThrow(/takes a pool.* or an adapter/);
});
