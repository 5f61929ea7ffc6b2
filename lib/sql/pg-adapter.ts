import type { EventEmitter } from 'node:events';
import { hasMethods, isIdleInTransaction, parametersOf, TRANSACTION_PROBE } from './adapter.js';
import type { IsolationLevel, SqlAdapter } from './adapter.js';
import { PgSession, rowsOf, type PostgresClient } from './pg-session.js';
import { isInTransaction } from './sql-state.js';

/** The part of a `pg` Pool that the library uses. */
export interface PostgresPool {
  readonly options: { readonly max?: number };
  connect(): Promise<PostgresClient>;
  query(text: string, values?: string[]): Promise<unknown>;
  on(event: 'error', listener: (error: Error) => void): unknown;
}

export function isPool(value: unknown): value is PostgresPool {
  return hasMethods(value, 'connect', 'on') && typeof (value as Partial<PostgresPool>).options?.max === 'number';
}

export function pgAdapter(pool: PostgresPool): SqlAdapter<PostgresClient, IsolationLevel | undefined> {
  surviveLostConnections(pool);
  return {
    client: pool,
    // With all of the pool, handlers that call `pool.query` would wait for what only their own return can free.
    claimLimit: Math.floor(Number(pool.options.max) * 0.8),
    expectedHandle: 'a client of pg on which BEGIN has run',
    isTransaction(handle) {
      if (!hasMethods(handle, 'query', 'escapeLiteral')) return false;
      const client = handle as PostgresClient;
      return isIdleInTransaction(client) || isInTransaction(client.query(TRANSACTION_PROBE));
    },
    identify: (client) => (client as { connection?: unknown }).connection,
    query: (client, text, parameter) =>
      (client && PgSession.of(client))?.query(text, parameter) ??
      (client ?? pool).query(text, parametersOf(parameter)).then(rowsOf),
    optionsFor: (level) => level,
    async transaction(level, work) {
      const session = new PgSession(await pool.connect(), level);
      try {
        await work(session.handle);
        await session.commit();
      } catch (error) {
        await session.rollBack();
        throw error;
      }
    },
    connectionOf: (client) => PgSession.of(client)?.client,
    mayHaveRestarted: (client) => PgSession.of(client)?.mayHaveRestarted !== false,
    seal: (client, lastStatement) => PgSession.of(client)?.seal(lastStatement),
    disconnect: (client, reason) => PgSession.of(client)?.disconnect(reason),
  };
}

const watched = new WeakSet<object>();

/** A pool replaces a connection that drops, but an 'error' event that nobody hears ends the process first. */
export function surviveLostConnections(pool: PostgresPool): void {
  const ignoreErrors = (source: PostgresPool | PostgresClient): void => {
    if (!watched.has(source)) source.on('error', () => {});
    watched.add(source);
  };
  if (!watched.has(pool)) (pool as PostgresPool & EventEmitter).on('acquire', ignoreErrors);
  ignoreErrors(pool);
}
