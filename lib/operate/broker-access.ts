import { Declarer } from '../broker/declarer.js';
import { NOT_FOUND, replyCodeOf } from '../broker/driver.js';
import type { Channel, Connection, Driver, QueueCounts } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import type { LinkSettings } from '../broker/link.js';
import { show } from '../common/schema.js';
import { asOperationError, OperationError } from './operation-error.js';

export async function startLink(link: Link): Promise<Link> {
  try {
    await link.start();
    return link;
  } catch (cause) {
    const { message } = cause as Error;
    const code = /refused the (login|virtual host)/.test(message) ? 'forbidden' : 'unreachable';
    throw new OperationError(code, message.replace(', or raise startupTimeoutMs', ''), { cause });
  }
}

/** Operations have connections of their own, so that they disturb no consumer or publisher of the app. */
export function operatorLink(driver: Driver, settings: LinkSettings, purpose: Link['purpose']): Link {
  return new Link(driver, { ...settings, connectionName: `${settings.connectionName} dead letters` }, purpose);
}

/** One connection, for as long as it lasts. What is held or locked on it ends with it, so it is never replaced. */
export class BrokerAccess {
  readonly declarer: Declarer;

  private idle: Channel | undefined;

  private constructor(
    private readonly link: Link,
    readonly connection: Connection,
  ) {
    this.declarer = new Declarer(link);
  }

  static async open(link: Link): Promise<BrokerAccess> {
    const { connection } = await startLink(link);
    if (!connection) throw connectionLost();
    return new BrokerAccess(link, connection);
  }

  get isOpen(): boolean {
    return this.link.connection === this.connection;
  }

  /** Lends a channel. The broker closes it to refuse, and the next call then gets another. */
  async withChannel<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const { idle } = this;
    this.idle = undefined;
    const channel = idle?.isOpen ? idle : await this.connection.openChannel();
    const result = await work(channel);
    if (this.idle) await channel.close();
    else this.idle = channel;
    return result;
  }

  /** Undefined where there is no such queue. */
  counts(queue: string): Promise<QueueCounts | undefined> {
    return this.withChannel((channel) => channel.checkQueue(queue)).catch((error: unknown) => {
      if (replyCodeOf(error) === NOT_FOUND) return undefined;
      throw error;
    });
  }

  async require(queue: string, hint = ''): Promise<QueueCounts> {
    const counts = await this.counts(queue);
    if (counts) return counts;
    const message = `There is no queue ${show(queue)}; check the name and the URL's virtual host${hint}`;
    throw new OperationError('no-queue', message);
  }

  /** amqplib has many words for a lost connection, so the connection itself is asked. */
  explain(error: unknown): OperationError {
    const explained = asOperationError(error);
    if (explained.code !== 'failed' || this.isOpen) return explained;
    if (!(error instanceof OperationError)) return connectionLost(error);
    return new OperationError('unreachable', error.message, { cause: error.cause, done: error.done });
  }

  close(): Promise<void> {
    return this.link.close();
  }
}

function connectionLost(cause?: unknown): OperationError {
  return new OperationError('unreachable', 'The connection to RabbitMQ was lost; try again', { cause });
}
