import { reasonOf } from '../common/reason.js';
import { decodeBody } from '../wire/body.js';
import type { Properties } from '../wire/message.js';
import type { DeadLetter } from './dead-letter.js';
import { OperationError } from './operation-error.js';

/** A body in the form that a person reads. */
export interface Payload {
  /** What the content type says, or `binary` where the body is not text. A `json` payload need not be valid. */
  readonly kind: 'json' | 'text' | 'binary';
  /** Inflated. */
  readonly bytes: Buffer;
  /** Decoded by its charset, and otherwise as it was sent. Undefined for `binary`. */
  readonly text: string | undefined;
  /** Why it could not be inflated or decoded. */
  readonly problem: string | undefined;
}

type Content = Pick<DeadLetter, 'body' | 'properties'>;

const RULES = { maxBodyBytes: 32 * 1024 * 1024, maxDepth: Infinity };
const MEDIA_TYPE = /^[^;]*/;

/** Never throws. */
export function payloadOf({ body, properties }: Content): Payload {
  const declared = declaredKindOf(properties);
  let bytes = body;
  try {
    bytes = decodeBody(body, { ...properties, contentType: 'application/octet-stream' }, RULES) as Buffer;
    const contentType = (properties.contentType ?? '').replace(MEDIA_TYPE, 'text/plain');
    const text = decodeBody(body, { ...properties, contentType }, RULES) as string;
    // Many producers send text as bytes.
    if (declared !== 'binary') return { kind: declared, bytes, text, problem: undefined };
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return { kind: 'text', bytes, text, problem: undefined };
    return { kind: 'binary', bytes, text: undefined, problem: undefined };
  } catch (error) {
    const isExpected = declared === 'binary' && !properties.contentEncoding;
    return { kind: 'binary', bytes, text: undefined, problem: isExpected ? undefined : (error as Error).message };
  }
}

/** Whether the payload has `part`, which must be in lower case. JSON's escapes count as what they stand for. */
export function payloadContains(message: Content, part: string): boolean {
  const { bytes, text = bytes.toString() } = payloadOf(message);
  if (text.toLowerCase().includes(part)) return true;
  // Python and PHP write JSON with escapes for all but ASCII, and PHP for a slash too.
  const unescaped = text.replace(/\\(u[\da-f]{4}|["\\/])/gi, (escape) =>
    escape.length === 2 ? escape.slice(1) : String.fromCharCode(parseInt(escape.slice(2), 16)),
  );
  return unescaped.length < text.length && unescaped.toLowerCase().includes(part);
}

/** The message with another payload, which is not compressed and, if text, is UTF-8. Throws if no handler could read it. */
export function withPayload(properties: Properties, payload: string | Buffer): Content {
  const contentType = properties.contentType?.replace(/(;\s*charset=)[^;]*/i, '$1utf-8');
  const mended = { body: Buffer.from(payload), properties: { ...properties, contentType, contentEncoding: undefined } };
  try {
    if (typeof payload === 'string' && mended.body.toString() !== payload) throw new Error('it has half a character');
    decodeBody(mended.body, mended.properties, { ...RULES, maxBodyBytes: Infinity });
    return mended;
  } catch (cause) {
    const problem = reasonOf(cause).replace(/^\w*Error: /, '');
    throw new OperationError('invalid', `The mended payload cannot be used: ${problem}`, { cause });
  }
}

/** Decodes `0`, which is valid as JSON, text and bytes, to learn how a handler would read this content type. */
function declaredKindOf({ contentType }: Properties): Payload['kind'] {
  const sample = decodeBody(Buffer.from('0'), { contentType: MEDIA_TYPE.exec(contentType ?? '')?.[0] }, RULES);
  return typeof sample === 'number' ? 'json' : typeof sample === 'string' ? 'text' : 'binary';
}
