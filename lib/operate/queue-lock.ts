import { createHash } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { replyCodeOf } from '../broker/driver.js';
import { show } from '../common/schema.js';
import { sleep } from '../common/timing.js';
import { fitsShortString } from '../wire/sendable.js';
import type { BrokerAccess } from './broker-access.js';
import { isForbidden, OperationError } from './operation-error.js';

const RESOURCE_LOCKED = 405;
const TIMEOUT_MS = 3_000;
const RETRY_MS = 150;

/** The name of a queue that serves `queue` for the length of one operation. */
export function temporaryName(queue: string, suffix: string): string {
  if (fitsShortString(queue + suffix)) return queue + suffix;
  return `${[...queue].slice(0, 24).join('')}.${createHash('sha256').update(queue).digest('hex').slice(0, 16)}${suffix}`;
}

/**
 * Keeps other operations off a dead-letter queue, in any process: what one holds, another would not see. The lock is an
 * exclusive queue, so it ends with its connection, however the process ends.
 */
export class QueueLock {
  private readonly name: string;
  private isHeld = false;

  constructor(
    private readonly broker: BrokerAccess,
    private readonly queue: string,
  ) {
    this.name = temporaryName(queue, '.lock');
  }

  /** A reader also waits for other consumers to go: an account that may not declare the lock reads without it. */
  async acquire(isReader: boolean, signal: AbortSignal): Promise<void> {
    const deadline = performance.now() + TIMEOUT_MS;
    for (;;) {
      const isFree = this.isHeld || (await this.take());
      if (isFree && !(isReader && (await this.broker.require(this.queue)).consumerCount > 0)) return;
      if (performance.now() > deadline) {
        const rival = isFree ? 'A consumer or another operation' : 'Another operation';
        throw new OperationError('busy', `${rival} is using ${show(this.queue)}; try again when it has ended`);
      }
      await sleep(RETRY_MS, signal);
      signal.throwIfAborted();
    }
  }

  /** Never rejects. */
  async release(): Promise<void> {
    if (this.isHeld) await this.broker.withChannel((channel) => channel.deleteQueue(this.name)).catch(() => undefined);
  }

  private async take(): Promise<boolean> {
    const lock = { name: this.name, exclusive: true, arguments: { 'x-queue-type': 'classic' } };
    try {
      await this.broker.withChannel((channel) => channel.declareQueue(lock));
      return (this.isHeld = true);
    } catch (error) {
      if (replyCodeOf(error) === RESOURCE_LOCKED) return false;
      if (!isForbidden(error)) throw error;
    }
    return this.broker.counts(this.name).then(
      (counts) => counts === undefined,
      (error: unknown) => replyCodeOf(error) !== RESOURCE_LOCKED,
    );
  }
}
