import { nextTick } from 'node:process';
import { RedisScripts } from '../common/redis-scripts.js';
import type { IoRedisClient, NodeRedisClient, RedisStoreOptions } from '../common/redis-scripts.js';
import type { ClaimResult, ClaimTerms, DedupeKey, DedupeStore } from './dedupe-store.js';
import { claimCell } from './leased-claim.js';
import { CLAIMED, DEFAULT_REDIS_PREFIX, digestOf } from './record-format.js';

export interface RedisDedupeStoreOptions extends RedisStoreOptions {
  /** For a sharding proxy that sends a script to the shard of its first key, as twemproxy does. Default: false. */
  readonly oneKeyPerCall?: boolean;
}

/** One step of a `RecordCell`. */
interface Step {
  readonly digest: string;
  /** A claim or a finished record. */
  readonly record: string;
  /** 0 frees the claim. */
  readonly lifeMs: number;
  resolve(held: string): void;
  reject(error: unknown): void;
}

/** Redis does nothing else while a script runs. */
const MAX_STEPS_PER_CALL = 256;
/** How Redis Cluster, and the hosted services that shard, refuse a script whose keys are on several shards. */
const CROSS_SLOT = /CROSSSLOT|same (hash )?slot/i;

// Takes the steps in order, and gives for each what stood in the way of its record, or else nil.
// The steps are the lines of one argument, since clients pay for each argument. No record holds a line break.
// It can run twice with the same result, since a client may send a command again when it reconnects.
// To MGET, a key of another type is empty. SET NX then leaves it alone, and only its own step fails.
const TAKE_STEPS = `local found, written, answers = redis.call('MGET', unpack(KEYS)), {}, {}
local function isClaim(record) return record:sub(1, ${CLAIMED.length}) == '${CLAIMED}' end
for life, record in ARGV[1]:gmatch('(%d+) ([^\\n]*)') do
  local at = #answers + 1
  local key, held = KEYS[at], found[at]
  if written[key] then held = redis.call('GET', key) end
  answers[at] = false
  if life == '0' then
    if held == record then written[key] = redis.call('DEL', key) end
  elseif not held then
    written[key] = redis.call('SET', key, record, 'PX', life, 'NX')
    if not written[key] then answers[at] = 'another type' end
  elseif held == record or (isClaim(held) and not isClaim(record)) then
    written[key] = redis.call('SET', key, record, 'PX', life)
  else
    answers[at] = held
  end
end
return answers`;

/** Keeps dedupe records in Redis. The app owns the client: it connects it, hears its errors and closes it. */
export class RedisDedupeStore implements DedupeStore {
  private readonly scripts: RedisScripts;
  private stepsPerCall: number;
  /** The steps of this tick, which go to Redis together. */
  private unsent: Step[] = [];

  constructor(client: IoRedisClient | NodeRedisClient, options: RedisDedupeStoreOptions = {}) {
    this.scripts = new RedisScripts('RedisDedupeStore', client, DEFAULT_REDIS_PREFIX, options);
    this.stepsPerCall = options.oneKeyPerCall ? 1 : MAX_STEPS_PER_CALL;
  }

  claim(key: DedupeKey, terms: ClaimTerms): Promise<ClaimResult> {
    const digest = digestOf(key);
    const take = (record: string, lifeMs = 0): Promise<string> =>
      new Promise((resolve, reject) => {
        if (this.unsent.push({ digest, record, lifeMs, resolve, reject }) === 1) nextTick(this.flush);
      });
    return claimCell({ hold: take, finish: take, free: take }, terms);
  }

  private readonly flush = (): void => {
    const steps = this.unsent;
    this.unsent = [];
    this.send(steps);
  };

  private send(steps: readonly Step[]): void {
    const size = this.stepsPerCall;
    for (let at = 0; at < steps.length; at += size) void this.call(steps.slice(at, at + size));
  }

  private async call(steps: readonly Step[]): Promise<void> {
    const digests = steps.map(({ digest }) => digest);
    const lines = steps.map(({ record, lifeMs }) => `${lifeMs} ${record}`).join('\n');
    try {
      const answers = (await this.scripts.run(TAKE_STEPS, digests, [lines])) as (string | null)[];
      steps.forEach((step, at) => step.resolve(answers[at]?.toString() ?? step.record));
    } catch (error) {
      if (steps.length === 1 || !CROSS_SLOT.test(String(error))) return steps.forEach((step) => step.reject(error));
      this.stepsPerCall = 1;
      this.send(steps);
    }
  }
}
