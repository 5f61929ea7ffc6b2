import assert from 'node:assert/strict';
import { Redis } from 'ioredis';
import { MemoryDedupeStore } from 'nestjs-warren';
import type { DedupeStore } from 'nestjs-warren';
import * as redisStores from 'nestjs-warren/redis';
import { keyOf } from '../../order.js';
import type { Task } from '../../task.js';
import type { Prepared } from './prepared.js';

const prefix = `warren_bench_${process.pid}:`;

async function openRedis(): Promise<Redis> {
  const client = new Redis(process.env.REDIS_URL ?? assert.fail('REDIS_URL is not set'));
  await client.ping();
  return client;
}

async function closeRedis(client: Redis): Promise<void> {
  for await (const keys of client.scanStream({ match: `${prefix}*`, count: 10_000 }) as AsyncIterable<string[]>) {
    if (keys.length) await client.unlink(keys);
  }
  await client.quit();
}

/** Message ids are the orders' numbers, so the store must know the last one as done. */
export function dedupeWith(dedupeStore: DedupeStore, task: Task, close?: () => Promise<unknown>): Prepared {
  const [queue = ''] = task.queues;
  return {
    module: { dedupeStore, defaults: { dedupe: true } },
    async verifyAndClose() {
      const key = { queue, handler: queue, id: String(task.count - 1) };
      const { state } = await dedupeStore.claim(key, { leaseMs: 1_000, ttlMs: 1_000 });
      assert.equal(state, 'done', 'the dedupe store has no record of the last message');
      await close?.();
    },
  };
}

export const dedupeInMemory = (task: Task): Prepared => dedupeWith(new MemoryDedupeStore(), task);

export async function dedupeInRedis(task: Task): Promise<Prepared> {
  const client = await openRedis();
  return dedupeWith(new redisStores.RedisDedupeStore(client, { prefix }), task, () => closeRedis(client));
}

export async function limitRate({ feature, limit = 0 }: Task): Promise<Prepared> {
  const client = await openRedis();
  return {
    module: { rateLimitStore: new redisStores.RedisRateLimitStore(client, { prefix }) },
    handler: { rateLimit: { max: limit, perMs: 1_000, key: feature === 'rate-limit-by-key' ? keyOf : undefined } },
    async verifyAndClose() {
      assert.ok((await client.keys(`${prefix}*`)).length, 'the rate limit has booked nothing in Redis');
      await closeRedis(client);
    },
  };
}
