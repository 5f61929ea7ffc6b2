// PostgreSQL takes no parameters in a query of several statements, and pg sends these with BEGIN and COMMIT. So values
// are written in: only checked names, whole numbers, hex and base64, never users' text.
import { MAX_TIMER_MS } from '../common/schema.js';
import type { Table } from '../sql/table.js';
import { doneRecord } from './record-format.js';

/** The server's table of locks is small and shared by all sessions, so a larger batch takes none. */
const MAX_LOCKED_KEYS = 128;
/** A live process ends a lapsed transaction itself, before the server would close its connection. */
const SERVER_GRACE_MS = 1_000;

export interface ServerFacts {
  /** The level of a transaction that asks for none. */
  readonly defaultLevel: string;
  /** Whether it can notice during a statement that its client has died. */
  readonly checksClients: boolean;
}

export const SERVER_FACTS = `SELECT json_build_object(
  'defaultLevel', current_setting('transaction_isolation'),
  'checksClients', current_setting('server_version_num')::int >= 140000 AND version() LIKE '%linux%')::text AS value`;

/**
 * Writes the records of the free digests in `$1`, and gives those. Nobody sees them before the commit.
 * The advisory lock is the claim of the first release too, and turns a rival away where the insert would wait for it.
 * Where inserts do wait, sorted digests keep them from a deadlock.
 * The settings make the server end the transaction of a process that has frozen, or died during a long statement.
 */
export function claim(table: Table, keyCount: number, leaseMs: number, lifeMs: number, server: ServerFacts): string {
  const settings = [
    `set_config('warren.claim', '1', true)`,
    `set_config('idle_in_transaction_session_timeout', '${Math.min(leaseMs + SERVER_GRACE_MS, MAX_TIMER_MS)}', true)`,
    ...(server.checksClients ? [`set_config('client_connection_check_interval', '1000', true)`] : []),
  ].join(', ');
  const [keys, isSet] =
    keyCount === 1
      ? ['(VALUES ($1::text))', `num_nulls(${settings}) = 0`]
      : [`unnest(string_to_array($1, ','))`, `(SELECT num_nulls(${settings}) = 0)`];
  const isLocked = `pg_try_advisory_xact_lock(('x' || left(key, 16))::bit(64)::bigint # ${table.oid}::bigint)`;
  return `INSERT INTO ${table.name} AS old (key, record, expires_at)
    SELECT decode(key, 'hex'), '${doneRecord(undefined)}', ${after(lifeMs)} FROM ${keys} AS wanted (key)
    WHERE ${isSet} ${keyCount > MAX_LOCKED_KEYS ? '' : `AND ${isLocked}`}
    ${REPLACE} WHERE old.expires_at <= clock_timestamp()
    RETURNING encode(key, 'hex') AS value`;
}

/** Gives each key that is done, followed at once by its record. */
export function read(table: Table, digests: string[]): string {
  return `SELECT encode(key, 'hex') || record AS value FROM ${table.name}
    WHERE key IN (${digests.map(bytes).join()}) AND expires_at > clock_timestamp()`;
}

/**
 * Runs before a commit that is in doubt, since an aborted transaction would roll back there and report no error. The setting is local
 * to the transaction, so this also fails if the handler has ended that transaction itself.
 */
export const STILL_CLAIMED = `SELECT current_setting('warren.claim')::int::text AS value`;

/** In place of `STILL_CLAIMED`, where the records need a reply or a later expiry. */
export function rewrite(table: Table, digests: string[], record: string, ttlMs: number): string {
  return `INSERT INTO ${table.name} (key, record, expires_at)
    SELECT key, convert_from(decode('${Buffer.from(record).toString('base64')}', 'base64'), 'UTF8'), ${after(ttlMs)}
    FROM unnest(ARRAY[${digests.map(bytes).join()}]) AS key WHERE (${STILL_CLAIMED}) = '1' ${REPLACE}`;
}

export function purge({ name }: Table, limit: number): string {
  return `DELETE FROM ${name} WHERE key = ANY (ARRAY(
    SELECT key FROM ${name} WHERE expires_at <= now() ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED))`;
}

const REPLACE = 'ON CONFLICT (key) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at';

function bytes(digest: string): string {
  return `E'\\\\x${digest}'::bytea`;
}

function after(ms: number): string {
  return `clock_timestamp() + interval '${Math.floor(ms / 1_000)} s ${ms % 1_000} ms'`;
}
