// The wire format of Nest's own RabbitMQ transport.
import { PermanentError, TransientError } from '../common/errors.js';
import { isRecord } from '../common/schema.js';
import type { Properties } from './message.js';

export interface Envelope {
  readonly pattern: unknown;
  readonly data?: unknown;
  /** Only a request has one. */
  readonly id?: unknown;
}

export interface ReplyPacket {
  response?: unknown;
  err?: unknown;
  isDisposed?: boolean;
}

export const NO_HANDLER_REPLY = 'There is no matching message handler defined in the remote service.';
export const INTERNAL_ERROR_REPLY = { status: 'error', message: 'Internal server error' };

/** Necessary for an envelope, but not enough: see `isExactEnvelope`. */
export function resemblesEnvelope(value: unknown): value is Envelope {
  if (!isRecord(value) || value.pattern === undefined) return false;
  return typeof value.pattern === 'string' || typeof value.pattern === 'number' || isRecord(value.pattern);
}

/** Whether it has nothing that Nest's client would not have written. */
export function isExactEnvelope(envelope: Envelope, properties: Properties): boolean {
  const isCall =
    properties.replyTo !== undefined && envelope.id !== undefined && envelope.id === properties.correlationId;
  if (envelope.data === undefined) return isCall && Object.keys(envelope).length === 2;
  return Object.keys(envelope).length === (isCall ? 3 : 2);
}

/** What a caller is told. Only errors that were thrown for it to read keep their message. */
export function errorReplyFor(error: unknown): unknown {
  if (error instanceof PermanentError || error instanceof TransientError) {
    return { status: 'error', message: error.message };
  }
  if (!isRecord(error) || typeof error.getError !== 'function') return INTERNAL_ERROR_REPLY;
  const content = (error as { getError(): unknown }).getError();
  if (isRecord(content) && typeof content.stack === 'string' && content !== error) return INTERNAL_ERROR_REPLY;
  return typeof content === 'object' && content !== null ? content : { status: 'error', message: content };
}
