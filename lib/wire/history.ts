import { createHash } from 'node:crypto';
import { isRecord } from '../common/schema.js';
import { HEADER, waitName } from './format.js';
import { stringifyJson } from './json.js';
import { NO_HEADERS } from './message.js';
import type { Headers, Message } from './message.js';

/** Stored on copies: the keys of the `CC` header, which would route a copy again. */
export const CC_HEADER = 'x-warren-cc';
/** Queue federation delivers through the default exchange, and notes the first address in these. */
const FEDERATED_EXCHANGE = 'x-original-exchange';
const FEDERATED_KEY = 'x-original-routing-key';

/** Where a message was first published. */
export interface Origin {
  readonly exchange: string;
  readonly routingKey: string;
}

/** What a message says of its past in one queue. */
export interface History extends Origin {
  readonly attempts: number;
  readonly interruptions: number;
  /** When it may go on, in milliseconds since 1970. */
  readonly dueAt: number | undefined;
  /** When it was first deferred, in milliseconds since 1970. */
  readonly deferredAt: number | undefined;
}

/** Reads the library's headers, as far as they can be trusted for a delivery in `queue`. */
export function historyOf({ fields, properties }: Message, queue: string): History {
  const { exchange, routingKey } = fields;
  const { headers } = properties;
  // Copies come through the default exchange. On any other way, such headers were only passed along.
  const hasPast =
    exchange === '' && headers && (HEADER.queue in headers || 'x-death' in headers || FEDERATED_KEY in headers);
  if (!hasPast) return { exchange, routingKey, attempts: 0, interruptions: 0, dueAt: undefined, deferredAt: undefined };
  const counts = headers[HEADER.queue] === queue && !wasDeadLettered(headers, queue);
  const origin =
    recordedOrigin(headers, queue) ?? originFrom(headers[FEDERATED_EXCHANGE], headers[FEDERATED_KEY]) ?? fields;
  return {
    exchange: origin.exchange,
    routingKey: origin.routingKey,
    attempts: counts ? countIn(headers[HEADER.attempts]) : 0,
    interruptions: counts ? countIn(headers[HEADER.interruptions]) : 0,
    dueAt: (counts && countIn(headers[HEADER.dueAt])) || undefined,
    deferredAt: (counts && countIn(headers[HEADER.deferredAt])) || undefined,
  };
}

/** The origin of a message that has been in `queue` before, from a copy's headers or else from the broker's. */
export function recordedOrigin(headers: Headers, queue: string): Origin | undefined {
  if (headers[HEADER.queue] === queue) return originFrom(headers[HEADER.exchange], headers[HEADER.routingKey]);
  const death = deathIn(headers, queue);
  return originFrom(death?.exchange, (death?.['routing-keys'] as unknown[] | undefined)?.[0]);
}

/** The further keys that its `CC` header routed a message by, also once a copy or the broker has taken that header off. */
export function ccKeysOf(headers: Headers, queue: string): string[] {
  const listIn = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
  const keys =
    headers[HEADER.queue] === queue && !('CC' in headers)
      ? listIn(headers[CC_HEADER])
      : [...listIn(headers.CC), ...listIn(deathIn(headers, queue)?.['routing-keys']).slice(1)];
  return [...new Set(keys)].filter((key) => typeof key === 'string');
}

/** The entries of the broker's `x-death` header, latest first. */
export function deathsIn(headers: Headers): Record<string, unknown>[] {
  const deaths = headers['x-death'];
  return Array.isArray(deaths) ? deaths.filter(isRecord) : [];
}

/** Earlier deliveries as a quorum queue counts them. A publisher can set the header, but not `redelivered`. */
export function deliveryCountOf({ fields, properties }: Message): number {
  return fields.redelivered ? countIn(properties.headers?.['x-delivery-count']) : 0;
}

/** From RabbitMQ 4.3: earlier deliveries, those that ended in a nack or a consumer time-out included. */
export function acquiredCountOf({ properties }: Message): number {
  return countIn(properties.headers?.['x-acquired-count']);
}

/** The same for every delivery of one message, and different for its copies. */
export function fingerprintOf({ content, properties }: Message): string {
  const { messageId, correlationId, headers = NO_HEADERS } = properties;
  const identity = [messageId, correlationId, headers[HEADER.attempts], headers[HEADER.interruptions]];
  // A deferred copy has spent no attempt, so only its time tells it from the one before.
  if (HEADER.dueAt in headers) identity.push(headers[HEADER.dueAt]);
  return createHash('sha256').update(stringifyJson(identity)).update(content).digest('base64url');
}

/** The message id as a dedupe key. An empty one is none. */
export function dedupeIdOf({ properties }: Pick<Message, 'properties'>): string | undefined {
  return properties.messageId || undefined;
}

function deathIn(headers: Headers, queue: string): Record<string, unknown> | undefined {
  return deathsIn(headers).find((entry) => entry.queue === queue);
}

function wasDeadLettered(headers: Headers, queue: string): boolean {
  const isWait = (name: unknown): boolean => typeof name === 'string' && name.startsWith(waitName(queue, ''));
  return HEADER.deadAt in headers || deathsIn(headers).some((death) => !isWait(death.queue));
}

function originFrom(exchange: unknown, routingKey: unknown): Origin | undefined {
  return typeof exchange === 'string' && typeof routingKey === 'string' ? { exchange, routingKey } : undefined;
}

function countIn(value: unknown): number {
  return typeof value === 'number' && Number.isSafeInteger(value) && value > 0 ? value : 0;
}
