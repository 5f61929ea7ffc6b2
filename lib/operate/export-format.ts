// One dead letter as one line of JSON. See docs/cli.md.
import { isUtf8 } from 'node:buffer';
import { unicodeEscape } from '../common/reason.js';
import { isRecord, problemsIn, record, rule, text, whole } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import { PERSISTENT } from '../wire/message.js';
import type { Outgoing, Properties } from '../wire/message.js';
import { assertSendable } from '../wire/sendable.js';
import type { DeadLetter } from './dead-letter.js';

interface Line {
  properties?: Properties;
  body?: string;
  bodyBase64?: string;
}

/** What JSON leaves as it is, and a terminal or an editor would act on. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
/** They would route the message again, or be taken for the broker's count. */
const NOT_IMPORTED = /^(B?CC|x-(delivery|acquired)-count)$/;

const shortString = text(0, 255);
const propertiesSchema: Schema<Properties> = {
  contentType: shortString,
  contentEncoding: shortString,
  headers: record,
  deliveryMode: whole(0, 255),
  priority: whole(0, 255),
  correlationId: shortString,
  replyTo: shortString,
  expiration: shortString,
  messageId: shortString,
  timestamp: rule('a whole number of seconds', (value) => Number.isInteger(value) && Number(value) >= 0),
  type: shortString,
  userId: shortString,
  appId: shortString,
};

/** JSON that is safe to print, and keeps bytes and non-finite numbers as `{ "!": type, "value": text }`. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value, function (this: Record<string, unknown>, key, plain: unknown) {
    const given = this[key];
    if (Buffer.isBuffer(given)) return { '!': 'bytes', value: given.toString('base64') };
    return typeof given === 'number' && !Number.isFinite(given) ? { '!': 'number', value: String(given) } : plain;
  });
  return json.replace(UNSAFE, unicodeEscape);
}

/** Only `properties` and the body are read back. The rest is for the reader. */
export function recordOf({ body, ...letter }: DeadLetter): Omit<DeadLetter, 'body'> & Line {
  return { ...letter, ...(isUtf8(body) ? { body: body.toString() } : { bodyBase64: body.toString('base64') }) };
}

/** The message that a line holds, addressed to `deadQueue`. Throws an error that says what is wrong with the line. */
export function messageFrom(line: string, deadQueue: string): Outgoing {
  const parsed: unknown = JSON.parse(line, (_, value: unknown) => revive(value));
  if (!isRecord(parsed)) throw new TypeError('it is not a JSON object');
  const { properties = {}, body, bodyBase64 } = parsed as Line;
  if (!isRecord(properties)) throw new TypeError('properties must be an object');
  const { clusterId: _unused, ...given } = properties as Properties & { clusterId?: unknown };
  const problems = problemsIn(given, propertiesSchema, 'properties.');
  if (problems.length) throw new TypeError(problems.join('. '));

  // With `expiration` it would vanish from the dead letters, and the broker checks `userId` against the login.
  const { expiration, userId, headers = {}, ...kept } = given;
  const message = {
    ...kept,
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => !NOT_IMPORTED.test(name))),
    deliveryMode: PERSISTENT,
    exchange: '',
    routingKey: deadQueue,
    body: bodyFrom(body, bodyBase64),
    mandatory: true,
  };
  assertSendable(message);
  return message;
}

function bodyFrom(body: unknown, bodyBase64: unknown): Buffer {
  if (typeof body === 'string' && bodyBase64 === undefined) return Buffer.from(body);
  if (typeof bodyBase64 === 'string' && body === undefined) return fromBase64(bodyBase64);
  throw new TypeError('it needs either body or bodyBase64, as a string');
}

function revive(value: unknown): unknown {
  if (!isRecord(value) || typeof value.value !== 'string') return value;
  if (value['!'] === 'bytes') return fromBase64(value.value);
  return value['!'] === 'number' ? Number(value.value) : value;
}

function fromBase64(encoded: string): Buffer {
  const bytes = Buffer.from(encoded, 'base64');
  // Node skips what it cannot decode.
  if (bytes.toString('base64') !== encoded) throw new TypeError('it has bytes that are not valid base64');
  return bytes;
}
