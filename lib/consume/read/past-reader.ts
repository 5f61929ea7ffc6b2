import { couldRequeue } from '../../policy/decide.js';
import type { RetryPolicy } from '../../policy/decide.js';
import { SUSPECT_FROM, interruptionsShown } from '../../policy/suspicion.js';
import { acquiredCountOf, deliveryCountOf, fingerprintOf, historyOf } from '../../wire/history.js';
import type { Message } from '../../wire/message.js';
import type { Delivery, Past } from '../source/delivery.js';
import { SIDE_QUEUE } from '../source/queue-kind.js';
import type { QueueKind } from '../source/queue-kind.js';

interface Remembered {
  readonly past: Past;
  readonly deliveryCount: number;
}

/** Messages that went to another replica are never asked for, so the oldest are forgotten. */
const MAX_REMEMBERED = 20_000;

/** The number of the attempt that runs next, from 1. */
export function attemptOf(past: Past, policy: RetryPolicy, isRequest = false, isOrdered = false): number {
  const attempt = past.attempts + 1;
  return past.mayHaveFailed && couldRequeue({ attempt, isRequest, isOrdered }, policy) ? attempt + 1 : attempt;
}

/**
 * Whether a nack would show as one on the next delivery. A message that the broker has dead-lettered here can be
 * marked as redelivered from the start.
 */
export function showsNack({ properties }: Message, kind: QueueKind): boolean {
  return kind.mayRefuse && properties.headers?.['x-death'] === undefined;
}

/** Works out a message's past. It decodes no body, so it is safe for one that kills the process. */
export class PastReader {
  private readonly remembered = new Map<string, Remembered[]>();

  constructor(private readonly queue: string) {}

  /** In the suspect queue every delivery counts. Any other queue can only make a message a suspect. */
  read(message: Message, kind: QueueKind): Past {
    const history = historyOf(message, this.queue);
    if (!message.fields.redelivered) return history;

    const known = this.recall(message);
    const past: Past = known?.past ?? history;
    // A broadcast queue ends with its process, so nothing in it has seen a crash.
    const shown = kind.hasSideQueues
      ? interruptionsShown(countOf(message, kind), known?.deliveryCount, kind.counting)
      : 0;
    const most = kind === SIDE_QUEUE ? Infinity : Math.max(SUSPECT_FROM, past.interruptions);
    return {
      ...past,
      // A run that is known to lose its channel will have done so on the replicas that have had it since.
      attempts: past.attempts + (past.failure ? shown : 0),
      interruptions: Math.min(past.interruptions + shown, most),
      mayHaveFailed: past.mayHaveFailed || (!known && showsNack(message, kind)),
    };
  }

  /** For a delivery that goes back while this process lives, so that its redelivery is not taken for a crash. */
  remember({ message, channel }: Delivery, past: Past): void {
    const fingerprint = fingerprintOf(message);
    const twins = this.remembered.get(fingerprint) ?? [];
    if (twins.length < MAX_REMEMBERED) twins.push({ past, deliveryCount: countOf(message, channel.kind) });
    this.remembered.set(fingerprint, twins);
    if (this.remembered.size > MAX_REMEMBERED) this.remembered.delete(this.remembered.keys().next().value as string);
  }

  private recall(message: Message): Remembered | undefined {
    if (this.remembered.size === 0) return undefined;
    const fingerprint = fingerprintOf(message);
    const twins = this.remembered.get(fingerprint);
    if (twins?.length === 1) this.remembered.delete(fingerprint);
    return twins?.pop();
  }
}

/**
 * From RabbitMQ 4.3 a consumer time-out raises only the count that a nack raises too, and tells nobody where the
 * consumer has been cancelled, as a suspect's has. Nothing is nacked in a side queue, so that count is safe there.
 */
function countOf(message: Message, kind: QueueKind): number {
  const acquired = kind === SIDE_QUEUE ? acquiredCountOf(message) : 0;
  return Math.max(deliveryCountOf(message), acquired);
}
