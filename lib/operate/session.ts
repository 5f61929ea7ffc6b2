import type { Driver, QueueCounts } from '../broker/driver.js';
import type { Link, LinkSettings } from '../broker/link.js';
import { Sender } from '../publish/sender.js';
import type { SenderSettings } from '../publish/sender.js';
import { deadName } from '../wire/format.js';
import { BrokerAccess, operatorLink, startLink } from './broker-access.js';
import { asOperationError, OperationError, unlessForbidden } from './operation-error.js';
import type { DeadLetterWork } from './options.js';
import { QueueLock } from './queue-lock.js';

export type SessionSettings = LinkSettings & SenderSettings;

/** What one operation on the dead letters of one queue has open in the broker. */
export class Session {
  readonly deadQueue: string;
  /** Aborts when the caller gives up or the app closes. */
  readonly signal: AbortSignal;
  /** Set while `run` runs its work. */
  broker!: BrokerAccess;

  private readonly reading: Link;
  private readonly writing: Link;
  private readonly stopping = new AbortController();
  private readonly closers: (() => Promise<unknown>)[] = [];
  private openedSender: Promise<Sender> | undefined;

  constructor(
    driver: Driver,
    private readonly settings: SessionSettings,
    readonly queue: string,
    private readonly options: DeadLetterWork,
  ) {
    this.deadQueue = options.from ?? deadName(queue);
    this.signal = this.stopping.signal;
    this.reading = operatorLink(driver, settings, 'consume');
    this.writing = operatorLink(driver, settings, 'publish');
  }

  readonly stop = (): void => this.stopping.abort(new OperationError('interrupted', 'The operation was interrupted'));

  /** Connects, runs `work`, and puts back what is held. Rejects only with an `OperationError`. */
  async run<T>(work: (session: Session) => Promise<T>): Promise<T> {
    const { signal } = this.options;
    if (signal?.aborted) this.stop();
    signal?.addEventListener('abort', this.stop);
    try {
      this.signal.throwIfAborted();
      this.broker = await BrokerAccess.open(this.reading);
      return await work(this);
    } catch (error) {
      throw (this.broker as BrokerAccess | undefined)?.explain(error) ?? asOperationError(error);
    } finally {
      signal?.removeEventListener('abort', this.stop);
      for (const close of this.closers.reverse()) await close().catch(() => undefined);
      await this.openedSender?.then((sender) => sender.close()).catch(() => undefined);
      await Promise.all([this.reading.close(), this.writing.close()]);
    }
  }

  /** The last one added runs first. */
  onClose(close: () => Promise<unknown>): void {
    this.closers.push(close);
  }

  /** On a second connection, since a resource alarm stalls every ack on a connection that has published. */
  sender(): Promise<Sender> {
    return (this.openedSender ??= startLink(this.writing).then((link) => new Sender(link, this.settings)));
  }

  /** RabbitMQ 4.3 may not let the account ask. A missing queue then shows at the first send. */
  async requireQueue(): Promise<void> {
    await this.broker.require(this.queue).catch(unlessForbidden);
  }

  requireDeadQueue(): Promise<QueueCounts> {
    const fix = this.queue.endsWith(deadName(''))
      ? `give the queue that they failed in, without ${deadName('')}`
      : 'name the dlx.queue that keeps its dead letters with "from"';
    return this.broker.require(this.deadQueue, this.options.from === undefined ? `, or ${fix}` : '');
  }

  /** Holds until the session ends. */
  async lock(role: 'reader' | 'writer'): Promise<void> {
    await this.requireDeadQueue();
    const lock = new QueueLock(this.broker, this.deadQueue);
    this.onClose(() => lock.release());
    await lock.acquire(role === 'reader', this.signal);
  }
}
