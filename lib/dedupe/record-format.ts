// What the stores write outlives a release: every later one must read it. See docs/stored-format.md.
import { hash } from 'node:crypto';
import type { ClaimResult, DedupeKey } from './dedupe-store.js';

export const DEFAULT_REDIS_PREFIX = 'warren:dedupe:';
export const DEFAULT_TABLE = 'warren_dedupe';

export const CLAIMED = 'claimed:';
const DONE = 'done';

/** 64 hex digits for any key. JSON keeps the parts apart, and keeps strings that are not valid Unicode distinct. */
export function digestOf({ queue, handler, id }: DedupeKey): string {
  // Unlike `createHash`, this makes no native object for the collector to finalize.
  return hash('sha256', JSON.stringify([queue, handler, id]));
}

/** The reply is a JSON string, so that a NUL or half a surrogate pair survives any store. */
export function doneRecord(reply: string | undefined): string {
  return reply === undefined ? DONE : `${DONE}:${JSON.stringify(reply)}`;
}

/** What a record that is already there means to a claimant. */
export function readRecord(record: string): Exclude<ClaimResult, { state: 'claimed' }> {
  if (record.startsWith(CLAIMED)) return { state: 'busy' };
  if (record === DONE) return { state: 'done' };
  if (record.startsWith(`${DONE}:"`)) {
    return { state: 'done', reply: JSON.parse(record.slice(DONE.length + 1)) as string };
  }
  throw new Error('The dedupe store holds a value that is not a dedupe record. Give it a prefix or table of its own.');
}

/** @param table A quoted name. */
export function tableDefinition(table: string): string {
  return `
    CREATE TABLE ${table} (key bytea PRIMARY KEY, record text NOT NULL, expires_at timestamptz NOT NULL);
    CREATE INDEX ON ${table} (expires_at);`;
}
