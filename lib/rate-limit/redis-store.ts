import { RedisScripts } from '../common/redis-scripts.js';
import type { IoRedisClient, NodeRedisClient, RedisStoreOptions } from '../common/redis-scripts.js';
import type { Rate, RateLimitKey, RateLimitStore, Reservation } from './rate-limit-store.js';
import { intervalOf, nameOf, reservationFrom } from './schedule.js';

// The key holds the next free start, in milliseconds since 1970 on Redis's clock, and expires once that has passed.
// Redis cuts a script's numbers to integers, so fractions travel as text.
const RESERVE = `local interval, count, horizon = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local first = math.max(0, (tonumber(redis.call('GET', KEYS[1])) or now) - now)
local granted = math.max(0, math.min(count, math.floor((horizon - first) / interval) + 1))
if granted > 0 then
  local ahead = first + granted * interval
  redis.call('SET', KEYS[1], string.format('%.4f', now + ahead), 'PX', string.format('%.0f', ahead + 1000))
end
return {string.format('%.4f', first), granted}`;

/** Shares a rate among all replicas. The app owns the client: it connects it, hears its errors and closes it. */
export class RedisRateLimitStore implements RateLimitStore {
  private readonly scripts: RedisScripts;

  constructor(client: IoRedisClient | NodeRedisClient, options: RedisStoreOptions = {}) {
    this.scripts = new RedisScripts('RedisRateLimitStore', client, 'warren:rate:', options);
  }

  async reserve(key: RateLimitKey, rate: Rate, count: number, horizonMs: number): Promise<Reservation> {
    const intervalMs = intervalOf(rate);
    const answer = await this.scripts.run(RESERVE, [nameOf(key)], [intervalMs, count, horizonMs].map(String));
    const [firstInMs, granted] = answer as unknown[];
    return reservationFrom(Number(firstInMs), Number(granted), intervalMs);
  }
}
