import { MIMEType } from 'node:util';
import { gunzipSync, inflateSync } from 'node:zlib';
import { PermanentError } from '../common/errors.js';
import { show } from '../common/schema.js';
import { Charset } from './charset.js';
import { JsonLimitError, parseJson, stringifyJson } from './json.js';
import type { Properties } from './message.js';

export interface EncodedBody {
  body: Buffer;
  contentType: string;
}

/** A format of your own. Either method returns `undefined` to leave a message to the built-in rules. */
export interface Codec {
  /** Gets the body already inflated. What it throws dead-letters the message. */
  decode(body: Buffer, properties: Properties): unknown;
  encode?(payload: unknown): EncodedBody | undefined;
}

export interface BodyRules {
  readonly maxBodyBytes: number;
  readonly maxDepth: number;
  readonly codec?: Codec;
}

interface Format {
  readonly kind: 'json' | 'text' | 'binary';
  readonly charset: Charset;
  readonly inflate?: typeof gunzipSync;
}

const INFLATERS = new Map([
  ['gzip', gunzipSync],
  ['x-gzip', gunzipSync],
  ['deflate', inflateSync],
]);
const NOT_A_CHARSET = new Set(['', 'identity', 'binary', '7bit', '8bit', ...INFLATERS.keys()]);
const NO_CHARSET = new Charset([]);
const MAX_REMEMBERED_FORMATS = 100;
const formats = new Map<string, Format>();

/** Turns bytes into a payload, or throws a `PermanentError` that names the cause. */
export function decodeBody(content: Buffer, properties: Properties, rules: BodyRules): unknown {
  return decodeInflated(inflateBody(content, properties, rules), properties, rules);
}

/** The first half of `decodeBody`. */
export function inflateBody(content: Buffer, properties: Properties, rules: BodyRules): Buffer {
  if (content.length > rules.maxBodyBytes) throw overLimit(`the body is ${content.length} bytes,`, rules);
  const inflate = properties.contentEncoding && formatOf(properties).inflate;
  if (!inflate) return content;
  try {
    return inflate(content, { maxOutputLength: rules.maxBodyBytes });
  } catch (cause) {
    if ((cause as { code?: string }).code === 'ERR_BUFFER_TOO_LARGE') throw overLimit('the inflated body is', rules);
    throw new PermanentError('the body cannot be inflated as its contentEncoding says', { cause });
  }
}

/** The second half of `decodeBody`. */
export function decodeInflated(body: Buffer, properties: Properties, rules: BodyRules): unknown {
  const custom = rules.codec && decodeCustom(rules.codec, body, properties);
  if (custom !== undefined) return custom;
  const { kind, charset } = formatOf(properties);
  if (kind === 'binary') return body;
  const text = charset.decode(body, kind === 'json');
  if (kind === 'text') return text;
  try {
    return parseJson(text, rules.maxDepth);
  } catch (cause) {
    if (cause instanceof JsonLimitError) throw pastLimit(cause);
    if (text === '') throw new PermanentError('the body is empty, where JSON was expected');
    if (charset.isUnknown) throw charset.unknown(cause);
    throw new PermanentError('the body is not valid JSON; text or bytes need a contentType that says so', { cause });
  }
}

/** What a payload that came as text or bytes is as JSON, or else undefined. Throws only for JSON past a limit. */
export function jsonIn(payload: string | Buffer, { maxDepth }: BodyRules): unknown {
  try {
    return parseJson(typeof payload === 'string' ? payload : NO_CHARSET.decode(payload, true), maxDepth);
  } catch (cause) {
    if (cause instanceof JsonLimitError) throw pastLimit(cause);
    return undefined;
  }
}

/**
 * Bytes go as they are, and so does a string unless `textAsJson`. Anything else is JSON. Throws a `TypeError` for what
 * JSON cannot hold.
 */
export function encodeBody(payload: unknown, codec?: Codec, textAsJson = false): EncodedBody {
  const custom = codec?.encode?.(payload);
  if (custom) return custom;
  if (typeof payload === 'string' && !textAsJson) {
    return { body: Buffer.from(payload), contentType: 'text/plain; charset=utf-8' };
  }
  if (ArrayBuffer.isView(payload)) {
    // Copied, since the caller may reuse its buffer while the publish waits.
    const body = Buffer.from(new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength));
    return { body, contentType: 'application/octet-stream' };
  }
  const json = stringifyJson(payload) as string | undefined;
  if (json === undefined) throw new TypeError(`the payload is ${show(payload)}, which JSON cannot hold`);
  return { body: Buffer.from(json), contentType: 'application/json' };
}

/** Whether a body of this type, or of none, is read as JSON. */
export function meansJson(contentType: string | undefined): boolean {
  return formatOf({ contentType }).kind === 'json';
}

function formatOf({ contentType = '', contentEncoding }: Properties): Format {
  const key = contentEncoding ? `${contentType}\n${contentEncoding}` : contentType;
  let format = formats.get(key);
  if (!format) {
    format = parseFormat(contentType.trim(), contentEncoding ?? '');
    if (formats.size >= MAX_REMEMBERED_FORMATS) formats.clear();
    formats.set(key, format);
  }
  return format;
}

function parseFormat(contentType: string, contentEncoding: string): Format {
  // Java and Python clients put a charset in contentEncoding, and Spring puts both there: "gzip, UTF-8".
  const encodings = contentEncoding.toLowerCase().split(/[\s,:]+/);
  const inflate = encodings.map((encoding) => INFLATERS.get(encoding)).find(Boolean);
  const { essence, params } = parseMediaType(contentType);
  const labels = [params.get('charset')?.toLowerCase() ?? '', ...encodings].filter(
    (label) => !NOT_A_CHARSET.has(label),
  );
  const kind = /[/+](x-)?json$/.test(essence) ? 'json' : /^text\/|[/+]xml$/.test(essence) ? 'text' : 'binary';
  return { kind, charset: new Charset(labels), inflate };
}

function parseMediaType(contentType: string): MIMEType {
  try {
    return new MIMEType(contentType);
  } catch {
    // No content type, or a word such as "json" that is none.
    return new MIMEType('application/json');
  }
}

function pastLimit({ message }: JsonLimitError): PermanentError {
  return new PermanentError(`the body ${message}`);
}

function overLimit(subject: string, { maxBodyBytes }: BodyRules): PermanentError {
  return new PermanentError(`${subject} over the limit of ${maxBodyBytes} bytes; send less or raise maxBodyBytes`);
}

function decodeCustom(codec: Codec, body: Buffer, properties: Properties): unknown {
  try {
    return codec.decode(body, properties);
  } catch (cause) {
    throw new PermanentError('the codec cannot decode the body', { cause });
  }
}
