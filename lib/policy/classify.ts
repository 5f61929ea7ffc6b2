import { causesOf } from '../common/causes.js';
import { PermanentError, PublishError, TransientError } from '../common/errors.js';
import { isRecord } from '../common/schema.js';

export type ErrorClass = 'transient' | 'permanent';

/** Is asked about an error first. `undefined` leaves it to the built-in rules. */
export type Classifier = (error: unknown) => ErrorClass | undefined;

export interface Diagnosis {
  readonly permanent: boolean;
  readonly retryAfterMs?: number;
}

interface ErrorLike {
  name?: unknown;
  code?: unknown;
  getError?: unknown;
  getStatus?: unknown;
}

const NETWORK_CODE =
  /^(ECONN(REFUSED|RESET|ABORTED)|ETIMEDOUT|EPIPE|ENOTFOUND|EAI_AGAIN|E(HOST|NET)(UNREACH|DOWN)|EADDRNOTAVAIL|UND_ERR_(\w+_TIMEOUT|SOCKET|CLOSED))$/;
/** Not `SyntaxError`: that is what reading a gateway's error page as JSON throws. */
const BUG_NAMES = new Set(['TypeError', 'ReferenceError', 'RangeError', 'SetupError']);
/** Of Zod, Zod Mini, Valibot, ArkType, Superstruct and Standard Schema's utilities. */
const SCHEMA_ERRORS = new Set(['ZodError', '$ZodError', 'ValiError', 'TraversalError', 'StructError', 'SchemaError']);
const PERMANENT_PUBLISH_CODES = new Set(['unroutable', 'invalid', 'too-large']);

export function diagnose(error: unknown, classify?: Classifier): Diagnosis {
  const chain = causesOf(error);
  const declared = chain.find((link) => link instanceof TransientError || link instanceof PermanentError);
  const retryAfterMs = declared instanceof TransientError ? declared.retryAfterMs : undefined;
  const verdict = classify?.(error);
  if (verdict === 'permanent' || verdict === 'transient') return { permanent: verdict === 'permanent', retryAfterMs };
  if (declared) return { permanent: declared instanceof PermanentError, retryAfterMs };
  return { permanent: !chain.some(isNetworkError) && isPermanent(error) };
}

function isNetworkError(error: unknown): boolean {
  const { code } = (error ?? {}) as ErrorLike;
  return typeof code === 'string' && NETWORK_CODE.test(code);
}

// Nest's exceptions and the built-in errors are told by shape and name: their classes differ between realms.
function isPermanent(error: unknown): boolean {
  if (error instanceof PublishError) return PERMANENT_PUBLISH_CODES.has(error.code);
  const { name, getError, getStatus } = (error ?? {}) as ErrorLike;
  if (typeof getError === 'function') return true;
  if (typeof getStatus === 'function') {
    const status = Number(getStatus.call(error));
    return status >= 400 && status < 500 && status !== 408 && status !== 429;
  }
  return (typeof name === 'string' && BUG_NAMES.has(name)) || isSchemaError(error);
}

function isSchemaError(error: unknown): boolean {
  if (!isRecord(error)) return Array.isArray(error) && error.length > 0 && error.every(isViolation);
  const isOfYup = error.name === 'ValidationError' && Array.isArray(error.inner);
  return SCHEMA_ERRORS.has(error.name as string) || isOfYup || error.isJoi === true || error.ajv === true;
}

/** class-validator's `validateOrReject` throws a list of these. */
function isViolation(item: unknown): boolean {
  return isRecord(item) && 'property' in item && ('constraints' in item || 'children' in item);
}
