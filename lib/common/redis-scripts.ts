import { answerWithin } from './answer-within.js';
import { MAX_TIMER_MS, problemsWith, rule } from './schema.js';

/** The part of an `ioredis` client that a store uses. */
export interface IoRedisClient {
  readonly status: string;
  eval(script: string, keyCount: number, ...keysAndArguments: string[]): Promise<unknown>;
}

/** The part of a `redis` (node-redis) client that a store uses. */
export interface NodeRedisClient {
  readonly isOpen: boolean;
  eval(script: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

export interface RedisStoreOptions {
  /** Starts every key. Default: `warren:dedupe:` or `warren:rate:`. */
  readonly prefix?: string;
  /** How long to wait for Redis, whose clients hold commands back while they are offline. Default: 5,000. */
  readonly timeoutMs?: number;
}

const PREFIX = rule('a string', (value) => typeof value === 'string');
const TIMEOUT = rule(
  `a number above 0 and at most ${MAX_TIMER_MS}`,
  (value) => typeof value === 'number' && value > 0 && value <= MAX_TIMER_MS,
);

/**
 * Runs a store's Lua scripts on either client. They are sent whole, not by hash: they are short, and one round trip is
 * then enough after a restart or a failover too.
 */
export class RedisScripts {
  private readonly prefix: string;
  private readonly timeoutMs: number;

  constructor(
    storeName: string,
    private readonly client: IoRedisClient | NodeRedisClient,
    defaultPrefix: string,
    { prefix = defaultPrefix, timeoutMs = 5_000 }: RedisStoreOptions,
  ) {
    if (typeof client?.eval !== 'function') {
      throw new TypeError(`${storeName} takes a client: new Redis(url) of ioredis, or createClient() of redis.`);
    }
    const [problem] = [...problemsWith(prefix, PREFIX, 'prefix'), ...problemsWith(timeoutMs, TIMEOUT, 'timeoutMs')];
    if (problem) throw new TypeError(`${storeName}: ${problem}.`);
    this.prefix = prefix;
    this.timeoutMs = timeoutMs;
  }

  /** `names` become the script's keys, each behind the prefix. */
  async run(script: string, names: readonly string[], args: string[]): Promise<unknown> {
    const keys = names.map((name) => this.prefix + name);
    const request =
      'isOpen' in this.client
        ? this.client.eval(script, { keys, arguments: args })
        : this.client.eval(script, keys.length, ...keys, ...args);
    return answerWithin(this.timeoutMs, 'Redis', request);
  }
}
