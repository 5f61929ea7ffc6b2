import { flag, func, isRecord, problemsIn, problemsWith, required, rule, text, whole } from '../common/schema.js';
import type { Rule, Schema } from '../common/schema.js';

export interface DeadLetterSource {
  /** The queue that keeps the dead letters, where `dlx.queue` names one. Default `<queue>.dead`. */
  from?: string;
}

export interface StatusOptions extends DeadLetterSource {
  /** Steps of `backoffMs` whose wait queues are to be counted, besides those that the consumers have recorded. */
  waitsMs?: readonly number[];
}

export interface DeadLetterWork extends DeadLetterSource {
  /** Stops the work, which then rejects. What is done stays done, and nothing is lost. */
  signal?: AbortSignal;
  /** `total` is undefined in an import. */
  onProgress?: (done: number, total: number | undefined) => void;
}

/** A dead letter must meet every condition given. */
export interface DeadLetterFilter extends DeadLetterWork {
  id?: string | readonly string[];
  /** Part of the reason, in any case, or a reason as `list` gives it. */
  reason?: string;
  /** Part of the inflated and decoded payload, in any case. */
  text?: string;
  /** Each entry selects one dead letter, so that an action touches only what was shown, even among equal messages. */
  fingerprints?: readonly string[];
  /** The key that it was first published with. `*` and `#` work as in a topic binding. */
  routingKey?: string;
  /** By the time since it was dead-lettered. */
  olderThanMs?: number;
  newerThanMs?: number;
  /** Only the first so many that match. */
  limit?: number;
  /** Read a quorum queue with other arguments than this library's. Each message is then replaced by a copy. */
  force?: boolean;
}

interface ChangeOptions extends DeadLetterFilter {
  /** Count, and change nothing. */
  dryRun?: boolean;
}

export interface PurgeOptions extends ChangeOptions {
  /** Told how many have been purged so far. */
  onPurged?: (count: number) => void;
}

export interface ReplayOptions extends ChangeOptions {
  /** Messages a second. Default: as fast as the broker confirms them. */
  rate?: number;
  /** Told how many have been replayed so far. */
  onReplayed?: (count: number) => void;
}

export type MendOptions = DeadLetterWork & Pick<DeadLetterFilter, 'force'>;

export interface ImportOptions extends DeadLetterWork {
  /** Check and count the lines, and send nothing. */
  dryRun?: boolean;
}

const queueName = text(1, 255);
const age = whole(0, Number.MAX_SAFE_INTEGER);

const list = (expected: string, item: Rule): Rule =>
  rule(expected, (value) => Array.isArray(value) && value.every((member) => item.accepts(member)));

export const statusSchema: Schema<StatusOptions> = {
  from: queueName,
  waitsMs: list('a list of whole numbers of milliseconds', age),
};
const workSchema: Schema<DeadLetterWork> = {
  from: queueName,
  signal: rule('an AbortSignal', (value) => isRecord(value) && 'aborted' in value),
  onProgress: func,
};
export const filterSchema: Schema<DeadLetterFilter> = {
  ...workSchema,
  id: rule('a message id, or a list of them', (value) => [value].flat().every((id) => typeof id === 'string')),
  reason: text(1, 10_000),
  text: text(1, 10_000),
  fingerprints: list('a list of fingerprints', text(1, 255)),
  routingKey: text(0, 255),
  olderThanMs: age,
  newerThanMs: age,
  limit: whole(1, Number.MAX_SAFE_INTEGER),
  force: flag,
};
const changeSchema: Schema<ChangeOptions> = { ...filterSchema, dryRun: flag };
export const purgeSchema: Schema<PurgeOptions> = { ...changeSchema, onPurged: func };
export const replaySchema: Schema<ReplayOptions> = {
  ...changeSchema,
  rate: rule('a number of messages a second, from 0.01', (value) => Number.isFinite(value) && Number(value) >= 0.01),
  onReplayed: func,
};
export const mendSchema: Schema<MendOptions> = { ...workSchema, force: flag };
export const importSchema: Schema<ImportOptions> = { ...workSchema, dryRun: flag };

/** Throws a `TypeError`. A misspelt filter that was ignored would select everything. */
export function checkOptions(queue: string, options: object, schema: Readonly<Record<string, Rule>>): void {
  const problems = [
    ...problemsWith(queue, required(queueName), 'queue'),
    ...(isRecord(options) ? problemsIn(options, schema) : ['the options must be an object']),
  ];
  if (problems.length) throw new TypeError(problems.join('. '));
}
