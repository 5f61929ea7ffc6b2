import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import * as fc from 'fast-check';
import { Redis } from 'ioredis';
import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { createClient } from 'redis';
import type { Claim, DedupeStore } from '../../lib/dedupe/dedupe-store.js';
import { MemoryDedupeStore } from '../../lib/dedupe/memory-store.js';
import { PostgresDedupeStore } from '../../lib/dedupe/postgres-store.js';
import { digestOf, doneRecord, readRecord } from '../../lib/dedupe/record-format.js';
import { RedisDedupeStore } from '../../lib/dedupe/redis-store.js';
import { startPostgres } from '../../scripts/services/postgres.js';
import { startProxy } from '../../scripts/services/proxy.js';
import { startRedis } from '../../scripts/services/redis.js';

const LONG = { leaseMs: 60_000, ttlMs: 60_000 };
const SHORT_LEASE = { ...LONG, leaseMs: 100 };
const PINNED_KEY = { queue: 'billing.orders', handler: 'OrdersController.charge', id: 'order-1' };
const PINNED_DIGEST = '308416aa9935a23b06fc0064d1fc74e4d871110c3df0af97a0351d96ce6d4a47';

const schema = `dedupe_${randomBytes(6).toString('hex')}`;
const prefix = `${schema}:`;
const table = `${schema}.records`;
const servers = [];
const cleanUps = [];
let redisUrl: string, postgresUrl: string, admin: pg.Pool;

async function provided(url, start) {
  if (url) return url;
  const server = await start();
  servers.push(server);
  return server.url;
}

beforeAll(async () => {
  [redisUrl, postgresUrl] = await Promise.all([
    provided(process.env.REDIS_URL, startRedis),
    provided(process.env.POSTGRES_URL, startPostgres),
  ]);
  admin = new pg.Pool({ connectionString: postgresUrl });
  await admin.query(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.effects (id text)`);
}, 240_000);

afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

afterAll(async () => {
  await admin.query(`DROP SCHEMA ${schema} CASCADE`);
  await admin.end();
  await Promise.all(servers.map((server) => server.stop()));
});

const newKey = (id: string = randomUUID()) => ({ queue: randomUUID(), handler: 'Orders.charge', id });
const times = <T>(count: number, make: (index: number) => T) => Array.from({ length: count }, (_, i) => make(i));

async function until(check) {
  const deadline = Date.now() + 20_000;
  for (;;) {
    const value = await check();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Never true: ${check}`);
    await sleep(10);
  }
}

/** A claim that the test leaves open is released after it. */
async function tryClaim(store: DedupeStore, key, terms = LONG) {
  const result = await store.claim(key, terms);
  if (result.state === 'claimed') cleanUps.push(() => result.release().catch(() => {}));
  return result as Claim & { transaction: pg.PoolClient };
}

async function claimed(store: DedupeStore, key, terms = LONG) {
  const claim = await tryClaim(store, key, terms);
  expect(claim.state).toBe('claimed');
  return claim;
}

function claimedOnceFree(store: DedupeStore, key): ReturnType<typeof claimed> {
  return until(async () => {
    const result = await tryClaim(store, key).catch(() => undefined);
    return result?.state === 'claimed' && result;
  });
}

async function proxyTo(url: string) {
  const proxy = await startProxy(url);
  cleanUps.push(proxy.stop);
  return proxy;
}

async function ioredisClient(url = redisUrl) {
  const client = new Redis(url, { maxRetriesPerRequest: null, lazyConnect: true }).on('error', () => {});
  cleanUps.push(() => client.disconnect());
  await client.connect();
  return client;
}

async function nodeRedisClient(url = redisUrl) {
  const client = createClient({ url }).on('error', () => {});
  cleanUps.push(() => client.destroy());
  return client.connect();
}

function newPool(options: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: postgresUrl, ...options });
  cleanUps.push(() => pool.end());
  return pool;
}

// Each `open` is another replica on the same data.
const sharedMemory = new MemoryDedupeStore();
const memory = { name: 'in memory', open: async () => sharedMemory };
const redisBackends = [ioredisClient, nodeRedisClient].map((connect) => ({
  name: `Redis through ${connect === ioredisClient ? 'ioredis' : 'node-redis'}`,
  url: () => redisUrl,
  open: async (url?, options?) => new RedisDedupeStore(await connect(url), { prefix, ...options }),
}));
const postgres = {
  name: 'PostgreSQL',
  url: () => postgresUrl,
  open: async (url = postgresUrl, options?) =>
    new PostgresDedupeStore(newPool({ connectionString: url }), { table, ...options }),
};

describe.each([memory, ...redisBackends, postgres])('every store: $name', ({ open }) => {
  it('is busy while a key is claimed, and done once it is completed', async () => {
    const [store, other, key] = [await open(), await open(), newKey()];
    const claim = await claimed(store, key);
    for (const asked of [store, other]) expect(await asked.claim(key, LONG)).toEqual({ state: 'busy' });
    await claim.complete();
    for (const asked of [store, other]) expect(await asked.claim(key, LONG)).toEqual({ state: 'done' });
  });

  it('frees a released key, which a late renewal does not take again', async () => {
    const [store, key] = [await open(), newKey()];
    const claim = await claimed(store, key);
    await claim.release();
    await claim.renew();
    await claimed(store, key);
  });

  it('gives one of many concurrent claimants the key', async () => {
    const [stores, key] = [await Promise.all(times(4, () => open())), newKey()];
    const results = await Promise.all(times(40, (i) => tryClaim(stores[i % 4], key)));
    expect(results.map(({ state }) => state).sort()).toEqual([...times(39, () => 'busy'), 'claimed']);
  });

  it('keeps apart keys that join to the same text, whatever they hold', async () => {
    const [store, queue] = [await open(), randomUUID()];
    const long = 'x'.repeat(100_000);
    const ids = ['', '\0', 'a\0b', 'a\0c', `'"; DROP TABLE x; --\\`, '\ud800', '\ud801', `${long}1`, `${long}2`];
    const keys = [
      ...ids.map((id) => ({ queue, handler: 'h', id })),
      ...['', ':', '\0', '","'].flatMap((joint) => [
        { queue, handler: `a${joint}b`, id: 'c' },
        { queue, handler: 'a', id: `b${joint}c` },
      ]),
      { queue: `${queue}2`, handler: 'h', id: '' },
    ];
    for (const [index, key] of keys.entries()) await (await claimed(store, key)).complete(String(index));
    for (const [index, key] of keys.entries()) {
      expect(await store.claim(key, LONG)).toEqual({ state: 'done', reply: String(index) });
    }
  });

  it('gives a reply back as it was', async () => {
    const store = await open();
    for (const reply of ['', 'claimed:x', `'$1\\"`, 'a\0é😀\ud800', 'r'.repeat(1_000_000)]) {
      const key = newKey();
      await (await claimed(store, key)).complete(reply);
      expect(await store.claim(key, LONG)).toEqual({ state: 'done', reply });
    }
  });

  it('lets a record expire, and the key be completed anew', async () => {
    const [store, key] = [await open(), newKey()];
    await (await claimed(store, key, { ...LONG, ttlMs: 50.5 })).complete('first');
    await (await claimedOnceFree(store, key)).complete('second');
    expect(await store.claim(key, LONG)).toEqual({ state: 'done', reply: 'second' });
  });

  it('lets a lease lapse, and its holder neither takes the key back nor frees it', async () => {
    const [store, other, key] = [await open(), await open(), newKey()];
    const lapsed = await claimed(store, key, SHORT_LEASE);
    const successor = await claimedOnceFree(other, key);
    await lapsed.renew().catch(() => {});
    await lapsed.release();
    expect(await store.claim(key, LONG)).toEqual({ state: 'busy' });
    await successor.release();
    await claimed(store, key);
  });

  it('holds a renewed claim past its first lease', async () => {
    const [store, other, key, clock] = [await open(), await open(), newKey(), newKey()];
    const claim = await claimed(store, key, { ...LONG, leaseMs: 1_000 });
    await claimed(store, clock, { ...LONG, leaseMs: 1_200 });
    await until(async () => {
      await claim.renew();
      expect(await other.claim(key, LONG)).toEqual({ state: 'busy' });
      return (await tryClaim(other, clock)).state === 'claimed';
    });
    await claim.complete();
  });

  it('refuses terms that are not times', async () => {
    const store = await open();
    await expect(store.claim(newKey(), { ...LONG, leaseMs: 0 })).rejects.toThrow(/leaseMs must be .* not 0/);
    await expect(store.claim(newKey(), { ...LONG, ttlMs: '1; --' as any })).rejects.toThrow(/ttlMs must be/);
  });
});

describe.each([memory, ...redisBackends])('stores without transactions: $name', ({ open }) => {
  it('marks a late success, which the next claimant cannot undo', async () => {
    const [store, key] = [await open(), newKey()];
    const late = await claimed(store, key, SHORT_LEASE);
    const successor = await claimedOnceFree(store, key);
    await late.complete('late');
    await successor.renew();
    await successor.release();
    expect(await store.claim(key, LONG)).toEqual({ state: 'done', reply: 'late' });
  });

  it('keeps the first of two replies', async () => {
    const [store, key] = [await open(), newKey()];
    const late = await claimed(store, key, SHORT_LEASE);
    await (await claimedOnceFree(store, key)).complete('first');
    await late.complete('second');
    expect(await store.claim(key, LONG)).toEqual({ state: 'done', reply: 'first' });
  });
});

describe.each([...redisBackends, postgres])('stores on a server: $name', ({ open, url }) => {
  it.each(['refuse', 'freeze'])('rejects while the network would %s, and recovers', async (fault) => {
    const proxy = await proxyTo(url());
    const [store, key] = [await open(proxy.url, { timeoutMs: 500 }), newKey()];
    await (await claimedOnceFree(store, newKey())).complete();
    proxy[fault]();
    await expect(store.claim(key, LONG)).rejects.toThrow();
    proxy.accept();
    proxy.thaw();
    await claimedOnceFree(store, key);
  });
});

describe('the stored format', () => {
  it('writes and reads any reply', async () => {
    const text = fc.string({ unit: fc.integer({ min: 0, max: 0xffff }).map((code) => String.fromCharCode(code)) });
    const roundTrip = fc.property(text, (reply) => {
      expect(readRecord(Buffer.from(doneRecord(reply)).toString())).toEqual({ state: 'done', reply });
    });
    await fc.assert(roundTrip, { seed: 1 });
  });

  it('is fixed in Redis', async () => {
    const client = await ioredisClient();
    const name = `warren:dedupe:${PINNED_DIGEST}`;
    // The client's own prefix keeps this run's keys apart while the store uses its default.
    const prefixed = client.duplicate({ keyPrefix: prefix });
    cleanUps.push(() => prefixed.disconnect());
    const claim = await claimed(new RedisDedupeStore(prefixed), PINNED_KEY);
    expect(await client.get(prefix + name)).toMatch(/^claimed:[\da-f-]{36}$/);
    await claim.complete('{"ok":true}');
    expect(await client.get(prefix + name)).toBe('done:"{\\"ok\\":true}"');
    expect(await client.pttl(prefix + name)).toBeGreaterThan(0);
  });

  it('is fixed in PostgreSQL', async () => {
    const store = new PostgresDedupeStore(newPool({ options: `-c search_path=${schema}` }));
    await (await claimed(store, PINNED_KEY)).complete();
    const { rows } = await admin.query(`SELECT * FROM ${schema}.warren_dedupe`);
    expect(rows).toEqual([{ key: Buffer.from(PINNED_DIGEST, 'hex'), record: 'done', expires_at: expect.anything() }]);
  });

  it('includes the lock, which replicas of different releases must agree on', async () => {
    await claimed(await postgres.open(), PINNED_KEY);
    const lock = `x'${PINNED_DIGEST.slice(0, 16)}'::bigint # '${table}'::regclass::oid::bigint`;
    expect((await admin.query(`SELECT pg_try_advisory_xact_lock(${lock}) AS won`)).rows).toEqual([{ won: false }]);
  });
});

describe('MemoryDedupeStore', () => {
  it('forgets the oldest finished keys to stay in bounds, and never a live claim', async () => {
    const [store, live, keys] = [new MemoryDedupeStore({ maxKeys: 10 }), newKey(), times(100, () => newKey())];
    await claimed(store, live);
    for (const key of keys) await (await claimed(store, key)).complete();
    expect(await store.claim(live, LONG)).toEqual({ state: 'busy' });
    for (const key of keys.slice(-9)) expect(await store.claim(key, LONG)).toEqual({ state: 'done' });
    await claimed(store, keys.at(-10));
  });

  it('refuses a claim while every key is in progress', async () => {
    const store = new MemoryDedupeStore({ maxKeys: 2 });
    await claimed(store, newKey());
    await claimed(store, newKey(), { ...LONG, leaseMs: 500 });
    await expect(store.claim(newKey(), LONG)).rejects.toThrow(/is full.*Raise maxKeys/);
    await claimedOnceFree(store, newKey());
  });
});

describe('RedisDedupeStore', () => {
  it('sends one command per operation', async () => {
    const client = await ioredisClient();
    const sent = jest.spyOn(client, 'sendCommand');
    const claim = await claimed(new RedisDedupeStore(client, { prefix }), newKey());
    await claim.renew();
    await claim.complete();
    expect(sent).toHaveBeenCalledTimes(3);
  });

  it('does not take a foreign value for a record', async () => {
    const [client, key] = [await ioredisClient(), newKey()];
    await client.set(prefix + digestOf(key), 'cached page', 'PX', 60_000);
    await expect(new RedisDedupeStore(client, { prefix }).claim(key, LONG)).rejects.toThrow(/not a dedupe record/);
  });

  it('says what to pass in place of a URL', () => {
    expect(() => new RedisDedupeStore('redis://:secret@localhost' as any)).toThrow(/takes a client/);
  });
});

describe('PostgresDedupeStore', () => {
  const write = (client, { id }) => client.query(`INSERT INTO ${schema}.effects VALUES ($1)`, [id]);
  const effects = async ({ id }) => (await admin.query(`SELECT FROM ${schema}.effects WHERE id = $1`, [id])).rowCount;

  async function claimAndWrite({ terms = LONG, url = postgresUrl } = {}) {
    const [pool, key] = [newPool({ connectionString: url }), newKey()];
    const store = new PostgresDedupeStore(pool, { table });
    const claim = await claimed(store, key, terms);
    await write(claim.transaction, key);
    return { pool, store, key, claim, transaction: claim.transaction };
  }

  async function expectRolledBack({ pool, key }) {
    await claimedOnceFree(await postgres.open(), key);
    expect(await effects(key)).toBe(0);
    await until(() => pool.idleCount === pool.totalCount);
  }

  it("commits the handler's writes with the key", async () => {
    const { key, claim } = await claimAndWrite();
    expect(await effects(key)).toBe(0);
    await claim.complete();
    expect(await effects(key)).toBe(1);
  });

  it('rolls them back on release', async () => {
    const work = await claimAndWrite();
    await work.claim.release();
    await expectRolledBack(work);
  });

  it('rejects completion after a statement has failed', async () => {
    const work = await claimAndWrite();
    await expect(work.transaction.query('SELECT 1/0')).rejects.toThrow(/division/);
    await work.claim.renew();
    await expect(work.claim.complete()).rejects.toThrow(/a statement in it had failed/);
    await expectRolledBack(work);
  });

  it('lets a handler recover with a savepoint', async () => {
    const { key, claim, transaction } = await claimAndWrite();
    await expect(transaction.query('SAVEPOINT part; SELECT 1/0')).rejects.toThrow(/division/);
    await transaction.query('ROLLBACK TO SAVEPOINT part');
    await claim.complete();
    expect(await effects(key)).toBe(1);
  });

  it('keeps the end of the transaction to itself', async () => {
    const work = await claimAndWrite();
    await expect(work.transaction.query(' commit')).rejects.toThrow(/Do not begin, end or release/);
    expect(() => work.transaction.release()).toThrow(/Do not begin, end or release/);
    await work.transaction.query('SELECT 1; ROLLBACK; BEGIN');
    await expect(work.claim.complete()).rejects.toThrow(/the handler had ended it/);
    await expectRolledBack(work);
  });

  it.each(['complete', 'release'])('refuses queries from the moment of %s', async (settle) => {
    const { key, claim, transaction } = await claimAndWrite();
    const settling = claim[settle]();
    await expect(write(transaction, key)).rejects.toThrow(/has ended/);
    await settling;
    await expect(write(transaction, key)).rejects.toThrow(/has ended/);
    expect(await new Promise((resolve) => transaction.query('SELECT 1', resolve))).toHaveProperty('message');
    expect(await effects(key)).toBe(settle === 'complete' ? 1 : 0);
  });

  it('frees the key and the connection of a hung handler', async () => {
    const work = await claimAndWrite({ terms: { ...LONG, leaseMs: 500 } });
    await expectRolledBack(work);
    await expect(write(work.transaction, work.key)).rejects.toThrow(/has ended/);
    await expect(work.claim.complete()).rejects.toThrow(/has ended/);
  });

  it('frees the key of a process that the server no longer hears from', async () => {
    const proxy = await proxyTo(postgresUrl);
    const work = await claimAndWrite({ url: proxy.url, terms: { ...LONG, leaseMs: 500 } });
    proxy.freeze();
    await claimedOnceFree(await postgres.open(), work.key);
    proxy.thaw();
    await expect(work.claim.complete()).rejects.toThrow();
    expect(await effects(work.key)).toBe(0);
  });

  it('releases a claim whose statement is stuck', async () => {
    const work = await claimAndWrite();
    const stuck = work.transaction.query('SELECT pg_sleep(600)').catch(() => 'failed');
    await work.claim.renew();
    await work.claim.release();
    expect(await stuck).toBe('failed');
    await expectRolledBack(work);
  });

  it('lives through the loss of busy and idle connections', async () => {
    const proxy = await proxyTo(postgresUrl);
    const { pool, store, key, claim } = await claimAndWrite({ url: proxy.url });
    await until(() => pool.idleCount > 0);
    proxy.cut();
    await until(() => pool.totalCount === 0);
    await expect(claim.complete()).rejects.toThrow(/has ended/);
    await claimedOnceFree(store, key);
    expect(await effects(key)).toBe(0);
  });

  it('runs 32 handlers that also use their pool of 10, through two stores', async () => {
    const pool = newPool({ max: 10 });
    const stores = times(2, () => new PostgresDedupeStore(pool, { table }));
    const id = randomUUID();
    const handle = async (index) => {
      const claim = await claimed(stores[index % 2], newKey());
      await pool.query('SELECT pg_sleep(0.01)');
      await write(claim.transaction, { id });
      await claim.complete();
    };
    await Promise.all(times(32, handle));
    expect(await effects({ id })).toBe(32);
  });

  it('answers busy while claims hold all of its connections', async () => {
    const [store, key] = [new PostgresDedupeStore(newPool({ max: 2 }), { table }), newKey()];
    await claimed(store, key);
    expect(await store.claim(key, LONG)).toEqual({ state: 'busy' });
  });

  it('adds two round trips to a message', async () => {
    const { store, claim, pool } = await claimAndWrite();
    await claim.complete();
    await until(() => pool.idleCount === pool.totalCount);
    // Each connection prepares the claim once.
    await (await claimed(store, newKey())).complete();
    const sent = jest.spyOn(pg.Client.prototype, 'query');
    cleanUps.push(() => sent.mockRestore());
    await (await claimed(store, newKey())).complete();
    expect(sent).toHaveBeenCalledTimes(2);
  });

  it('creates its table from many replicas at once', async () => {
    const pools = times(6, () => newPool());
    await Promise.all(pools.map((pool) => pool.query('SELECT 1')));
    for (const name of times(5, (round) => `${schema}.raced_${round}`)) {
      const stores = pools.map((pool) => new PostgresDedupeStore(pool, { table: name }));
      await Promise.all(stores.map(async (store) => (await claimed(store, newKey())).complete()));
      expect((await admin.query(`SELECT FROM pg_index WHERE indrelid = '${name}'::regclass`)).rowCount).toBe(2);
    }
  });

  it('names a table that is missing', async () => {
    const store = await postgres.open(postgresUrl, { table: `${schema}.absent`, createTable: false });
    await expect(store.claim(newKey(), LONG)).rejects.toThrow(/"absent" does not exist\. Create it/);
  });

  it('deletes expired rows a batch at a time, and no others', async () => {
    const name = `${schema}.purged`;
    const [store, key] = [await postgres.open(postgresUrl, { table: name }), newKey()];
    const count = async () => (await admin.query(`SELECT FROM ${name}`)).rowCount;
    const claimMany = async () => {
      for (let done = 0; done < 500; done++) await store.claim(key, LONG);
    };
    await admin.query(`
      CREATE TABLE ${name} (key bytea PRIMARY KEY, record text NOT NULL, expires_at timestamptz NOT NULL);
      INSERT INTO ${name} SELECT int4send(n), 'done', now() - interval '1 s' FROM generate_series(1, 1500) n`);
    await (await claimed(store, key)).complete();
    await until(async () => (await count()) === 501);
    await claimMany();
    await until(async () => (await count()) === 1);
    expect(await store.claim(key, LONG)).toEqual({ state: 'done' });
  });

  it('refuses what it cannot work with', () => {
    expect(() => new PostgresDedupeStore(new pg.Client() as any)).toThrow(/takes a pool/);
    expect(() => new PostgresDedupeStore(newPool({ max: 1 }))).toThrow(/max of 2 or more/);
    expect(() => new PostgresDedupeStore(newPool(), { table: 'x"; DROP TABLE y' })).toThrow(/table is .*lower-case/);
  });
});
