import type { RetryPolicy } from '../../policy/decide.js';
import { attemptOf } from '../read/past-reader.js';
import type { Delivery } from '../source/delivery.js';
import { SIDE_QUEUE } from '../source/queue-kind.js';
import type { Copier, Note } from './copier.js';

/**
 * Gives messages back to the broker with nothing held against them. A requeue would raise the broker's count just as
 * a crash does; a copy starts it again, and so tells any replica that this process was alive.
 */
export class HandBack {
  constructor(
    private readonly copier: Copier,
    private readonly fallbackPolicy: RetryPolicy,
  ) {}

  /** To the back of the queue that it came from. Resolves to false where it is still held. */
  async toItsQueue(delivery: Delivery): Promise<boolean> {
    const { expiration, userId } = delivery.message.properties;
    // The broker lets only that user publish a userId, and a handler may rely on it.
    if (userId !== undefined || !this.copier.mayCopy(delivery)) return false;
    if (delivery.channel.kind === SIDE_QUEUE) return this.toSuspects(delivery);
    return this.copier.toMain(delivery, this.noteOf(delivery), expiration);
  }

  toSuspects(delivery: Delivery): Promise<boolean> {
    return this.copier.toSuspects(delivery, this.noteOf(delivery));
  }

  private noteOf({ past }: Delivery): Note {
    const { interruptions, dueAt, deferredAt } = past;
    return { attempts: attemptOf(past, this.fallbackPolicy) - 1, interruptions, dueAt, deferredAt };
  }
}
