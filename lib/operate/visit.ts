import { Declarer } from '../broker/declarer.js';
import type { Driver, QueueCounts } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import type { LinkSettings } from '../broker/link.js';
import { SetupError } from '../common/errors.js';
import { show } from '../common/schema.js';
import { Sender } from '../publish/sender.js';
import type { SenderSettings } from '../publish/sender.js';
import { DEAD_ARGUMENTS, deadName } from '../wire/format.js';
import type { DeadLetterFilter, DeadLetterWork } from './options.js';
import { QueuePass } from './queue-pass.js';

export type VisitSettings = LinkSettings & SenderSettings;

/** The connections of one operation on the dead letters of one queue. They are its own, so it disturbs no consumer. */
export class Visit {
  readonly deadQueue: string;
  /** Aborts when the caller gives up or the app closes. */
  readonly signal: AbortSignal;

  private readonly reading: Link;
  private readonly writing: Link;
  private readonly declarer: Declarer;
  private readonly stopping = new AbortController();
  private sender: Sender | undefined;
  private pass: QueuePass | undefined;

  constructor(
    driver: Driver,
    private readonly settings: VisitSettings,
    readonly queue: string,
    private readonly work: DeadLetterWork,
  ) {
    const named = { ...settings, connectionName: `${settings.connectionName} dead letters` };
    this.deadQueue = work.from ?? deadName(queue);
    this.signal = this.stopping.signal;
    this.reading = new Link(driver, named, 'consume');
    this.writing = new Link(driver, named, 'publish');
    this.declarer = new Declarer(this.reading);
    if (work.signal?.aborted) this.stop();
    work.signal?.addEventListener('abort', this.stop);
  }

  readonly stop = (): void => this.stopping.abort(new Error('The operation was interrupted'));

  /** Undefined where there is no such queue. */
  async counts(queue: string): Promise<QueueCounts | undefined> {
    await this.reading.start();
    return this.declarer.counts(queue);
  }

  async require(queue: string): Promise<QueueCounts> {
    const counts = await this.counts(queue);
    if (counts) return counts;
    const fix = this.queue.endsWith(deadName(''))
      ? `give the queue that they failed in, without ${deadName('')}`
      : 'name the dlx.queue that keeps its dead letters with "from"';
    const hint = queue === deadName(this.queue) ? `, or ${fix}` : '';
    throw new Error(`There is no queue ${show(queue)}; check the name and the URL's virtual host${hint}`);
  }

  async openSender(): Promise<Sender> {
    await this.writing.start();
    return (this.sender = new Sender(this.writing, this.settings));
  }

  async openPass({ force }: DeadLetterFilter): Promise<QueuePass> {
    const { messageCount } = await this.require(this.deadQueue);
    if (messageCount > 0 && !force) await this.assertSafeToRead();
    const { connection } = this.reading;
    if (!connection) throw new Error('The connection to RabbitMQ was lost; try again');
    return (this.pass = await QueuePass.open(connection, this.deadQueue));
  }

  async close(): Promise<void> {
    this.work.signal?.removeEventListener('abort', this.stop);
    await this.pass?.close();
    await this.sender?.close();
    await Promise.all([this.reading.close(), this.writing.close()]);
  }

  /** AMQP shows a queue's arguments only by refusing to declare it with others. */
  private async assertSafeToRead(): Promise<void> {
    let doubt: string;
    try {
      const differing = await this.declarer.queue({ name: this.deadQueue, arguments: DEAD_ARGUMENTS });
      // A classic queue does not count deliveries.
      if (differing === undefined || differing === 'x-queue-type') return;
      doubt = `has other arguments than this library gives it (first: ${differing})`;
    } catch (error) {
      if (!(error instanceof SetupError)) throw error;
      if (this.deadQueue === deadName(this.queue)) return;
      doubt = 'cannot be checked by an account that may not configure it';
    }
    throw new Error(
      `The queue ${show(this.deadQueue)} ${doubt}, so reading it may delete messages: a quorum queue counts each ` +
        'look against its delivery limit, which is 20 by default from RabbitMQ 4.0. Raise that with a policy, or ' +
        'begin with an export; then go on with "force"',
    );
  }
}
