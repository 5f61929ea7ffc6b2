// Users' text goes in as the one parameter, as JSON. Only checked names and numbers are written into a statement.
import type { Table } from '../sql/table.js';

/**
 * A stored format; docs/outbox.md has the same SQL. A row is `ready`, `delayed`, `refused` (to be tried again),
 * `parked`, or `held` behind a refused or parked row of its key. The state leads the primary key, so that no number
 * of other rows slows the search for ready ones.
 */
export function tableDefinition(table: string): string {
  return `
    CREATE TABLE ${table} (
      id bigint GENERATED ALWAYS AS IDENTITY,
      state text NOT NULL,
      key text,
      message_id text NOT NULL,
      added_at timestamptz NOT NULL,
      due_at timestamptz NOT NULL,
      next_try_at timestamptz,
      attempts int NOT NULL DEFAULT 0,
      refusals int NOT NULL DEFAULT 0,
      reason text,
      envelope json NOT NULL,
      body bytea NOT NULL,
      PRIMARY KEY (state, id)
    );
    CREATE INDEX ON ${table} (next_try_at, id) WHERE next_try_at IS NOT NULL;
    CREATE INDEX ON ${table} (message_id) WHERE ${IS_CANCELLABLE};
    CREATE INDEX ON ${table} (key, id) WHERE key IS NOT NULL AND ${IS_ASIDE};`;
}

const IS_ASIDE = `state IN ('refused', 'parked', 'held')`;
/** Written so that the primary key cannot serve it, which on old statistics would read every delayed row. */
const IS_CANCELLABLE = `(state = 'delayed') IS TRUE`;
/** The server's table of locks is small, so a transaction with more rows than this announces them as of every key. */
const MAX_ANNOUNCED_ROWS = 64;
/** Stands for the hash of every key. */
export const EVERY_KEY = 0;
export const READ_ROWS = 1_000;
const READ_BYTES = 4 * 1024 * 1024;
/** Less than a turn sends, so that rows which a full queue keeps refusing leave room for others. */
const PROMOTED_ROWS = 2_000;
/** After this, the server ends the turn of a relay that has frozen. */
const IDLE_TURN_MS = 15_000;

/**
 * Ids are drawn before the commit, so a row can become visible after a later one of its key. Each keyed row is
 * therefore announced by a shared lock on its key's hash and its id, which blocks nobody and which the relay can see.
 */
export function add(table: Table, now: number): string {
  const announce = (hash: string): string =>
    `pg_try_advisory_xact_lock_shared(${hash} # ${table.oid}::int, id::bit(32)::int)`;
  const counter = `'warren.outbox_' || ${table.oid}`;
  const count = `set_config(${counter}, (concat('0', current_setting(${counter}, true))::int + 1)::text, true)::int`;
  return `INSERT INTO ${table.name} (state, key, message_id, added_at, due_at, next_try_at, envelope, body)
    SELECT CASE WHEN due IS NULL THEN 'ready' ELSE 'delayed' END, key, id, ${time(now)},
      coalesce(${time('due')}, ${time(now)}), ${time('due')}, envelope::json, decode(body, 'base64')
    FROM json_to_recordset($1::text::json) AS given (key text, id text, due bigint, envelope text, body text)
    RETURNING pg_current_xact_id()::text AS value, CASE WHEN key IS NOT NULL THEN
      CASE sign(${count} - ${MAX_ANNOUNCED_ROWS + 1})
        WHEN -1 THEN ${announce('hashtext(key)')} WHEN 0 THEN ${announce(String(EVERY_KEY))} END END AS announced`;
}

export function cancel({ name }: Table): string {
  return counting(`DELETE FROM ${name} WHERE ${IS_CANCELLABLE} AND message_id = $1::text`);
}

export function poll({ name }: Table, now: number, transactions: readonly string[], withCounts: boolean): string {
  const has = (state: string): string => `(SELECT true FROM ${name} WHERE state = '${state}' ORDER BY id LIMIT 1)`;
  return json({
    hasReady: has('ready'),
    hasHeld: has('held'),
    nextDueAt: `(SELECT ${milliseconds('min(next_try_at)')} FROM ${name})`,
    ended: `ARRAY(SELECT id::text FROM unnest('{${transactions.map(BigInt).join()}}'::xid8[]) AS id
      WHERE pg_visible_in_snapshot(id, pg_current_snapshot()))`,
    counts: withCounts ? counts(name, now) : 'NULL',
  });
}

export function stats({ name }: Table, now: number): string {
  const delayed = `(SELECT count(*) FROM ${name} WHERE state = 'delayed' AND next_try_at > ${time(now)})`;
  return json({ counts: counts(name, now), delayed });
}

function counts(name: string, now: number): string {
  const inStates = (states: string): string => byIndex(name, `state IN (${states})`, 'state, id');
  return `(SELECT json_build_object(
      'backlog', count(*),
      'oldestAgeMs', greatest(0, ${Math.floor(now)} - ${milliseconds('min(due_at)')}),
      'parked', (SELECT count(*) FROM ${inStates(`'parked'`)}))
    FROM (SELECT due_at FROM ${inStates(`'ready', 'refused', 'held'`)} UNION ALL
      SELECT due_at FROM ${byIndex(name, `next_try_at <= ${time(now)}`, 'next_try_at, id')} WHERE state = 'delayed') AS due)`;
}

/**
 * All matching rows, through the index that has this order. Outside a turn no setting keeps the planner from reading
 * the whole table. It takes a limit that it cannot see as a tenth of the rows, which an index gives soonest.
 */
function byIndex(name: string, condition: string, order: string): string {
  return `(SELECT state, due_at FROM ${name} WHERE ${condition} ORDER BY ${order} LIMIT (SELECT NULL::bigint)) AS found`;
}

/**
 * Gives a row if the turn was free. An outbox swings between empty and huge faster than its statistics follow, so the
 * planner is kept to the indexes.
 */
export function tryTurn(table: Table): string {
  const settings = ['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']
    .map((setting) => `set_config('${setting}', 'off', true)`)
    .concat(`set_config('idle_in_transaction_session_timeout', '${IDLE_TURN_MS}', true)`);
  return `SELECT concat(${settings.join()}) AS value WHERE pg_try_advisory_xact_lock(${turnLock(table)})`;
}

export function awaitTurn(table: Table): string {
  return `SELECT pg_advisory_xact_lock(${turnLock(table)})::text AS value`;
}

function turnLock({ oid }: Table): string {
  return `x'6f7574626f780000'::bigint # ${oid}::bigint`;
}

/**
 * Makes due rows ready, and finds the last ready row and the announced ones. The statement's snapshot comes before
 * its look at the locks. So a row that was added before the last ready one is either announced here, or visible to
 * the statements that follow.
 */
export function openTurn({ name, oid }: Table, now: number): string {
  return `WITH promoted AS (
    UPDATE ${name} SET state = 'ready', next_try_at = NULL WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${name} WHERE next_try_at <= ${time(now)}
      ORDER BY next_try_at, id LIMIT ${PROMOTED_ROWS} FOR UPDATE SKIP LOCKED)) RETURNING id)
    ${json({
      lastId: `greatest(0, (SELECT max(id) FROM ${name} WHERE state = 'ready'), (SELECT max(id) FROM promoted))`,
      hasAside: `EXISTS (SELECT FROM ${name} WHERE ${IS_ASIDE})`,
      announced: `ARRAY(SELECT json_build_array(classid::int # ${oid}::int, objid::int) FROM pg_locks
        WHERE locktype = 'advisory' AND mode = 'ShareLock' AND objsubid = 2
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`,
    })}`;
}

export interface ReadRange {
  readonly afterId: number;
  readonly lastId: number;
  readonly hasAside: boolean;
  /** For each key's hash, the first id that an open transaction has added. */
  readonly uncommitted: Readonly<Record<number, number>>;
}

/** Gives `[id, key, attempts, refusals, id of the key's first row that is aside, envelope, body in hex]` for each. */
export function read({ name }: Table, { afterId, lastId, hasAside, uncommitted }: ReadRange): string {
  const firstUncommitted = `least(${uncommitted[EVERY_KEY] ?? lastId},
    ('${JSON.stringify(uncommitted)}'::jsonb ->> hashtext(key)::text)::bigint)`;
  const isInOrder = Object.keys(uncommitted).length ? `AND (key IS NULL OR id <= ${firstUncommitted})` : '';
  const aside = hasAside ? `(SELECT id FROM ${name} WHERE key = own.key AND ${IS_ASIDE} ORDER BY id LIMIT 1)` : 'NULL';
  return list(
    `id, ${nullable('key')}, attempts, refusals, coalesce(aside::bigint, 0)`,
    `SELECT id, key, attempts, refusals, envelope, body, ${aside} AS aside FROM ${name} AS own
      WHERE state = 'ready' AND id > ${afterId} AND id <= ${lastId} ${isInOrder} ORDER BY id LIMIT ${READ_ROWS}`,
  );
}

/** Gives `[id, key, attempts, reason, time added, rows held behind it, envelope, body in hex]` for each. */
export function parked({ name }: Table, afterId: number, limit: number): string {
  const held = `(SELECT count(*) FROM ${name} WHERE key = page.key AND ${IS_ASIDE} AND id > page.id)`;
  return list(
    `id, ${nullable('key')}, attempts, ${nullable('reason')}, ${milliseconds('added_at')}, ${held}`,
    `SELECT * FROM ${name} WHERE state = 'parked' AND id > ${afterId} ORDER BY id LIMIT ${limit}`,
  );
}

/** One JSON array of as many of the messages as fit, and always the first. One value is the quickest for any driver. */
function list(fields: string, messages: string): string {
  const size = 'octet_length(body) + octet_length(envelope::text)';
  return `SELECT concat('[', string_agg(
      concat('[', concat_ws(',', ${fields}, envelope), ',"', encode(body, 'hex'), '"]'), ','), ']') AS value
    FROM (SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS start
      FROM (SELECT *, ${size} AS size FROM (${messages}) AS messages) AS sized) AS page
    WHERE start < ${READ_BYTES}`;
}

export function remove({ name }: Table, ids: readonly number[]): string {
  return `DELETE FROM ${name} WHERE state = 'ready' AND ${isAmong(ids)}`;
}

export function hold({ name }: Table, ids: readonly number[]): string {
  return `UPDATE ${name} SET state = 'held' WHERE state = 'ready' AND ${isAmong(ids)}`;
}

/** The parameter holds `{ reason, refusals, retry }` under each id. */
export function setAside({ name }: Table, ids: readonly number[]): string {
  return `WITH given AS MATERIALIZED (SELECT $1::text::jsonb AS failures)
    UPDATE ${name} SET attempts = attempts + 1, (state, next_try_at, reason, refusals) = (
      SELECT CASE WHEN retry IS NULL THEN 'parked' ELSE 'refused' END, ${time('retry')}, reason, refusals
      FROM jsonb_to_record((SELECT failures FROM given) -> id::text) AS failure (reason text, refusals int, retry bigint))
    WHERE state = 'ready' AND ${isAmong(ids)}`;
}

/**
 * Makes the first held rows of the keys in the parameter ready. Sending those releases the next ones, so a long line
 * is not rewritten each time its queue is full. It is always safe: a read holds again what must still wait.
 */
export function release({ name }: Table, rowsPerKey: number): string {
  return `UPDATE ${name} SET state = 'ready' WHERE state = 'held' AND id = ANY (ARRAY(
    SELECT id FROM json_array_elements_text($1::text::json) AS given (key),
      LATERAL (SELECT id FROM ${name} WHERE key = given.key AND ${IS_ASIDE} ORDER BY id LIMIT ${rowsPerKey}) AS line))`;
}

/** The keys whose held rows wait for nothing, as after a parked row was deleted by hand. */
export function keysToRelease({ name }: Table): string {
  return `SELECT key AS value FROM (
      SELECT DISTINCT ON (key) key, state FROM ${name} WHERE key IS NOT NULL AND ${IS_ASIDE} ORDER BY key, id
    ) AS first WHERE state = 'held'`;
}

/** The next turn makes them ready. Done here, a turn in progress could pass them by and send what follows. */
export function retry({ name }: Table, ids: readonly number[] | undefined, now: number): string {
  return counting(`UPDATE ${name} SET state = 'refused', refusals = 0, next_try_at = ${time(now)}
    WHERE state = 'parked' ${ids ? `AND ${isAmong(ids)}` : ''}`);
}

/** Gives the key of each. */
export function discard({ name }: Table, ids: readonly number[]): string {
  return `WITH gone AS (DELETE FROM ${name} WHERE state = 'parked' AND ${isAmong(ids)} RETURNING key)
    SELECT key AS value FROM gone`;
}

/** As a query, since TypeORM gives the rows of an UPDATE or a DELETE in another shape. */
function counting(change: string): string {
  return `WITH changed AS (${change} RETURNING 1) SELECT count(*)::text AS value FROM changed`;
}

function json(fields: Record<string, string>): string {
  const pairs = Object.entries(fields).map(([name, value]) => `'${name}', ${value}`);
  return `SELECT json_build_object(${pairs.join()})::text AS value`;
}

function isAmong(ids: readonly number[]): string {
  return `id = ANY ('{${ids.join()}}'::bigint[])`;
}

function nullable(column: string): string {
  return `coalesce(to_json(${column})::text, 'null')`;
}

function time(ms: number | string): string {
  return `to_timestamp(${typeof ms === 'number' ? Math.floor(ms) : ms} / 1000::float8)`;
}

function milliseconds(timestamp: string): string {
  return `round(extract(epoch FROM ${timestamp}) * 1000)::bigint`;
}
