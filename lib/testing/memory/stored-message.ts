import { isRecord } from '../../common/schema.js';
import { deathsIn } from '../../wire/history.js';
import type { Origin } from '../../wire/history.js';
import type { Headers, Message, Outgoing, Properties } from '../../wire/message.js';

export type DeathReason = 'rejected' | 'expired' | 'delivery_limit' | 'maxlen';

/** A message inside the broker. Queues share it, so it never changes. */
export interface StoredMessage extends Origin {
  readonly content: Buffer;
  readonly properties: Properties;
}

export function storedFrom({ exchange, routingKey, body, mandatory, ...properties }: Outgoing): StoredMessage {
  const { BCC, ...headers } = properties.headers ?? {};
  return { exchange, routingKey, content: Buffer.from(body), properties: overTheWire({ ...properties, headers }) };
}

export function messageFrom(
  stored: StoredMessage,
  deliveryTag = 0,
  redelivered = false,
  counts: Headers = {},
): Message {
  const { exchange, routingKey, content, properties } = stored;
  return {
    content: Buffer.from(content),
    properties: overTheWire({ ...properties, headers: { ...properties.headers, ...counts } }),
    fields: { deliveryTag, redelivered, exchange, routingKey },
  };
}

/** The message as the broker sends it on from `queue`, with its death on record. */
export function deadLetterFrom(stored: StoredMessage, queue: string, reason: DeathReason, to: Origin): StoredMessage {
  const { expiration, headers = {}, ...properties } = stored.properties;
  const deaths = deathsIn(headers);
  const same = deaths.find((death) => death.queue === queue && death.reason === reason);
  const death = {
    reason,
    queue,
    time: { '!': 'timestamp', value: Math.floor(Date.now() / 1_000) },
    exchange: stored.exchange,
    'routing-keys': [stored.routingKey],
    'original-expiration': expiration,
    ...same,
    count: Number(same?.count ?? 0) + 1,
  };
  const summary = (which: 'first' | 'last'): Headers => ({
    [`x-${which}-death-queue`]: queue,
    [`x-${which}-death-reason`]: reason,
    [`x-${which}-death-exchange`]: stored.exchange,
  });
  const history = { 'x-death': [death, ...deaths.filter((other) => other !== same)] };
  return {
    ...to,
    content: stored.content,
    properties: { ...properties, headers: { ...summary('first'), ...headers, ...summary('last'), ...history } },
  };
}

/** A deep copy without the undefined members, which AMQP does not carry. */
function overTheWire<T>(value: T): T {
  if (Buffer.isBuffer(value)) return Buffer.from(value) as T;
  if (Array.isArray(value)) return value.map(overTheWire) as T;
  if (!isRecord(value)) return value;
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return Object.fromEntries(members.map(([name, member]) => [name, overTheWire(member)])) as T;
}
