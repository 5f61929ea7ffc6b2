import { performance } from 'node:perf_hooks';
import type { Driver, QueueCounts } from '../broker/driver.js';
import type { LinkSettings } from '../broker/link.js';
import { SetupError } from '../common/errors.js';
import { sleep } from '../common/timing.js';
import { waitIndexQueue } from '../notes/side-queues.js';
import { WAIT_LADDER_MS } from '../policy/waits.js';
import { deadName, dueName, SINGLE_ACTIVE_CONSUMER, suspectName, waitName, workArguments } from '../wire/format.js';
import { fitsShortString } from '../wire/sendable.js';
import { BrokerAccess, operatorLink } from './broker-access.js';
import { OperationError, unlessForbidden } from './operation-error.js';
import { checkOptions, statusSchema } from './options.js';
import type { StatusOptions } from './options.js';

/** Counts of messages that nobody holds. AMQP does not tell how many a consumer has. */
export interface QueueStatus {
  readonly ready: number;
  /** For a retry, after a `DeferError`, or for room in a queue with a length limit. */
  readonly waiting: number;
  /** Null where there is no such queue. */
  readonly suspect: number | null;
  readonly dead: number | null;
  /** AMQP consumers, of which one process may have several. */
  readonly consumers: number;
  /** The dead letters are being read, so `dead` leaves out those that are held. */
  readonly busy: boolean;
}

const CONNECT_TIMEOUT_MS = 5_000;
/** The broker logs an error for each look at a missing queue, so that is not repeated at every call. */
const MISSING_FOR_MS = 10_000;
/** Where very many are missing, each is left alone for longer, to keep to about this rate. */
const MISSING_LOOKS_PER_SECOND = 100;
const INDEX_RETRY_MS = 30;

/** Counts messages, on one connection that it keeps until `close`. */
export class StatusMonitor {
  private opening: Promise<BrokerAccess> | undefined;
  private readonly missingUntil = new Map<string, number>();
  private readonly recordedWaits = new Map<string, Set<number>>();
  private lastCall: Promise<unknown> = Promise.resolve();
  private isClosed = false;

  constructor(
    private readonly driver: Driver,
    private readonly settings: LinkSettings,
  ) {}

  async status(queue: string, options: StatusOptions = {}): Promise<QueueStatus> {
    checkOptions(queue, options, statusSchema);
    const broker = await this.connect();
    // One at a time, since each refusal costs a channel.
    const result = this.lastCall.then(() => this.count(broker, queue, options));
    this.lastCall = result.catch(() => undefined);
    return result.catch((error: unknown) => Promise.reject(broker.explain(error)));
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.opening?.then((broker) => broker.close()).catch(() => undefined);
  }

  private async connect(): Promise<BrokerAccess> {
    if (this.isClosed) throw new OperationError('interrupted', 'The monitor has been closed');
    const startupTimeoutMs = Math.min(this.settings.startupTimeoutMs, CONNECT_TIMEOUT_MS);
    const settings = { ...this.settings, startupTimeoutMs };
    const opening = (this.opening ??= BrokerAccess.open(operatorLink(this.driver, settings, 'consume')));
    const forget = (): void => void (this.opening === opening && (this.opening = undefined));
    opening.catch(forget);
    const broker = await opening;
    if (broker.isOpen) return broker;
    forget();
    await broker.close();
    return this.connect();
  }

  private async count(
    broker: BrokerAccess,
    queue: string,
    { from, waitsMs = [] }: StatusOptions,
  ): Promise<QueueStatus> {
    const { messageCount: ready, consumerCount: consumers } = await broker.require(queue);
    const steps = new Set([...WAIT_LADDER_MS, ...waitsMs, ...(await this.waitsOf(broker, queue))]);
    let waiting = 0;
    for (const name of [...[...steps].map((ms) => waitName(queue, ms)), dueName(queue)]) {
      waiting += (await this.optional(broker, name))?.messageCount ?? 0;
    }
    const entries = (await this.optional(broker, suspectName(queue)))?.messageCount ?? null;
    const suspect = entries && (await isOrdered(broker, queue)) ? 0 : entries;
    const dead = await broker.counts(from ?? deadName(queue));
    return { ready, waiting, suspect, dead: dead?.messageCount ?? null, consumers, busy: !!dead?.consumerCount };
  }

  /** The counts of a queue that may not exist yet, or that the account may not ask about. */
  private async optional(broker: BrokerAccess, queue: string): Promise<QueueCounts | undefined> {
    if (!fitsShortString(queue) || performance.now() < (this.missingUntil.get(queue) ?? 0)) return undefined;
    const counts = await broker.counts(queue).catch(unlessForbidden);
    if (counts) {
      this.missingUntil.delete(queue);
    } else {
      const pauseMs = Math.max(MISSING_FOR_MS, (1_000 * this.missingUntil.size) / MISSING_LOOKS_PER_SECOND);
      this.missingUntil.set(queue, performance.now() + pauseMs);
    }
    return counts;
  }

  /** The steps that consumers have recorded. */
  private async waitsOf(broker: BrokerAccess, queue: string): Promise<Set<number>> {
    const { name } = waitIndexQueue(queue);
    const steps = this.recordedWaits.get(queue) ?? new Set();
    this.recordedWaits.set(queue, steps);
    const counts = await this.optional(broker, name);
    if (!counts) return steps;
    // Another monitor may be reading them.
    if (counts.messageCount === 0) await sleep(INDEX_RETRY_MS);
    const channel = await broker.connection.openChannel();
    try {
      for (let record; (record = await channel.get(name));) {
        for (const digits of record.content.toString().match(/\d{1,15}/g) ?? []) steps.add(Number(digits));
      }
    } catch (error) {
      unlessForbidden(error);
    } finally {
      // That hands the records back.
      await channel.close();
    }
    return steps;
  }
}

/**
 * An ordered queue's suspect queue holds records, not suspects. Reading a message to see would raise its delivery
 * count, so this declares the queue as unordered and sees which argument the broker objects to. False if it may not.
 */
async function isOrdered({ declarer }: BrokerAccess, queue: string): Promise<boolean> {
  try {
    return (await declarer.queue({ name: queue, arguments: workArguments(queue) })) === SINGLE_ACTIVE_CONSUMER;
  } catch (error) {
    if (error instanceof SetupError) return false;
    throw error;
  }
}
