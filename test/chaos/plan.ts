// What a seed decides: each message's queue and fate. Every process works it out for itself.
import { createHash } from 'node:crypto';

export const EXCHANGE = 'chaos';
/** Handled at least once; the broker dead-letters its rejects. */
export const PLAIN_QUEUE = 'chaos.plain';
/** Deduplicated in PostgreSQL; its dead letters are annotated copies. */
export const ONCE_QUEUE = 'chaos.once';
export const ORDERED_QUEUE = 'chaos.ordered';
export const BATCH_QUEUE = 'chaos.batch';
export const CLASSIC_QUEUE = 'chaos.classic';
/** Its jobs outlast a shutdown. */
export const LONG_QUEUE = 'chaos.long';
/** A few of its messages end the process. */
export const KILLER_QUEUE = 'chaos.killers';
/** Its messages never fail, so whatever holds it up is not its own doing. */
export const STEADY_QUEUE = 'chaos.steady';

/** By their share of each thousand messages. */
const SHARES = {
  [PLAIN_QUEUE]: 379,
  [ONCE_QUEUE]: 200,
  [ORDERED_QUEUE]: 100,
  [BATCH_QUEUE]: 100,
  [CLASSIC_QUEUE]: 100,
  [STEADY_QUEUE]: 100,
  [KILLER_QUEUE]: 20,
  [LONG_QUEUE]: 1,
};
const LOTS = Object.entries(SHARES).flatMap(([queue, share]) => Array<string>(share).fill(queue));
export const QUEUES: readonly string[] = Object.keys(SHARES);
export const QUORUM_QUEUES = QUEUES.filter((queue) => queue !== CLASSIC_QUEUE);

const ORDER_KEYS = 16;
const LONG_JOB_MS = 5_000;
export const SHUTDOWN_TIMEOUT_MS = 2_000;
/** One in so many messages kills, the first of them early enough for a short run. */
const KILLER_EVERY = 25_000;
const FIRST_KILLER = 1_500;
export const KILLER_EXIT_CODE = 66;
/** It is never signalled and takes no killer, so that it lives long enough to show a leak. */
export const SURVIVOR = 'worker-1';
export const deadQueueOf = (queue: string): string => `${queue}.dead`;

export const MAX_RETRIES = 4;
export const BACKOFF_MS: readonly number[] = [0, 100, 500];
/** The runs that a message is owed: one for each attempt, less the one attempt that an interruption can cost. */
export const RUNS_OWED = MAX_RETRIES;
export const HEARTBEAT_SECONDS = 2;
/** Shorter than some faults, so that publishes fail both ways: sent without an answer, and never sent. */
export const PUBLISH_TIMEOUT_MS = 2_000;

export interface Numbered {
  readonly number: number;
  /** Follows from the number, so that a damaged body shows. */
  readonly text: string;
  /** Only in the ordered queue. */
  readonly key?: number;
}

export interface Script {
  readonly queue: string;
  readonly fate: 'succeeds' | 'always fails' | 'fails permanently' | 'kills';
  /** How many runs fail before it succeeds. */
  readonly stumbles: number;
  readonly workMs: number;
  /** Published twice under one id, for the dedupe store to catch. */
  readonly isRepeated: boolean;
  readonly body: Numbered;
}

/** Gives up to 16 whole numbers, each below its argument. The same labels give the same numbers. */
export function diceFor(...labels: (string | number)[]): (sides: number) => number {
  const bytes = createHash('sha512').update(JSON.stringify(labels)).digest();
  let rolls = 0;
  return (sides) => bytes.readUInt32BE(4 * rolls++) % sides;
}

export function scriptOf(seed: number, number: number): Script {
  const roll = diceFor(seed, 'message', number);
  const kills = number % KILLER_EVERY === FIRST_KILLER;
  const queue = kills ? KILLER_QUEUE : (LOTS[roll(LOTS.length)] as string);
  const mayFail = !kills && queue !== STEADY_QUEUE && queue !== LONG_QUEUE;
  const percentile = mayFail ? roll(100) : 50;
  const failure = percentile === 0 ? 'always fails' : percentile === 1 ? 'fails permanently' : undefined;
  const fate = kills ? 'kills' : (failure ?? 'succeeds');
  return {
    queue,
    fate,
    stumbles: percentile >= 95 ? 1 + roll(RUNS_OWED - 1) : 0,
    workMs: queue === LONG_QUEUE ? LONG_JOB_MS : roll(50) === 0 ? 400 : roll(30),
    isRepeated: queue === ONCE_QUEUE && fate === 'succeeds' && roll(20) === 0,
    body: { number, text: roll(2 ** 32).toString(36), ...(queue === ORDERED_QUEUE && { key: roll(ORDER_KEYS) }) },
  };
}
