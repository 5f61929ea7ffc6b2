import { isRecord } from '../common/schema.js';
import { HEADER, suspectName } from '../wire/format.js';
import { copyOf } from '../wire/copy.js';
import { deathsIn, historyOf, recordedOrigin } from '../wire/history.js';
import { NO_HEADERS } from '../wire/message.js';
import type { Headers, Message, Outgoing, Properties } from '../wire/message.js';

/** A message in a dead-letter queue, and what is known of its failure. */
export interface DeadLetter {
  readonly id: string | undefined;
  /** The queue that it failed in. Undefined for a message that was put among the dead letters by other means. */
  readonly queue: string | undefined;
  /** As first published. */
  readonly exchange: string;
  readonly routingKey: string;
  /** The last error, if `annotated`. Otherwise the broker's word, such as `rejected`, and any earlier error. */
  readonly reason: string;
  /** It is a copy that says why it failed: see the handler option `annotate`. */
  readonly annotated: boolean;
  /** Exact if `annotated`; otherwise the least that there were. */
  readonly attempts: number;
  readonly handler: string | undefined;
  readonly deadAt: Date | undefined;
  readonly body: Buffer;
  readonly properties: Properties;
}

type Failure = Omit<DeadLetter, 'id' | 'body' | 'properties'>;

const WAIT_QUEUE = /\.wait\.\d+$/;

/** `queue` is the one that the reader expects it to have failed in. */
export function deadLetterOf(message: Message, queue: string): DeadLetter {
  const { properties, content } = message;
  // A copy sheds `x-death`, so where a message has both records, the broker's is the later one.
  const death = deathsIn(properties.headers ?? NO_HEADERS).find((entry) => !WAIT_QUEUE.test(String(entry.queue)));
  const failure = death ? recordedByBroker(message, death, queue) : recordedByCopy(message);
  return { id: properties.messageId, ...failure, body: content, properties };
}

/** For `queue` alone, as a message that has yet to be attempted. */
export function replayOf(letter: DeadLetter, queue: string): Outgoing {
  const { [HEADER.error]: _error, ...headers } = letter.properties.headers ?? NO_HEADERS;
  const message = { content: letter.body, properties: { ...letter.properties, headers } };
  return copyOf(message, { exchange: '', routingKey: queue }, { queue, origin: letter, attempts: 0 });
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
  };
}

function recordedByCopy({ fields, properties }: Message): Failure {
  const annotated = properties.headers?.[HEADER.deadAt] !== undefined;
  const headers: Headers = (annotated && properties.headers) || NO_HEADERS;
  const queue = textIn(headers[HEADER.queue]);
  const { exchange, routingKey } = recordedOrigin(headers, queue ?? '') ?? fields;
  return {
    queue,
    exchange,
    routingKey,
    reason: textIn(headers[HEADER.error]) ?? 'no reason was recorded',
    annotated,
    attempts: Number(headers[HEADER.attempts]) || 0,
    handler: textIn(headers[HEADER.handler]),
    deadAt: dateOf(Date.parse(String(headers[HEADER.deadAt]))),
  };
}

function textIn(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined;
}

function dateOf(ms: number): Date | undefined {
  const date = new Date(ms);
  return Number.isNaN(date.getTime()) ? undefined : date;
}
