import { randomBytes } from 'node:crypto';
import { amqpDriver } from '../broker/amqp-driver.js';
import type { Channel, ConnectOptions, Connection, Driver } from '../broker/driver.js';
import { isRecord } from '../common/schema.js';
import type { Arguments } from '../wire/format.js';
import type { Message, Outgoing } from '../wire/message.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import { BUILT_IN_EXCHANGES } from './reserved-names.js';

/** The part of amqplib's channel that the library itself has no use for. */
interface Deleter {
  deleteQueue(name: string): Promise<unknown>;
  deleteExchange(name: string): Promise<unknown>;
}

const HEADERS_WITH_NAMES = /^(CC|x-death|x-(first|last)-death-\w+)$/;

/** A real RabbitMQ on which every queue and exchange has a prefix of its own. Clients see the names without it. */
export class IsolatedBroker implements Driver {
  readonly prefix = `kit.${randomBytes(5).toString('hex')}.`;

  private readonly queues = new Set<string>();
  private readonly exchanges = new Set<string>();

  constructor(private readonly url: string) {}

  /** The URL and the TLS options that the app was given are not used. */
  async connect(_url: string, options: ConnectOptions): Promise<Connection> {
    const connection = await amqpDriver.connect(this.url, { ...options, tls: undefined });
    const isolated: Connection = {
      ...connection,
      openChannel: async (given = {}) => {
        const channel = await connection.openChannel({
          ...given,
          onClose: (refusal) => given.onClose?.(refusal && this.plainError(refusal)),
          onReturn: (message) => given.onReturn?.(this.plainMessage(message)),
        });
        return this.isolate(channel);
      },
    };
    await this.declareBuiltIns(isolated).catch(async (error: unknown) => {
      await connection.close();
      throw error;
    });
    return isolated;
  }

  wait(ms: number, signal: AbortSignal): Promise<void> {
    return amqpDriver.wait(ms, signal);
  }

  /** Deletes all that was declared through it. */
  async cleanUp(): Promise<void> {
    if (!this.exchanges.size) return;
    const ignore = (): void => undefined;
    const connection = await amqpDriver.connect(this.url, {
      name: 'nestjs-warren test kit (clean-up)',
      heartbeatSeconds: 0,
      signal: new AbortController().signal,
      onClose: ignore,
      onBlocked: ignore,
    });
    try {
      const channel = (await connection.openChannel()).native as Deleter;
      for (const name of this.queues) await channel.deleteQueue(this.real(name));
      for (const name of this.exchanges) await channel.deleteExchange(this.real(name));
      this.queues.clear();
      this.exchanges.clear();
    } finally {
      await connection.close();
    }
  }

  /** Declares prefixed copies of `amq.topic` and its siblings, since the real ones are shared with every other kit. */
  private async declareBuiltIns(connection: Connection): Promise<void> {
    const channel = await connection.openChannel();
    await Promise.all(BUILT_IN_EXCHANGES.map((exchange) => channel.declareExchange(exchange)));
    await channel.close();
  }

  private isolate(channel: Channel): Channel {
    const plainly = <T>(request: Promise<T>): Promise<T> =>
      request.catch((error: Error) => Promise.reject(this.plainError(error)));
    const declared = <T extends { name: string; arguments?: Arguments }>(names: Set<string>, subject: T): T => {
      names.add(subject.name);
      return { ...subject, name: this.real(subject.name), arguments: this.realArguments(subject.arguments) };
    };
    return {
      get isOpen() {
        return channel.isOpen;
      },
      native: channel.native,
      declareExchange: (exchange) => plainly(channel.declareExchange(declared(this.exchanges, exchange))),
      checkExchange: (name) => plainly(channel.checkExchange(this.real(name))),
      declareQueue: (queue) => plainly(channel.declareQueue(declared(this.queues, queue))),
      checkQueue: (name) => plainly(channel.checkQueue(this.real(name))),
      deleteQueue: (name) => plainly(channel.deleteQueue(this.real(name))),
      bind: ({ source, destination, ...rest }) =>
        plainly(channel.bind({ ...rest, source: this.real(source), destination: this.real(destination) })),
      prefetch: (count) => channel.prefetch(count),
      consume: (queue, onMessage, options) =>
        plainly(channel.consume(this.real(queue), (got) => onMessage(got && this.plainMessage(got)), options)),
      cancel: (consumerTag) => channel.cancel(consumerTag),
      get: (queue) => plainly(channel.get(this.real(queue))).then((got) => got && this.plainMessage(got)),
      ack: (tag, multiple) => channel.ack(tag, multiple),
      requeue: (tag, multiple) => channel.requeue(tag, multiple),
      reject: (tag) => channel.reject(tag),
      publish: (message, onConfirm) => channel.publish(this.realMessage(message), onConfirm),
      close: () => channel.close(),
    };
  }

  private real(name: string): string {
    return name === '' || name.startsWith(DIRECT_REPLY_TO) ? name : this.prefix + name;
  }

  private realArguments(args: Arguments = {}): Arguments {
    const names = ['x-dead-letter-exchange', 'alternate-exchange'];
    if (args['x-dead-letter-exchange'] === '') names.push('x-dead-letter-routing-key');
    return this.withRealNames(args, names);
  }

  /** On the default exchange, routing keys are the names of queues. */
  private realMessage(message: Outgoing): Outgoing {
    const { exchange, routingKey, headers = {} } = message;
    if (exchange !== '') return { ...message, exchange: this.real(exchange) };
    return { ...message, routingKey: this.real(routingKey), headers: this.withRealNames(headers, ['CC', 'BCC']) };
  }

  private withRealNames(table: Arguments, keys: readonly string[]): Arguments {
    return mapMembers(table, (value, key) => (keys.includes(key) ? mapTexts(value, (name) => this.real(name)) : value));
  }

  private plainMessage({ content, fields, properties }: Message): Message {
    const plain = <T>(value: T): T => mapTexts(value, (text) => text.replace(this.prefix, '')) as T;
    const headers = mapMembers(properties.headers ?? {}, (value, key) =>
      HEADERS_WITH_NAMES.test(key) ? plain(value) : value,
    );
    return { content, fields: plain(fields), properties: { ...properties, headers } };
  }

  private plainError(error: Error): Error {
    error.message = error.message.replaceAll(this.prefix, '');
    return error;
  }
}

function mapMembers(table: Arguments, change: (value: unknown, key: string) => unknown): Arguments {
  return Object.fromEntries(Object.entries(table).map(([key, value]) => [key, change(value, key)]));
}

function mapTexts(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === 'string') return change(value);
  if (Array.isArray(value)) return value.map((item) => mapTexts(item, change));
  return isRecord(value) && !Buffer.isBuffer(value) ? mapMembers(value, (member) => mapTexts(member, change)) : value;
}
