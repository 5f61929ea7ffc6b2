// All that the library asks of a broker. amqplib serves it in production, and the test kit can stand in.
import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { ExchangeOptions } from '../common/exchange.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Message, Outgoing } from '../wire/message.js';

export const ACCESS_REFUSED = 403;
export const NOT_FOUND = 404;
export const PRECONDITION_FAILED = 406;

/** The AMQP reply code, where the broker refused something. A refusal closes the channel. */
export function replyCodeOf(error: unknown): number | undefined {
  const code = (error as { code?: unknown } | undefined)?.code;
  return typeof code === 'number' ? code : undefined;
}

export interface Driver {
  /** Rejects with a `SetupError` where trying again cannot help. */
  connect(url: string, options: ConnectOptions): Promise<Connection>;
  /** Identifies the process, where a test runs several apps in one and crashes them apart. Default: the real one. */
  readonly process?: object;
  /** Milliseconds since 1970 on the clock that `wait` and the broker's wait queues follow. Default `Date.now()`. */
  now?(): number;
  /** The clock for retries that wait in the process. Resolves early when `signal` aborts. */
  wait(ms: number, signal: AbortSignal): Promise<void>;
}

export interface ConnectOptions {
  readonly name: string;
  readonly heartbeatSeconds: number;
  readonly tls?: TlsOptions;
  /** Gives up the attempt. */
  readonly signal: AbortSignal;
  /** Called once, after every channel has closed. */
  onClose(error: Error | undefined): void;
  /** With `undefined` when the alarm is over. */
  onBlocked(reason: string | undefined): void;
}

export interface Connection {
  /** The client library's own object. */
  readonly native: unknown;
  /** The most that the headers of one message may take here. */
  readonly maxHeaderBytes: number;
  /** The agreed channel_max, where there is one. */
  readonly maxChannels?: number;
  openChannel(options?: ChannelOptions): Promise<Channel>;
  /** Never rejects, and returns in bounded time. */
  close(): Promise<void>;
}

export interface ChannelOptions {
  /** Needed for `publish`. */
  readonly confirm?: boolean;
  /** Called once, with the broker's refusal if there was one. Unconfirmed publishes get no callback after it. */
  onClose?(refusal: Error | undefined): void;
  /** A mandatory message found no queue. Its confirm follows. */
  onReturn?(message: Message): void;
  /** `publish` has room again. */
  onDrain?(): void;
}

export interface QueueCounts {
  readonly messageCount: number;
  readonly consumerCount: number;
}

export interface Channel {
  readonly isOpen: boolean;
  /** The client library's own object. */
  readonly native: object;

  declareExchange(exchange: ExchangeOptions): Promise<unknown>;
  checkExchange(name: string): Promise<unknown>;
  declareQueue(queue: QueueDeclaration): Promise<QueueCounts>;
  checkQueue(name: string): Promise<QueueCounts>;
  deleteQueue(name: string): Promise<unknown>;
  bind(binding: Binding): Promise<unknown>;

  /** Sets the window of consumers that start later. */
  prefetch(count: number): Promise<unknown>;
  /** Resolves to the consumer's tag. `onMessage` gets `null` when the broker cancels the consumer. */
  consume(queue: string, onMessage: (message: Message | null) => void, options?: { noAck: boolean }): Promise<string>;
  cancel(consumerTag: string): Promise<unknown>;
  get(queue: string): Promise<Message | undefined>;

  // These do nothing on a closed channel: the broker has taken the message back.
  ack(tag: number, multiple: boolean): void;
  requeue(tag: number, multiple: boolean): void;
  reject(tag: number): void;

  /** Returns false to ask for a pause until `onDrain`. Throws, having sent nothing, for what it cannot encode. */
  publish(message: Outgoing, onConfirm: (accepted: boolean) => void): boolean;

  /** Never rejects, and returns in bounded time. */
  close(): Promise<void>;
}
