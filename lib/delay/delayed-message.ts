// How a delayed message is stored while it waits. See docs/stored-format.md.
import { isRecord } from '../common/schema.js';
import { BROKER_HEADER, HEADER } from '../wire/format.js';
import { recordedOrigin } from '../wire/history.js';
import { NO_HEADERS, PERSISTENT } from '../wire/message.js';
import type { Headers, Message, Outgoing } from '../wire/message.js';
import { typedHeaders } from '../wire/typed-headers.js';

/** A table of what the message gets back when it is published. */
const SET_ASIDE = 'x-warren-delayed';

export interface DelayedMessage {
  /** As it is to be published. */
  readonly original: Outgoing;
  /** Milliseconds since 1970. */
  readonly dueAt: number;
  /** Failed attempts to publish it. */
  readonly attempts: number;
}

interface SetAside extends Pick<Outgoing, 'deliveryMode' | 'expiration' | 'priority' | 'userId' | 'headers'> {
  readonly mandatory?: boolean;
  /** Also in a header of its own, for tools. This one outlasts a replay from the dead letters. */
  readonly dueAt?: number;
}

/** The form that waits in `waitQueue` on its way to the delay queue `queue`. A priority would upset the order of expiry. */
export function wrap({ original, dueAt, attempts }: DelayedMessage, queue: string, waitQueue: string): Outgoing {
  const { exchange, routingKey, mandatory, deliveryMode, expiration, priority, userId, headers, ...kept } = original;
  const reserved = headers && pick(headers, true);
  const setAside: SetAside = { mandatory, deliveryMode, expiration, priority, userId, dueAt, headers: reserved };
  return {
    ...kept,
    exchange: '',
    routingKey: waitQueue,
    mandatory: true,
    deliveryMode: PERSISTENT,
    headers: {
      ...pick(headers ?? NO_HEADERS, false),
      [HEADER.queue]: queue,
      [HEADER.exchange]: exchange,
      [HEADER.routingKey]: routingKey,
      [HEADER.attempts]: attempts,
      [HEADER.dueAt]: dueAt,
      [SET_ASIDE]: Object.fromEntries(Object.entries(setAside).filter(([, value]) => value !== undefined)),
    },
  };
}

/** Undefined for a message that `wrap` did not make. */
export function unwrap({ content, properties }: Pick<Message, 'content' | 'properties'>): DelayedMessage | undefined {
  const { headers = NO_HEADERS } = properties;
  const target = recordedOrigin(headers, String(headers[HEADER.queue]));
  if (!target || !isRecord(headers[SET_ASIDE])) return undefined;
  const { mandatory, deliveryMode, expiration, priority, userId, dueAt } = headers[SET_ASIDE] as SetAside;
  const exact = typedHeaders(headers);
  const reserved = (exact[SET_ASIDE] as SetAside).headers;
  const original: Outgoing = {
    ...properties,
    exchange: target.exchange,
    routingKey: target.routingKey,
    body: content,
    mandatory: mandatory !== false,
    deliveryMode,
    expiration,
    priority,
    userId,
    headers: { ...pick(exact, false), ...reserved },
  };
  return { original, dueAt: Number(dueAt) || 0, attempts: Number(headers[HEADER.attempts]) || 0 };
}

/** A reserved header is one that the broker or this library acts on, or writes, on the way through the queues. */
function pick(headers: Headers, reserved: boolean): Headers {
  const isReserved = (name: string): boolean => BROKER_HEADER.test(name) || name.startsWith('x-warren-');
  return Object.fromEntries(Object.entries(headers).filter(([name]) => isReserved(name) === reserved));
}
