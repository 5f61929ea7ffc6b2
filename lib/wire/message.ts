export type Headers = Record<string, unknown>;

/** AMQP's basic properties. */
export interface Properties {
  contentType?: string;
  contentEncoding?: string;
  headers?: Headers;
  deliveryMode?: number;
  priority?: number;
  correlationId?: string;
  replyTo?: string;
  expiration?: string;
  messageId?: string;
  /** Seconds since 1970. */
  timestamp?: number;
  type?: string;
  userId?: string;
  appId?: string;
}

/** With what only a few senders set, and a copy must still carry. */
export interface WireProperties extends Properties {
  /** The decimal digits of a `timestamp` past 2^53, such as one in nanoseconds. */
  exactTimestamp?: string;
  clusterId?: string;
}

/** A message from the broker, in amqplib's shape. */
export interface Message {
  readonly content: Buffer;
  readonly properties: Properties;
  readonly fields: {
    readonly deliveryTag: number;
    readonly redelivered: boolean;
    readonly exchange: string;
    readonly routingKey: string;
  };
}

/** A message for the broker. */
export interface Outgoing extends WireProperties {
  exchange: string;
  routingKey: string;
  body: Buffer;
  mandatory: boolean;
}

/** The pseudo-queue of direct reply-to. The address of each caller starts with it too. */
export const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';
export const TRANSIENT = 1;
export const PERSISTENT = 2;
export const NO_HEADERS: Readonly<Headers> = Object.freeze({});
