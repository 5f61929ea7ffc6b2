import type { Channel, ConnectOptions, Connection, Driver } from '../../broker/driver.js';
import { MAX_HEADER_BYTES } from '../../wire/sendable.js';
import { waitOn } from '../clock.js';
import type { Clock } from '../clock.js';
import type { BrokerSettings, Counting } from './broker-settings.js';
import { closedError, MemoryChannel } from './memory-channel.js';
import { VirtualHost } from './virtual-host.js';

/** As much of RabbitMQ as the library uses, in this process. Every URL leads to its one virtual host. */
export class MemoryBroker implements Driver {
  readonly host: VirtualHost;

  constructor(clock: Clock, counting: Counting = '4.2', settings: BrokerSettings = {}) {
    this.host = new VirtualHost(clock, counting, settings);
  }

  connect(_url: string, options: ConnectOptions): Promise<Connection> {
    const channels = new Set<Channel>();
    const native = {};
    let closing: Promise<void> | undefined;
    const close = async (): Promise<void> => {
      const ends = [...channels].map((channel) => channel.close());
      this.host.deleteQueuesOf(native);
      await Promise.all(ends);
      options.onClose(undefined);
    };
    return Promise.resolve({
      native,
      maxHeaderBytes: MAX_HEADER_BYTES,
      close: () => (closing ??= close()),
      openChannel: (channelOptions = {}) => {
        if (closing) return Promise.reject(closedError());
        const channel: Channel = new MemoryChannel(this.host, native, {
          ...channelOptions,
          onClose: (refusal) => {
            channels.delete(channel);
            channelOptions.onClose?.(refusal);
          },
        });
        channels.add(channel);
        return Promise.resolve(channel);
      },
    });
  }

  wait(ms: number, signal: AbortSignal): Promise<void> {
    return waitOn(this.host.clock, ms, signal);
  }
}
