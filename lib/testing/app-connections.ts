import type { ConnectOptions, Connection, Driver } from '../broker/driver.js';
import { SetupError } from '../common/errors.js';
import type { MessageTracker } from './message-tracker.js';
import { WatchedChannel } from './watched-channel.js';
import type { ChannelOwner } from './watched-channel.js';

interface OpenConnection {
  readonly channels: Set<WatchedChannel>;
  drop(): Promise<void>;
}

/** Stands between the apps and the broker: it watches their connections, and breaks them on request. */
export class AppConnections implements ChannelOwner {
  /** While set, no app can connect. */
  isDown = false;
  losesNextAck = false;

  private readonly open = new Set<OpenConnection>();
  private dropping: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly broker: Driver,
    readonly tracker: MessageTracker,
  ) {}

  async connect(url: string, options: ConnectOptions): Promise<Connection> {
    // The broker takes back what the old connections held before the new ones start.
    await this.dropping;
    if (this.isDown) throw cutOff();
    const channels = new Set<WatchedChannel>();
    const end = (error: Error | undefined): void => {
      if (!this.open.delete(entry)) return;
      for (const channel of [...channels]) channel.markClosed();
      options.onClose(error);
    };
    const entry: OpenConnection = {
      channels,
      drop: async () => {
        const closing = [...channels];
        end(new Error('the test kit dropped the connection'));
        // Closing the connection alone would overtake the acks that were sent before the drop.
        await Promise.all(closing.map((channel) => channel.close()));
        await connection.close();
      },
    };
    const connection = await this.broker.connect(url, { ...options, onClose: end });
    if (this.isDown) throw await connection.close().then(cutOff);
    this.open.add(entry);
    return {
      ...connection,
      openChannel: async (given = {}) => {
        const onClose = (refusal: Error | undefined): void => {
          channels.delete(channel);
          given.onClose?.(refusal);
        };
        if (!this.open.has(entry)) throw new Error('the connection has closed');
        const channel = new WatchedChannel(this, { ...given, onClose });
        channels.add(channel);
        await channel.open(connection);
        return channel;
      },
    };
  }

  /** The apps know of it when the call returns, and the broker when it resolves. */
  async dropAll(): Promise<void> {
    this.tracker.activity++;
    this.dropping = Promise.all([this.dropping, ...[...this.open].map((entry) => entry.drop())]);
    await this.dropping;
  }

  beforeAck(): void {
    if (!this.losesNextAck) return;
    this.losesNextAck = false;
    void this.dropAll();
  }

  async catchUp(): Promise<void> {
    await Promise.all([...this.open].flatMap(({ channels }) => [...channels].map((channel) => channel.catchUp())));
  }
}

/** A `SetupError`, so that an app that is starting gives up at once. */
function cutOff(): Error {
  return new SetupError('The test kit has been closed, or is crashing its apps');
}
