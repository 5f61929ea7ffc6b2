import { createHash } from 'node:crypto';
import { isRecord } from '../common/schema.js';
import type { Note } from '../notes/note.js';
import { copyOf } from '../wire/copy.js';
import { HEADER, suspectName } from '../wire/format.js';
import { deathsIn, historyOf, recordedOrigin } from '../wire/history.js';
import type { Origin } from '../wire/history.js';
import { NO_HEADERS, PERSISTENT } from '../wire/message.js';
import type { Headers, Message, Outgoing, Properties } from '../wire/message.js';
import { typedHeaders } from '../wire/typed-headers.js';

/** A message in a dead-letter queue, and what is known of its failure. */
export interface DeadLetter {
  readonly id: string | undefined;
  /** The same at every look. Two share one only if they are equal messages that failed at the same time, in the same way. */
  readonly fingerprint: string;
  /** The queue that it failed in. Undefined for a message that was put among the dead letters by other means. */
  readonly queue: string | undefined;
  /** As first published. */
  readonly exchange: string;
  readonly routingKey: string;
  /** The last error, if `explained`. Otherwise the broker's word, such as `delivery_limit`, and any earlier error. */
  readonly reason: string;
  /** The reason, and under it the lines that say where the error was thrown. */
  readonly stack: string | undefined;
  /** Its last error is known, from a note or because it is `annotated`. */
  readonly explained: boolean;
  /** The message itself says why it failed: see the handler option `annotate`. */
  readonly annotated: boolean;
  /** Exact if `explained`; otherwise the least that there were. */
  readonly attempts: number;
  readonly handler: string | undefined;
  readonly deadAt: Date | undefined;
  readonly body: Buffer;
  readonly properties: Properties;
}

/** What the message itself tells. */
export interface Failure
  extends Origin, Pick<DeadLetter, 'queue' | 'reason' | 'annotated' | 'attempts' | 'handler' | 'deadAt'> {
  /** A consumer made it a dead letter, not the broker alone. */
  readonly mayHaveNote: boolean;
}

type Stored = Pick<Message, 'content' | 'properties'> & { readonly fields: Origin };

const WAIT_QUEUE = /\.wait\.\d+$/;
const DELIVERY_COUNT = /^x-(delivery|acquired)-count$/;

/** `queue` is the one that the reader expects it to have failed in. */
export function failureOf(message: Message, queue: string): Failure {
  // A copy sheds `x-death`, so where a message has both records, the broker's is the later one.
  const death = lastDeathOf(message);
  return death ? recordedByBroker(message, death, queue) : recordedByCopy(message);
}

/** `key` is the message's `noteKeyOf`. */
export function deadLetterOf(message: Message, key: string, failure: Failure, note: Note | undefined): DeadLetter {
  const { queue, exchange, routingKey, annotated } = failure;
  const { reason, attempts, handler } = note && !annotated ? note : failure;
  const deadAt = note && !annotated ? new Date(note.at) : failure.deadAt;
  const identity = JSON.stringify([key, exchange, routingKey, reason, attempts, deadAt?.getTime()]);
  return {
    id: message.properties.messageId,
    fingerprint: createHash('sha256').update(identity).digest('base64url').slice(0, 16),
    queue,
    exchange,
    routingKey,
    reason,
    stack: note?.frames === undefined ? undefined : `${note.reason}\n${note.frames}`,
    explained: annotated || note !== undefined,
    annotated,
    attempts,
    handler,
    deadAt,
    body: message.content,
    properties: message.properties,
  };
}

/** For `queue` alone, as a message that has yet to be attempted. */
export function replayOf(letter: DeadLetter, queue: string): Outgoing {
  const { [HEADER.error]: _error, ...headers } = typedHeaders(letter.properties.headers ?? NO_HEADERS);
  const message = { content: letter.body, properties: { ...letter.properties, headers } };
  return copyOf(message, { exchange: '', routingKey: queue }, { queue, origin: letter, attempts: 0 });
}

/**
 * The same dead letter, addressed to `deadQueue`. The broker checks `userId` against the login and routes by `CC`, and
 * with `expiration` the copy would vanish. So these are left out, and a header names them.
 */
export function storedCopyOf(message: Stored, deadQueue: string): { copy: Outgoing; isExact: boolean } {
  const { expiration, userId, headers: received = NO_HEADERS, ...properties } = message.properties;
  const { CC, BCC, ...others } = typedHeaders(received);
  const headers = Object.fromEntries(Object.entries(others).filter(([name]) => !DELIVERY_COUNT.test(name)));
  const shed = Object.entries({ expiration, userId, CC, BCC }).flatMap(([name, value]) =>
    value === undefined ? [] : name,
  );
  if (shed.length > 0) headers[HEADER.shed] = [textIn(headers[HEADER.shed]) ?? [], shed].flat().join(', ');

  const { exchange, routingKey } = message.fields;
  const tellsOrigin = lastDeathOf(message) !== undefined || HEADER.exchange in headers;
  const addsOrigin = !tellsOrigin && (exchange !== '' || routingKey !== deadQueue);
  if (addsOrigin) Object.assign(headers, { [HEADER.exchange]: exchange, [HEADER.routingKey]: routingKey });

  const target = { exchange: '', routingKey: deadQueue, mandatory: true };
  const copy = { ...properties, ...target, headers, deliveryMode: PERSISTENT, body: message.content };
  return { copy, isExact: shed.length === 0 };
}

function lastDeathOf({ properties }: Stored): Record<string, unknown> | undefined {
  return deathsIn(properties.headers ?? NO_HEADERS).find((entry) => !WAIT_QUEUE.test(String(entry.queue)));
}

function recordedByBroker(message: Message, death: Record<string, unknown>, expected: string): Failure {
  const queue = death.queue === suspectName(expected) ? expected : String(death.queue);
  const { 'x-death': _deaths, ...headers } = message.properties.headers ?? NO_HEADERS;
  // The message as it was delivered for the last time.
  const fields = { ...message.fields, ...recordedOrigin({ 'x-death': [death] }, String(death.queue)) };
  const { exchange, routingKey, attempts } = historyOf({ ...message, fields, properties: { headers } }, queue);
  const verdict = textIn(death.reason) ?? 'dead-lettered';
  const earlier = attempts > 0 ? textIn(headers[HEADER.error]) : undefined;
  const seconds = isRecord(death.time) ? death.time.value : death.time;
  return {
    queue,
    exchange,
    routingKey,
    reason: earlier === undefined ? verdict : `${verdict}; an earlier attempt failed with ${earlier}`,
    annotated: false,
    attempts: attempts + (verdict === 'rejected' ? 1 : 0),
    handler: undefined,
    deadAt: dateOf(Number(seconds) * 1_000),
    mayHaveNote: verdict === 'rejected',
  };
}

function recordedByCopy({ fields, properties: { headers: all = NO_HEADERS } }: Message): Failure {
  const annotated = all[HEADER.deadAt] !== undefined;
  const headers: Headers = annotated ? all : NO_HEADERS;
  return {
    queue: textIn(headers[HEADER.queue]),
    exchange: textIn(all[HEADER.exchange]) ?? fields.exchange,
    routingKey: textIn(all[HEADER.routingKey]) ?? fields.routingKey,
    reason: textIn(headers[HEADER.error]) ?? 'no reason was recorded',
    annotated,
    attempts: Number(headers[HEADER.attempts]) || 0,
    handler: textIn(headers[HEADER.handler]),
    deadAt: dateOf(Date.parse(String(headers[HEADER.deadAt]))),
    mayHaveNote: annotated,
  };
}

function textIn(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function dateOf(ms: number): Date | undefined {
  const date = new Date(ms);
  return Number.isNaN(date.getTime()) ? undefined : date;
}
