import type { Socket } from 'node:net';
import { connect } from 'amqplib';
import type { Channel as AmqpChannel, ChannelModel, ConfirmChannel, Message as AmqpMessage } from 'amqplib';
import { SetupError } from '../common/errors.js';
import type { ExchangeOptions } from '../common/exchange.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Message, Outgoing } from '../wire/message.js';
import { MAX_HEADER_BYTES } from '../wire/sendable.js';
import type { Channel, ChannelOptions, ConnectOptions, Connection, Driver, QueueCounts } from './driver.js';
import { needsExactFrames, publishExactly, receiveExactly } from './exact-frames.js';
import type { FrameCodec } from './exact-frames.js';
import { FrameWriter } from './frame-writer.js';
import { atMost, sleep } from '../common/timing.js';

const CONNECT_TIMEOUT_MS = 5_000;
const CLOSE_TIMEOUT_MS = 1_000;
/** Publishing pauses while the socket has this much unsent. */
const WRITE_BUFFER_BYTES = 256 * 1024;
/** The most that the other properties can add to the frame that holds the headers. */
const PROPERTIES_BYTES = 2_600;

const REFUSALS: readonly (readonly [sign: RegExp, problem: string])[] = [
  [/ACCESS.REFUSED/, 'refused the login; check the user name and the password in the URL'],
  [/Expected ConnectionOpenOk/, 'refused the virtual host; check that it exists and that the user has access to it'],
  [/certificate/i, 'has a certificate that is not trusted; check the host name and the ca in the tls option'],
];

/** What amqplib's types leave out. package.json holds amqplib to the minor version in which this was checked. */
interface InnerConnection extends FrameCodec {
  readonly stream: Socket;
  readonly frameMax: number;
  readonly channelMax: number;
}

export const amqpDriver: Driver = { connect: openConnection, wait: sleep };

async function openConnection(url: string, options: ConnectOptions): Promise<Connection> {
  const target = new URL(url);
  if (!target.searchParams.has('heartbeat')) target.searchParams.set('heartbeat', String(options.heartbeatSeconds));
  const socketOptions = {
    ...options.tls,
    noDelay: true,
    timeout: CONNECT_TIMEOUT_MS,
    signal: options.signal,
    writableHighWaterMark: WRITE_BUFFER_BYTES,
    clientProperties: { connection_name: options.name },
  };
  try {
    return adaptConnection(await connect(target.href, socketOptions), options);
  } catch (error) {
    const refusal = REFUSALS.find(([sign]) => sign.test((error as Error).message));
    throw refusal ? new SetupError(`RabbitMQ at ${target.host} ${refusal[1]}`, { cause: error }) : error;
  }
}

function adaptConnection(model: ChannelModel, options: ConnectOptions): Connection {
  const inner = model.connection as unknown as InnerConnection;
  const { stream: socket, frameMax } = inner;
  const writer = new FrameWriter(socket);
  receiveExactly(inner);
  // Every error is followed by 'close', which reports it.
  model.on('error', () => undefined);
  model.on('blocked', (reason: string) => options.onBlocked(reason));
  model.on('unblocked', () => options.onBlocked(undefined));
  model.once('close', (error?: Error) => {
    // amqplib only half-closes, which a frozen or blocked peer never answers.
    socket.destroy();
    options.onClose(error);
  });
  return {
    native: model,
    maxHeaderBytes: Math.min(MAX_HEADER_BYTES, frameMax - PROPERTIES_BYTES),
    maxChannels: inner.channelMax,
    openChannel: async (channelOptions = {}) => {
      const channel = await (channelOptions.confirm ? model.createConfirmChannel() : model.createChannel());
      const frames = inner.channels[(channel as unknown as { ch: number }).ch]?.buffer;
      if (!frames) throw new Error('the channel was closed as soon as it had opened');
      writer.takeOver(frames);
      return new AmqpChannelAdapter(channel, inner, channelOptions);
    },
    close: async () => {
      await atMost(CLOSE_TIMEOUT_MS, model.close());
      socket.destroy(new Error('the broker did not answer the close'));
    },
  };
}

const tagged = (deliveryTag: number): AmqpMessage => ({ fields: { deliveryTag } }) as AmqpMessage;

class AmqpChannelAdapter implements Channel {
  isOpen = true;

  constructor(
    readonly native: AmqpChannel,
    private readonly codec: FrameCodec,
    options: ChannelOptions,
  ) {
    let refusal: Error | undefined;
    native.on('error', (error: Error) => (refusal = error));
    native.on('return', (message: AmqpMessage) => options.onReturn?.(message));
    native.on('drain', () => options.onDrain?.());
    // Ahead of amqplib's own listener, which fails the pending confirms as if the broker had refused them.
    native.prependOnceListener('close', () => {
      this.isOpen = false;
      options.onClose?.(refusal);
    });
  }

  async declareExchange({ name, type = 'topic', arguments: args }: ExchangeOptions): Promise<unknown> {
    return this.native.assertExchange(name, type, { durable: true, arguments: args });
  }

  async checkExchange(name: string): Promise<unknown> {
    return this.native.checkExchange(name);
  }

  async declareQueue(queue: QueueDeclaration): Promise<QueueCounts> {
    return this.native.assertQueue(queue.name, {
      durable: !queue.exclusive,
      exclusive: queue.exclusive,
      arguments: queue.arguments,
    });
  }

  async deleteQueue(name: string): Promise<unknown> {
    return this.native.deleteQueue(name);
  }

  async checkQueue(name: string): Promise<QueueCounts> {
    return this.native.checkQueue(name);
  }

  async bind({ source, destination, destinationType, routingKey, arguments: args }: Binding): Promise<unknown> {
    return this.native[destinationType === 'queue' ? 'bindQueue' : 'bindExchange'](
      destination,
      source,
      routingKey,
      args,
    );
  }

  async prefetch(count: number): Promise<unknown> {
    return this.native.prefetch(count);
  }

  async consume(
    queue: string,
    onMessage: (message: Message | null) => void,
    options?: { noAck: boolean },
  ): Promise<string> {
    return (await this.native.consume(queue, onMessage, options)).consumerTag;
  }

  async cancel(consumerTag: string): Promise<unknown> {
    return this.native.cancel(consumerTag);
  }

  async get(queue: string): Promise<Message | undefined> {
    return (await this.native.get(queue)) || undefined;
  }

  ack(tag: number, multiple: boolean): void {
    this.settle(() => this.native.ack(tagged(tag), multiple));
  }

  requeue(tag: number, multiple: boolean): void {
    this.settle(() => this.native.nack(tagged(tag), multiple, true));
  }

  reject(tag: number): void {
    this.settle(() => this.native.reject(tagged(tag), false));
  }

  publish(message: Outgoing, onConfirm: (accepted: boolean) => void): boolean {
    if (!needsExactFrames(message)) return this.send(message, onConfirm);
    return publishExactly(this.codec, message, () => this.send(message, onConfirm));
  }

  async close(): Promise<void> {
    if (this.isOpen) await atMost(CLOSE_TIMEOUT_MS, this.native.close());
  }

  private send(message: Outgoing, onConfirm: (accepted: boolean) => void): boolean {
    const { exchange, routingKey, body } = message;
    return (this.native as ConfirmChannel).publish(exchange, routingKey, body, message, (error) => {
      if (this.isOpen) onConfirm(!error);
    });
  }

  private settle(send: () => void): void {
    try {
      send();
    } catch (error) {
      // Thrown from the moment that either side starts to close.
      if ((error as Error).name !== 'IllegalOperationError') throw error;
    }
  }
}
