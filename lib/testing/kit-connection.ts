import { Declarer } from '../broker/declarer.js';
import type { Channel, Driver } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { withModuleDefaults } from '../options/module-options.js';
import { atMost } from '../common/timing.js';
import { show } from '../common/schema.js';
import { Sender } from '../publish/sender.js';
import type { RmqDefinitions } from '../topology/definitions.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Message, Outgoing } from '../wire/message.js';

export interface Topology {
  readonly exchanges: readonly ExchangeOptions[];
  readonly queues: readonly QueueDeclaration[];
  readonly bindings: readonly Binding[];
}

/** The kit's own connection. It plays the other services, and the faults that a test forces do not touch it. */
export class KitConnection {
  private readonly link: Link;
  private readonly sender: Sender;
  private readonly declarer: Declarer;
  private channel: Promise<Channel> | undefined;

  constructor(
    broker: Driver,
    url: string,
    private readonly timeoutMs: number,
  ) {
    const settings = withModuleDefaults({ url, connectionName: 'nestjs-warren test kit', startupTimeoutMs: timeoutMs });
    this.link = new Link(broker, settings, 'publish');
    this.sender = new Sender(this.link, settings);
    this.declarer = new Declarer(this.link);
  }

  /** Also waits out an outage of the broker. */
  async connect(): Promise<void> {
    await this.link.start();
    if (!this.link.connection) await atMost(this.timeoutMs, this.link.whenConnected());
  }

  async send(message: Outgoing): Promise<void> {
    await this.connect();
    await this.sender.send(message, { exempt: true });
  }

  async declare({ exchanges, queues, bindings }: Topology): Promise<void> {
    await this.connect();
    for (const exchange of exchanges) await this.declarer.exchange(exchange);
    for (const queue of queues) await this.declarer.queue(queue);
    for (const binding of bindings) await this.declarer.bind(binding);
  }

  /** Messages that are ready for a consumer. Undefined where there is no such queue. */
  async count(queue: string): Promise<number | undefined> {
    await this.connect();
    return (await this.declarer.counts(queue))?.messageCount;
  }

  async takeAll(queue: string): Promise<Message[]> {
    if ((await this.count(queue)) === undefined) {
      throw new RangeError(`There is no queue ${show(queue)}; mend the name, or make it with addQueue()`);
    }
    const channel = await this.openChannel();
    const messages: Message[] = [];
    for (let message = await channel.get(queue); message; message = await channel.get(queue)) {
      channel.ack(message.fields.deliveryTag, false);
      messages.push(message);
    }
    return messages;
  }

  /** Has the broker dead-letter the head of a queue, as it would at the end of its TTL. */
  async expireHead(queue: string): Promise<void> {
    const channel = await this.openChannel();
    const head = await channel.get(queue);
    if (head) channel.reject(head.fields.deliveryTag);
  }

  async close(): Promise<void> {
    await this.sender.close();
    await this.link.close();
  }

  private async openChannel(): Promise<Channel> {
    await this.connect();
    const { connection } = this.link;
    if (!connection) throw new Error('The test kit has lost its connection to RabbitMQ');
    const forget = (): void => (this.channel = undefined);
    this.channel ??= connection.openChannel({ onClose: forget });
    this.channel.catch(forget);
    return this.channel;
  }
}

export function topologyFrom({ exchanges, queues, bindings }: RmqDefinitions): Topology {
  const toBinding = ({ destination_type, routing_key, ...rest }: Record<string, unknown>): unknown => ({
    ...rest,
    destinationType: destination_type,
    routingKey: routing_key,
  });
  return { exchanges, queues, bindings: bindings.map(toBinding) } as unknown as Topology;
}
