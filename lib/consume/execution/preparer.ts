import { TransientError } from '../../common/errors.js';
import { show } from '../../common/schema.js';
import type { Sender } from '../../publish/sender.js';
import type { Codec } from '../../wire/body.js';
import { NO_HANDLER_REPLY } from '../../wire/envelope.js';
import type { Job } from '../admission/job.js';
import { Attempt } from '../attempt/attempt.js';
import type { Handler, Item } from '../attempt/attempt.js';
import { Reply } from '../attempt/reply.js';
import type { BodyReader, Reading } from '../read/body-reader.js';
import { attemptOf } from '../read/past-reader.js';
import type { Delivery } from '../source/delivery.js';
import { Execution } from './execution.js';

/** Why a message that has been read cannot be given to a handler. Undefined where it can. */
export function obstacleIn({ failure, handler, pattern }: Reading<Handler>): { readonly error: unknown } | undefined {
  if (failure || handler) return failure;
  // Transient, since in a rolling deploy a newer replica may have the handler.
  return { error: new TransientError(`no handler matches ${show(pattern)}`) };
}

/** Turns jobs that have a slot into executions. */
export class Preparer {
  constructor(
    private readonly bodies: BodyReader<Handler>,
    private readonly sender: Sender,
    private readonly codec: Codec | undefined,
  ) {}

  readingOf({ route, delivery }: Job): Reading<Handler> {
    return route?.reading ?? this.bodies.read(delivery.message, delivery);
  }

  /** `jobs` is one job, or a batch. `reading` is that of the first. */
  prepare(jobs: readonly Job[], reading: Reading<Handler>, handler: Handler): Execution {
    const items: Item[] = [];
    let inflatedBytes = 0;
    for (const job of jobs) {
      const { delivery, checked, route } = job;
      const { payload, pattern, request, bytes } = items.length === 0 ? reading : this.readingOf(job);
      const number = attemptOf(delivery.past, handler.settings, request !== undefined, route?.orderKey !== undefined);
      items.push({ delivery, number, pattern, payload, checked });
      inflatedBytes += Math.max(0, bytes - delivery.bytes);
    }
    const first = items[0] as Item;
    const reply = this.replyTo(first.delivery, reading);
    const batch = handler.settings.batch && !reply ? items : undefined;
    return new Execution(new Attempt(handler, first, reply, batch), jobs, items, inflatedBytes);
  }

  /** Undefined unless a caller waits. */
  replyTo(delivery: Delivery, { request, handler }: Reading<Handler>): Reply | undefined {
    if (!request) return undefined;
    // With dedupe, nothing may reach the caller before it is recorded.
    const reply = new Reply(delivery, request, this.sender, this.codec, !handler?.settings.dedupe);
    if (!handler && request === 'nest') reply.filtered = { err: NO_HANDLER_REPLY };
    return reply;
  }
}
