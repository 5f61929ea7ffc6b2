import { parametersOf, type IsolationLevel, type PgConnection, type Row } from './adapter.js';

/** The part of a `pg` PoolClient that the library uses. */
export interface PostgresClient extends PgConnection {
  query(text: string, values?: string[]): Promise<unknown>;
  release(destroy?: boolean): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  off(event: 'error', listener: (error: Error) => void): unknown;
}

const CONTROLS_TRANSACTION =
  /^\s*(begin|start\s+transaction|commit|end|abort|rollback(?!\s+((work|transaction)\s+)?to\b))\b/i;
const MAY_END_TRANSACTION = /\b(commit|end|abort|rollback)\b/i;
const CONTROLS_CONNECTION = new Set<string | symbol>(['connect', 'release', 'end']);
export const NOT_YOURS =
  'The dedupe transaction commits when the handler returns and rolls back when it throws. ' +
  'Do not begin, end or release it yourself; use a SAVEPOINT to undo a part.';
const SESSION = Symbol('session');

/** The first argument of pg's `query`: text, a configuration, or an object such as a cursor that submits itself. */
type Query = string | { readonly text?: string; readonly submit?: unknown } | undefined;

/** One transaction on a pooled client. `BEGIN` goes with the first statement, and `COMMIT` with the last. */
export class PgSession {
  /** The client, for as long as the transaction lasts. Afterwards that client may be serving someone else. */
  readonly handle: PostgresClient;
  /** Some statement of the handle's holder had a word that can end a transaction. */
  mayHaveRestarted = false;
  private begin: string;
  private lastStatement = '';
  private isSealed = false;
  private isReleased = false;
  private lostBy: Error | undefined;
  private runningQueries = 0;

  constructor(
    readonly client: PostgresClient,
    level: IsolationLevel | undefined,
  ) {
    this.begin = level ? `BEGIN ISOLATION LEVEL ${level};` : 'BEGIN;';
    client.on('error', this.disconnect);
    this.handle = new Proxy(client, {
      get: (_, property): unknown => {
        if (property === 'query') return this.guardedQuery;
        if (property === SESSION) return this;
        return CONTROLS_CONNECTION.has(property) ? refuseControl : Reflect.get(client, property);
      },
    });
  }

  static of(handle: PostgresClient): PgSession | undefined {
    return (handle as { [SESSION]?: PgSession })[SESSION];
  }

  /** The first statement of a session takes no parameter. */
  async query(text: string, parameter?: string): Promise<Row[]> {
    if (this.isSealed) throw this.endedError();
    const { begin } = this;
    this.begin = '';
    return rowsOf(await this.client.query(begin + text, parametersOf(parameter)));
  }

  seal(lastStatement = ''): void {
    this.isSealed = true;
    this.lastStatement = lastStatement;
  }

  /** A last statement that fails skips the `COMMIT`. */
  async commit(): Promise<void> {
    if (this.isReleased) throw this.endedError();
    await this.client.query(`${this.begin}${this.lastStatement};COMMIT`);
    this.release(false);
  }

  async rollBack(): Promise<void> {
    // A ROLLBACK would wait behind a statement that may never end.
    if (this.runningQueries > 0) this.disconnect(new Error('It was rolled back.'));
    if (!this.isReleased) await this.client.query('ROLLBACK').then(() => this.release(false), this.disconnect);
  }

  /** Closes the connection, which rolls back whatever is open on it. */
  readonly disconnect = (reason: Error): void => {
    this.lostBy ??= reason;
    this.release(true);
  };

  private release(destroy: boolean): void {
    if (this.isReleased) return;
    this.isReleased = this.isSealed = true;
    this.client.release(destroy);
    this.client.off('error', this.disconnect);
  }

  private readonly guardedQuery = (query: Query, ...rest: unknown[]): unknown => {
    const refusal = this.refusalOf(query);
    if (refusal) return failQuery(refusal, query, rest.at(-1));
    const result = (this.client as { query(...args: unknown[]): unknown }).query(query, ...rest);
    if (!isPromise(result)) return result;
    this.runningQueries++;
    return result.finally(() => this.runningQueries--);
  };

  private refusalOf(query: Query): Error | undefined {
    if (this.isSealed) return this.endedError();
    const text = typeof query === 'string' ? query : query?.text;
    this.mayHaveRestarted ||= text === undefined || MAY_END_TRANSACTION.test(text);
    return CONTROLS_TRANSACTION.test(text ?? '') ? new TypeError(NOT_YOURS) : undefined;
  }

  private endedError(): Error {
    return new Error(`The transaction has ended. ${this.lostBy?.message ?? 'Its handler has finished.'}`);
  }
}

/** The rows of the last statement: pg gives a list of results for several. */
export function rowsOf(result: unknown): Row[] {
  return ((Array.isArray(result) ? result.at(-1) : result) as { rows: Row[] }).rows;
}

function refuseControl(): never {
  throw new TypeError(NOT_YOURS);
}

/** Reports an error in the way that the caller of `query` listens for one. */
function failQuery(error: Error, query: Query, callback: unknown): unknown {
  if (typeof callback === 'function') return process.nextTick(callback, error);
  if (typeof query === 'object' && query.submit) throw error;
  return Promise.reject(error);
}

function isPromise(value: unknown): value is Promise<unknown> {
  return typeof (value as Partial<Promise<unknown>> | undefined)?.finally === 'function';
}
