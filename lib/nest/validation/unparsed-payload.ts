// Payloads that came as text or bytes, for a handler whose schema may want JSON.
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { isStandardSchema } from '../../contract/define-message.js';
import type { MessageSchema } from '../../contract/define-message.js';

/** The start of a JSON object or list. `\s` takes a byte-order mark too. */
const JSON_START = /^\s*[[{]/;
const START_BYTES = 256;

const takesEmptyObject = new WeakMap<StandardSchemaV1, boolean>();

/**
 * Whether a payload looks like JSON, and cannot pass `schema` as it is. Spring, and many programs in Go and PHP, label
 * JSON as `text/plain` or `application/octet-stream`.
 */
export function isMislabelledJson(payload: unknown, schema: MessageSchema): payload is string | Buffer {
  const start = Buffer.isBuffer(payload) ? payload.toString('utf8', 0, START_BYTES) : payload;
  if (typeof start !== 'string' || !JSON_START.test(start)) return false;
  return !isStandardSchema(schema) || passesForEmptyObject(payload, schema) || accepts(schema, payload) === false;
}

/** A schema of an object with only optional fields takes bytes for an object that has none of them. */
export function passesForEmptyObject(payload: unknown, schema: StandardSchemaV1): boolean {
  if (!Buffer.isBuffer(payload)) return false;
  let isOfObject = takesEmptyObject.get(schema);
  if (isOfObject === undefined) {
    isOfObject = accepts(schema, {}) === true && accepts(schema, true) === false;
    takesEmptyObject.set(schema, isOfObject);
  }
  return isOfObject;
}

/** Undefined where the schema gives no answer at once. */
function accepts(schema: StandardSchemaV1, value: unknown): boolean | undefined {
  try {
    const result = schema['~standard'].validate(value);
    if (!('then' in result)) return result.issues === undefined;
    Promise.resolve(result).catch(() => undefined);
  } catch {
    // The real validation reports it.
  }
  return undefined;
}
