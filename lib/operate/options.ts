import { flag, func, isRecord, problemsIn, problemsWith, required, rule, text, whole } from '../common/schema.js';
import type { Rule, Schema } from '../common/schema.js';
import { matchesTopic } from '../topology/matching.js';
import type { DeadLetter } from './dead-letter.js';
import { patternOf } from './reason-groups.js';

export interface DeadLetterSource {
  /** The queue that keeps the dead letters, where `dlx.queue` names one. Default `<queue>.dead`. */
  from?: string;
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
  /** The key that it was first published with. `*` and `#` work as in a topic binding. */
  routingKey?: string;
  /** By the time since it was dead-lettered. */
  olderThanMs?: number;
  newerThanMs?: number;
  /** Only the first so many that match. */
  limit?: number;
  /** Read a dead-letter queue with other arguments than this library's, although its delivery limit counts each look. */
  force?: boolean;
}

export interface PurgeOptions extends DeadLetterFilter {
  /** Count, and change nothing. */
  dryRun?: boolean;
}

export interface ReplayOptions extends PurgeOptions {
  /** Messages a second. Default: as fast as the broker confirms them. */
  rate?: number;
}

export interface ImportOptions extends DeadLetterWork {
  /** Check and count the lines, and send nothing. */
  dryRun?: boolean;
}

const queueName = text(1, 255);
const age = whole(0, Number.MAX_SAFE_INTEGER);

export const sourceSchema: Schema<DeadLetterSource> = { from: queueName };
const workSchema: Schema<DeadLetterWork> = {
  ...sourceSchema,
  signal: rule('an AbortSignal', (value) => isRecord(value) && 'aborted' in value),
  onProgress: func,
};
export const filterSchema: Schema<DeadLetterFilter> = {
  ...workSchema,
  id: rule('a message id, or a list of them', (value) => [value].flat().every((id) => typeof id === 'string')),
  reason: text(1, 10_000),
  routingKey: text(0, 255),
  olderThanMs: age,
  newerThanMs: age,
  limit: whole(1, Number.MAX_SAFE_INTEGER),
  force: flag,
};
export const purgeSchema: Schema<PurgeOptions> = { ...filterSchema, dryRun: flag };
export const replaySchema: Schema<ReplayOptions> = {
  ...purgeSchema,
  rate: rule('a number of messages a second, from 0.01', (value) => Number.isFinite(value) && Number(value) >= 0.01),
};
export const importSchema: Schema<ImportOptions> = { ...workSchema, dryRun: flag };

/** Throws a `TypeError`. A misspelt filter that was ignored would select everything. */
export function checkOptions(queue: string, options: object, schema: Readonly<Record<string, Rule>>): void {
  const problems = [
    ...problemsWith(queue, required(queueName), 'queue'),
    ...(isRecord(options) ? problemsIn(options, schema) : ['the options must be an object']),
  ];
  if (problems.length) throw new TypeError(problems.join('. '));
}

/** Ages count from this call. A dead letter of unknown age meets no condition on age. */
export function matcherFor(filter: DeadLetterFilter): (letter: DeadLetter) => boolean {
  const { routingKey, olderThanMs, newerThanMs } = filter;
  const ids = filter.id === undefined ? undefined : new Set<string | undefined>([filter.id].flat());
  const wanted = filter.reason?.toLowerCase();
  const now = Date.now();
  const ageOf = ({ deadAt }: DeadLetter): number => Math.max(0, now - (deadAt?.getTime() ?? NaN));
  const has = (reason: string, part: string): boolean =>
    reason.includes(part) || (part.includes('#') && patternOf(reason).includes(part));
  return (letter) =>
    (!ids || ids.has(letter.id)) &&
    (olderThanMs === undefined || ageOf(letter) >= olderThanMs) &&
    (newerThanMs === undefined || ageOf(letter) < newerThanMs) &&
    (routingKey === undefined || matchesTopic(routingKey, letter.routingKey)) &&
    (wanted === undefined || has(letter.reason.toLowerCase(), wanted));
}
