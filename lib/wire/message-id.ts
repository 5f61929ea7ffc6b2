import { randomBytes } from 'node:crypto';

/**
 * Shorter than a UUID, so that the default properties of a JSON message fit in 64 bytes. Up to that size the broker's
 * runtime keeps them inline, and it takes about a tenth more messages.
 */
const ID_DIGITS = 30;
const IDS_PER_DRAW = 128;

let unused = '';

/** 120 random bits in hexadecimal. */
export function newMessageId(): string {
  unused ||= randomBytes((ID_DIGITS / 2) * IDS_PER_DRAW).toString('hex');
  const id = unused.slice(0, ID_DIGITS);
  unused = unused.slice(ID_DIGITS);
  return id;
}
