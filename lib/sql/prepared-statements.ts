import { randomBytes } from 'node:crypto';
import type { PgConnection, Row } from './adapter.js';
import { DUPLICATE_STATEMENT, hasSqlState, UNDEFINED_STATEMENT } from './sql-state.js';

/**
 * Has each connection plan a frequent statement once, since planning costs more than running it. This is SQL's own
 * `PREPARE`, which can share a round trip with `BEGIN`.
 */
export class PreparedStatements {
  private readonly names = new Map<string, string>();
  private readonly known = new WeakMap<PgConnection, Set<string>>();
  private isOff = false;

  /** `argument` stands for `$1`. It is written into the SQL, so it may hold no quote or backslash. */
  async run(
    query: (text: string) => Promise<Row[]>,
    connection: PgConnection | undefined,
    text: string,
    argument: string,
  ): Promise<Row[]> {
    if (!connection || this.isOff) return query(text.replace('$1', `'${argument}'`));
    const name = this.nameOf(text);
    const known = this.known.get(connection) ?? new Set();
    try {
      if (!known.has(name)) {
        await query(`PREPARE ${name} (text) AS ${text}`);
        this.known.set(connection, known.add(name));
      }
      return await query(`EXECUTE ${name} ('${argument}')`);
    } catch (error) {
      if (isSessionShared(error)) this.isOff = true;
      throw error;
    }
  }

  private nameOf(text: string): string {
    // Of this instance, so that two stores on one pool do not prepare the same name.
    const name = this.names.get(text) ?? `warren_${randomBytes(8).toString('hex')}`;
    this.names.set(text, name);
    return name;
  }
}

/** A pooler such as PgBouncer has put another session behind the connection. Nothing is prepared from then on. */
export function isSessionShared(error: unknown): boolean {
  return hasSqlState(error, UNDEFINED_STATEMENT) || hasSqlState(error, DUPLICATE_STATEMENT);
}
