import { randomUUID } from 'node:crypto';
import { describe, expect, it, jest } from '@jest/globals';
import { Redis } from 'ioredis';
import { createClient } from 'redis';
import { digestOf } from '../../lib/dedupe/record-format.js';
import { MemoryRateLimitStore } from '../../lib/rate-limit/memory-store.js';
import { RedisDedupeStore, RedisRateLimitStore } from '../../lib/redis/index.js';
import { startProxy } from '../../scripts/services/proxy.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

const MINUTE = 60_000;
const TERMS = { leaseMs: MINUTE, ttlMs: MINUTE };
const ONE_A_MINUTE = { max: 1, perMs: MINUTE };

function ioredis(url = process.env.REDIS_URL) {
  const client = new Redis(url).on('error', () => {});
  cleanUp(() => client.disconnect());
  return client;
}

function nodeRedis(RESP) {
  const client = createClient({ url: process.env.REDIS_URL, RESP });
  cleanUp(() => client.destroy());
  return client.connect();
}

const clients = [
  { name: 'ioredis', connect: async () => ioredis() },
  { name: 'node-redis', connect: () => nodeRedis(2) },
  { name: 'node-redis with RESP3', connect: () => nodeRedis(3) },
];

// Each `open` is another replica on the same data.
const memory = new MemoryRateLimitStore();
const rateStores = [
  { name: 'memory', open: async () => memory },
  ...clients.map(({ name, connect }) => ({ name, open: async () => new RedisRateLimitStore(await connect()) })),
];
const rateKey = (key = '') => ({ queue: randomUUID(), handler: 'send', key });

describe.each(rateStores)('every rate limit store: $name', ({ open }) => {
  it('grants evenly spaced starts, the first at once, as far as the horizon', async () => {
    const store = await open();
    const rate = { max: 3, perMs: 10_000 };
    const spaced = (count) => range(count).map((place) => place * (10_000 / 3));
    expect(await store.reserve(rateKey(), rate, 100, 7_000)).toEqual({ startsInMs: spaced(3), nextInMs: 10_000 });
    expect((await store.reserve(rateKey(), rate, 2, MINUTE)).startsInMs).toEqual(spaced(2));
  });

  it('gives each start to one replica', async () => {
    const [stores, key] = [await Promise.all(range(3).map(open)), rateKey()];
    const answers = await Promise.all(range(12).map((n) => stores[n % 3].reserve(key, ONE_A_MINUTE, 1, 4.5 * MINUTE)));
    const minutes = answers.flatMap(({ startsInMs }) => startsInMs.map((ms) => Math.round(ms / MINUTE)));
    expect(minutes.sort()).toEqual(range(5));
  });

  it('books nothing when it refuses, and says when to come back', async () => {
    const [store, key] = [await open(), rateKey()];
    await store.reserve(key, ONE_A_MINUTE, 1, 0);
    for (let tries = 0; tries < 3; tries++) {
      const { startsInMs, nextInMs } = await store.reserve(key, ONE_A_MINUTE, 5, 100);
      expect([startsInMs, Math.round(nextInMs / MINUTE)]).toEqual([[], 1]);
    }
  });

  it('saves up no burst while it is idle', async () => {
    const [store, key, rate] = [await open(), rateKey(), { max: 1_000, perMs: 1_000 }];
    await store.reserve(key, rate, 20, 20);
    const granted = await waitFor(async () => (await store.reserve(key, rate, 100, 0)).startsInMs.length);
    expect(granted).toBe(1);
  });

  it('limits each key by itself, whatever its text', async () => {
    const [store, queue] = [await open(), randomUUID()];
    const keys = [
      ...['', 'a', '{a}', '\udcfe', '\udcff', 'x'.repeat(100_000)].map((key) => ({ queue, handler: 'h', key })),
      { queue, handler: 'a:b', key: 'c' },
      { queue, handler: 'a', key: 'b:c' },
    ];
    for (const key of keys) expect((await store.reserve(key, ONE_A_MINUTE, 1, 0)).startsInMs).toEqual([0]);
  });
});

it('MemoryRateLimitStore forgets idle keys, and no busy one', async () => {
  let now = 0;
  const [store, busy] = [new MemoryRateLimitStore(() => now), rateKey()];
  await store.reserve(busy, ONE_A_MINUTE, 1, 0);
  for (; now < 5_000; now++) await store.reserve(rateKey(), { max: 1, perMs: 1 }, 1, 0);
  expect(store['nextStarts'].size).toBeLessThanOrEqual(1_000);
  expect(await store.reserve(busy, ONE_A_MINUTE, 1, 0)).toEqual({ startsInMs: [], nextInMs: MINUTE - now });
});

describe('RedisRateLimitStore', () => {
  it("keeps the next start on Redis's clock, in a key that expires soon after it", async () => {
    const [client, prefix] = [ioredis(), `${randomUUID()}:`];
    await new RedisRateLimitStore(client, { prefix }).reserve(
      { queue: 'q', handler: 'h', key: 'k' },
      ONE_A_MINUTE,
      1,
      0,
    );
    const name = `${prefix}7c220ed9fb6dc5e65016b22123f92fb98d1b24e6a2926bdf23c63efb9762e4da`;
    const [seconds] = await client.time();
    expect(Math.round((Number(await client.get(name)) - Number(seconds) * 1_000) / MINUTE)).toBe(1);
    expect(Math.round((await client.pttl(name)) / MINUTE)).toBe(1);
  });

  it('rejects while Redis does not answer', async () => {
    const proxy = await startProxy(process.env.REDIS_URL);
    cleanUp(() => proxy.stop());
    proxy.freeze();
    const store = new RedisRateLimitStore(ioredis(proxy.url), { timeoutMs: 50 });
    await expect(store.reserve(rateKey(), ONE_A_MINUTE, 1, 0)).rejects.toThrow('Redis did not answer');
  });

  it('names a wrong client or option, and no password', () => {
    expect(() => new RedisRateLimitStore('redis://:secret@cache' as any)).toThrow(
      /^RedisRateLimitStore takes a client/,
    );
    expect(() => new RedisRateLimitStore(ioredis(), { timeoutMs: 0 })).toThrow('timeoutMs is 0; set it to');
  });
});

describe.each(clients)('RedisDedupeStore through $name', ({ connect }) => {
  const keys = (count, queue = randomUUID()) => range(count).map((n) => ({ queue, handler: 'h', id: String(n) }));
  const claimAll = (store, some): Promise<any[]> => Promise.all(some.map((key) => store.claim(key, TERMS)));

  it('takes the claims, completions and releases of one tick in one call, in their order', async () => {
    const [client, some] = [await connect(), keys(100)];
    const calls = jest.spyOn(client as any, 'eval');
    const store = new RedisDedupeStore(client);

    const claims = await claimAll(store, [...some, some[0]]);
    expect(claims.map(({ state }) => state)).toEqual([...some.map(() => 'claimed'), 'busy']);
    const ended = some.map((_, n) => (n % 2 ? claims[n].complete(String(n)) : claims[n].release()));
    const [again] = await Promise.all([claimAll(store, some), ...ended]);

    expect(again).toMatchObject(
      some.map((_, n) => (n % 2 ? { state: 'done', reply: String(n) } : { state: 'claimed' })),
    );
    expect(calls).toHaveBeenCalledTimes(2);
  });

  it('fails only the claims whose keys hold something else', async () => {
    const [other, some] = [ioredis(), keys(4)];
    const [, list, empty] = some.map((key) => `warren:dedupe:${digestOf(key)}`);
    await other.multi().rpush(list, 'x').pexpire(list, MINUTE).set(empty, '', 'PX', MINUTE).exec();
    const store = new RedisDedupeStore(await connect());
    const outcomes = await Promise.allSettled(some.map((key) => store.claim(key, TERMS)));
    expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'rejected', 'fulfilled']);
  });

  it('sends one key at a time when it is told to', async () => {
    const client = await connect();
    const calls = jest.spyOn(client as any, 'eval');
    await claimAll(new RedisDedupeStore(client, { oneKeyPerCall: true }), keys(5));
    expect(calls).toHaveBeenCalledTimes(5);
  });
});
