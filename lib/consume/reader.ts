import { couldRequeue } from '../policy/decide.js';
import { PermanentError } from '../common/errors.js';
import type { KeyFunction } from '../options/handler-options.js';
import { show } from '../common/schema.js';
import { SUSPECT_FROM, unexplained } from '../policy/suspicion.js';
import type { Counting } from '../policy/suspicion.js';
import { DELIVERY_LIMIT } from '../wire/format.js';
import { BodyReader } from './body-reader.js';
import type { ReadingRules } from './body-reader.js';
import { deliveryCountOf, historyOf } from '../wire/history.js';
import { Excuses } from './excuses.js';
import type { Handler } from './attempt.js';
import type { Job } from './job.js';

export type { ReadingRules };

/** Fills in a job from its message: first its past, then its payload and its handler. */
export class Reader {
  readonly excuses = new Excuses();

  private readonly bodies: BodyReader<Handler>;

  constructor(
    private readonly queue: string,
    handlers: readonly Handler[],
    rules: ReadingRules,
  ) {
    this.bodies = new BodyReader(queue, handlers, rules);
  }

  /** Reads only headers, so it is safe for a message whose body kills the process. */
  readHistory(job: Job, counting: Counting, isSuspect = false): void {
    const { message } = job;
    const history = historyOf(message, this.queue);
    job.exchange = history.exchange;
    job.routingKey = job.pattern = history.routingKey;
    job.attempt = history.attempts + 1;
    job.interruptions = history.interruptions;
    if (!message.fields.redelivered) return;

    const excuse = this.excuses.take(job);
    job.excused = excuse?.deliveries ?? 0;
    job.attempt = excuse?.attempt ?? job.attempt;
    const deliveryCount = deliveryCountOf(message);
    const shown = unexplained(deliveryCount, job.excused, counting);
    if (isSuspect) {
      job.interruptions += shown;
    } else if (job.interruptions < SUSPECT_FROM) {
      // However good the excuses, a copy must restart the broker's count before its limit is reached.
      const isNearLimit = deliveryCount >= DELIVERY_LIMIT / 2;
      // The main queue can only make it a suspect: it ran there beside others, if at all.
      job.interruptions = isNearLimit ? SUSPECT_FROM : Math.min(job.interruptions + shown, SUSPECT_FROM);
    }
  }

  /** Decodes and routes. Throws for a body that cannot be read. Leaves `job.handler` unset where none matches. */
  readBody(job: Job): void {
    const { fields } = job.message;
    const { failure, bytes, ...reading } = this.bodies.read(job.message, job);
    Object.assign(job, reading);
    if (failure) throw failure.error;

    const settings = job.handler?.settings;
    if (settings?.orderBy) job.orderKey = keyOf(job, settings.orderBy, 'orderBy');
    if (fields.redelivered && job.excused === 0 && job.subscription.isOwnQueue && settings) {
      const first = { attempt: job.attempt, isRequest: !!job.request, isOrdered: job.orderKey !== undefined };
      if (couldRequeue(first, settings)) job.attempt++;
    }
  }
}

/** The key that a user's function gives, as a string. Undefined where the message has none. */
export function keyOf(job: Job, keyFunction: KeyFunction, option: string): string | undefined {
  const key: unknown = keyFunction(job.payload, job);
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key === 'string' || typeof key === 'number') return String(key);
  throw new PermanentError(`the ${option} function returned ${show(key)}; return a string or a number`);
}
