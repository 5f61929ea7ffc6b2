export type { IoRedisClient, NodeRedisClient, RedisStoreOptions } from '../common/redis-scripts.js';
export { RedisDedupeStore } from '../dedupe/redis-store.js';
export type { RedisDedupeStoreOptions } from '../dedupe/redis-store.js';
export { RedisRateLimitStore } from '../rate-limit/redis-store.js';
