// One dead letter as one line of JSON. See docs/cli.md.
import { isUtf8 } from 'node:buffer';
import { unicodeEscape } from '../common/reason.js';
import { isRecord, problemsIn, record, rule, whole } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import { isNote, noteKeyOf } from '../notes/note.js';
import type { Note } from '../notes/note.js';
import { encodeTable, FieldReader } from '../wire/field-table.js';
import { parseJson } from '../wire/json.js';
import type { Outgoing, Properties, WireProperties } from '../wire/message.js';
import { assertSendable, fitsShortString } from '../wire/sendable.js';
import { typedHeaders } from '../wire/typed-headers.js';
import { storedCopyOf } from './dead-letter.js';
import type { DeadLetter } from './dead-letter.js';

type DeadLetterRecord = Omit<DeadLetter, 'body'> & { body?: string; bodyBase64?: string };

/** What JSON leaves as it is, and a terminal or an editor would act on. */
const UNSAFE = /[\u007f-\u009f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
const NOT_ASCII = /[\u0080-\uffff]/g;

const shortString = rule('a string of up to 255 bytes', fitsShortString);
const propertiesSchema: Schema<WireProperties> = {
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
  exactTimestamp: rule('a string of digits', (value) => typeof value === 'string' && /^\d{1,20}$/.test(value)),
  type: shortString,
  userId: shortString,
  appId: shortString,
  clusterId: shortString,
};

/** JSON that is safe to print, with `{ "!": type, "value": text }` for what JSON has no exact form for. */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value, function (this: Record<string, unknown>, key, plain: unknown) {
    const given = this[key];
    if (Buffer.isBuffer(given)) return { '!': 'bytes', value: given.toString('base64') };
    if (typeof given === 'bigint') return { '!': 'int64', value: String(given) };
    return typeof given === 'number' && !Number.isFinite(given) ? { '!': 'number', value: String(given) } : plain;
  });
  return json.replace(UNSAFE, unicodeEscape);
}

export function recordOf({ body, ...letter }: DeadLetter): DeadLetterRecord {
  return { ...letter, ...(isUtf8(body) ? { body: body.toString() } : { bodyBase64: body.toString('base64') }) };
}

/** All ASCII, which is the same bytes in whatever code page an editor saves it. Headers keep their AMQP types. */
export function lineOf(letter: DeadLetter): string {
  const { headers } = letter.properties;
  const properties = { ...letter.properties, headers: headers && typedHeaders(headers) };
  return `${toJson(recordOf({ ...letter, properties })).replace(NOT_ASCII, unicodeEscape)}\n`;
}

/** What a line holds, addressed to `deadQueue`. Throws an error that says what is wrong with the line. */
export function parseLine(line: string, deadQueue: string): { message: Outgoing; note: Note | undefined } {
  const parsed = parseJson(line);
  if (!isRecord(parsed)) throw new TypeError('it is not a JSON object');
  // Lines with a fingerprint were written as ASCII, so U+FFFD in one comes from a wrong decoding.
  if ('fingerprint' in parsed && line.includes('\ufffd')) {
    throw new TypeError('it has U+FFFD, the sign of text that was read in the wrong encoding; use UTF-8 throughout');
  }
  const { exchange = '', routingKey = deadQueue } = parsed;
  if (typeof exchange !== 'string' || typeof routingKey !== 'string') {
    throw new TypeError('exchange and routingKey must be strings');
  }
  const stored = { content: bodyIn(parsed), properties: propertiesIn(parsed), fields: { exchange, routingKey } };
  const { copy: message } = storedCopyOf(stored, deadQueue);
  assertSendable(message);
  // The headers as a reader will get them. This also refuses a type or a value that AMQP does not have.
  const headers = new FieldReader(new FieldReader(encodeTable(message.headers ?? {})).longBytes()).table();
  return { message, note: noteIn(parsed, { ...message, headers }, message.body) };
}

function propertiesIn({ properties = {} }: Record<string, unknown>): WireProperties {
  if (!isRecord(properties)) throw new TypeError('properties must be an object');
  const given = { ...properties, headers: revive(properties.headers) } as Record<string, unknown>;
  if (typeof given.timestamp === 'bigint') {
    given.exactTimestamp ??= String(given.timestamp);
    given.timestamp = Number(given.timestamp);
  }
  const problems = problemsIn(given, propertiesSchema, 'properties.');
  if (problems.length) throw new TypeError(problems.join('. '));
  return given;
}

function bodyIn({ body, bodyBase64 }: Record<string, unknown>): Buffer {
  if (typeof bodyBase64 === 'string' && body === undefined) return fromBase64(bodyBase64);
  if (typeof body !== 'string' || bodyBase64 !== undefined) {
    throw new TypeError('it needs either body or bodyBase64, as a string');
  }
  if (/\p{Cs}/u.test(body)) throw new TypeError('its body has half of a surrogate pair, which UTF-8 cannot hold');
  return Buffer.from(body);
}

function noteIn(parsed: Record<string, unknown>, properties: Properties, content: Buffer): Note | undefined {
  const { explained, annotated, reason, stack, handler, attempts, deadAt } = parsed;
  const frames = typeof stack === 'string' ? stack.slice(stack.indexOf('\n') + 1) : undefined;
  if (explained !== true || (annotated === true && frames === undefined)) return undefined;
  const at = Date.parse(String(deadAt));
  const note = { key: noteKeyOf({ content, properties }), reason, frames, handler, attempts, at };
  return isNote(note) ? note : undefined;
}

function revive(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(revive);
  // The first release wrote a large double as its digits.
  if (typeof value === 'bigint') return BigInt.asIntN(64, value) === value ? value : Number(value);
  if (!isRecord(value)) return value;
  if (value['!'] === 'bytes' && typeof value.value === 'string') return fromBase64(value.value);
  if (value['!'] === 'number' && typeof value.value === 'string') return Number(value.value);
  if (value['!'] === 'table' && isRecord(value.value)) return { '!': 'table', value: reviveMembers(value.value) };
  return reviveMembers(value);
}

function reviveMembers(table: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(table).map(([name, member]) => [name, revive(member)]));
}

function fromBase64(encoded: string): Buffer {
  const bytes = Buffer.from(encoded, 'base64');
  // Node skips what it cannot decode.
  if (bytes.toString('base64') !== encoded) throw new TypeError('it has bytes that are not valid base64');
  return bytes;
}
