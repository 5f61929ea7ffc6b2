import { FieldReader } from './field-table.js';
import type { Headers } from './message.js';

const SOURCE = Symbol('the encoded table');

/** Keeps the bytes that `headers` were read from, out of sight, for `typedHeaders`. */
export function rememberSource(headers: Headers, table: Buffer): void {
  Object.defineProperty(headers, SOURCE, { value: table });
}

/**
 * Received headers in the form that is sent as the same bytes again: a number whose AMQP type a plain one would lose is
 * `{ '!': type, value }`. Apart from `Buffer`s, the result is plain JSON. Pass the very object that was received.
 */
export function typedHeaders(headers: Headers): Headers {
  const table = (headers as { [SOURCE]?: Buffer })[SOURCE];
  return table ? new FieldReader(table, true).table() : headers;
}
