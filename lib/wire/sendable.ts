import { show } from '../common/schema.js';
import { byteLengthOf } from './byte-string.js';
import type { Headers, Outgoing } from './message.js';

/** amqplib encodes a table in a buffer of this size. */
export const MAX_HEADER_BYTES = 65_536;
export const MAX_HEADER_DEPTH = 32;
/** The broker refuses a longer `expiration`: ten years. */
const MAX_EXPIRATION_MS = 315_360_000_000;

export const SHORT_STRINGS = [
  'contentType',
  'contentEncoding',
  'correlationId',
  'replyTo',
  'messageId',
  'type',
  'appId',
] as const;

export function fitsShortString(value: unknown): boolean {
  return value === undefined || (typeof value === 'string' && (value.length < 86 || byteLengthOf(value) < 256));
}

/**
 * Throws a `TypeError` for what would make the broker close the channel or the connection, or arrive changed.
 * Returns the size of the headers.
 */
export function assertSendable(message: Outgoing): number {
  const { exchange, routingKey, expiration, headers } = message;
  if (exchange === undefined || !fitsShortString(exchange)) throw notShort('exchange', exchange);
  if (routingKey === undefined || !fitsShortString(routingKey)) throw notShort('routingKey', routingKey);
  for (const name of SHORT_STRINGS) if (!fitsShortString(message[name])) throw notShort(name, message[name]);
  if (expiration !== undefined && !(/^\d+$/.test(expiration) && Number(expiration) <= MAX_EXPIRATION_MS)) {
    throw new TypeError(`expiration is ${show(expiration)}; use a whole number of milliseconds, up to ten years`);
  }
  if (!headers) return 0;
  for (const name of ['CC', 'BCC']) {
    const keys = headers[name];
    if (keys !== undefined && !Array.isArray(keys))
      throw new TypeError(`header ${name} must be a list of routing keys`);
  }
  const bytes = headerBytes(headers);
  if (bytes > MAX_HEADER_BYTES) {
    throw new TypeError(
      `the headers take ${bytes} bytes, over the limit of ${MAX_HEADER_BYTES}; move data to the body`,
    );
  }
  return bytes;
}

/** An upper bound on the encoded size. Throws a `TypeError` that names a value which AMQP cannot carry. */
export function headerBytes(headers: Headers, path = '', depth = 0): number {
  let bytes = 5;
  for (const name in headers) {
    if (!fitsShortString(name)) throw new TypeError(`the header name ${show(name)} is over 255 bytes; shorten it`);
    bytes += 1 + byteLengthOf(name) + valueBytes(headers[name], path + name, depth);
  }
  return bytes;
}

function valueBytes(value: unknown, path: string, depth: number): number {
  if (typeof value === 'string') return 5 + byteLengthOf(value);
  if (value === undefined || value === null || typeof value === 'boolean' || Number.isFinite(value)) return 9;
  if (typeof value === 'bigint' && BigInt.asIntN(64, value) === value) return 9;
  if (Buffer.isBuffer(value)) return 5 + value.length;
  if (depth >= MAX_HEADER_DEPTH) {
    throw new TypeError(`header ${show(path)} nests deeper than ${MAX_HEADER_DEPTH} levels; flatten it`);
  }
  if (Array.isArray(value)) {
    return value.reduce((sum: number, item, at) => sum + valueBytes(item, `${path}.${at}`, depth + 1), 5);
  }
  if (isTable(value) && !hidesNonFinite(value)) return headerBytes(value, `${path}.`, depth + 1);
  throw new TypeError(`header ${show(path)} is ${show(value)}, which AMQP cannot carry; send it as a string`);
}

/** Not a `Map`, a `Date` or the like, which would arrive empty. */
export function isTable(value: unknown): value is Headers {
  return Object.prototype.toString.call(value) === '[object Object]';
}

/** amqplib reads `{ '!': type, value }` as a value of that type, and converts whatever it finds there. */
function hidesNonFinite({ '!': type, value }: Headers): boolean {
  if (type === 'float') return !Number.isFinite(Math.fround(Number(value)));
  return (type === 'double' || type === 'float64' || type === 'number') && !Number.isFinite(Number(value));
}

function notShort(property: string, value: unknown): TypeError {
  return new TypeError(`${property} is ${show(value)}; use a string of up to 255 bytes`);
}
