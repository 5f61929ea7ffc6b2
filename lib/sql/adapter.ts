export const ISOLATION_LEVELS = ['read committed', 'repeatable read', 'serializable'] as const;
export type IsolationLevel = (typeof ISOLATION_LEVELS)[number];

/** Every statement of this library gives rows of one text column, which all drivers and plug-ins read alike. */
export interface Row {
  readonly value: string;
}

/** A client of `pg`, as far as it tells its state. Older releases do not. */
export interface PgConnection {
  readonly readyForQuery?: boolean;
  getTransactionStatus?(): string | null;
}

/** What the outbox and the inbox need from a database library. `Handle` is that library's transaction object. */
export interface SqlAdapter<Handle = unknown, Options = unknown> {
  /** The app's pool or client. Stores that have the same one share its connections. */
  readonly client: object;
  /** How many connections handlers may hold for their claims. */
  readonly claimLimit: number;
  /** Finishes the sentence "Pass ...", for a caller who gave something other than a transaction. */
  readonly expectedHandle: string;
  isTransaction(handle: unknown): boolean | Promise<boolean>;
  /** An object of the transaction's own. The handle itself may be a proxy for whichever one is current. */
  identify?(handle: Partial<Handle>): unknown;
  /** Runs one statement in the transaction, or on the pool where there is none. `parameter` is its `$1`. */
  query(handle: Handle | undefined, text: string, parameter?: string): Promise<Row[]>;
  /** The library's own options for a transaction. With no level, the library's default holds. */
  optionsFor(level: IsolationLevel | undefined, timeoutMs: number): Options;
  /** Commits when `work` resolves, and rolls back when it rejects. */
  transaction(options: Options, work: (handle: Handle) => Promise<void>): Promise<unknown>;
  /** The `pg` client under a transaction. Where an adapter can reach it, a claim takes less time. */
  connectionOf?(handle: Handle): PgConnection | undefined | Promise<PgConnection | undefined>;
  /** Called as `work` ends, by an adapter that can send `lastStatement` together with the commit. */
  seal?(handle: Handle, lastStatement?: string): void;
  /** Whether the handle's holder may have ended the transaction and begun another. */
  mayHaveRestarted?(handle: Handle): boolean;
  /** Closes the transaction's connection. Needed where a handle could still write after its rollback. */
  disconnect?(handle: Handle, reason: Error): unknown;
}

/**
 * Whether the connection is in a transaction, for a handle that does not say. A savepoint is refused outside one, and
 * one that is released with no write in it costs nothing more.
 */
export const TRANSACTION_PROBE = 'SAVEPOINT warren; RELEASE warren';

/** Whether it is known to be in a transaction that has not failed, with no statement under way. */
export function isIdleInTransaction(connection: PgConnection | undefined): boolean {
  return connection?.readyForQuery === true && connection.getTransactionStatus?.() === 'T';
}

export function parametersOf(parameter: string | undefined): string[] {
  return parameter === undefined ? [] : [parameter];
}

export function hasMethods(value: unknown, ...names: string[]): boolean {
  return names.every((name) => typeof (value as Record<string, unknown> | undefined)?.[name] === 'function');
}
