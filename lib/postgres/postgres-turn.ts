import type { DueRow, Failure, Turn } from '../outbox/outbox-store.js';
import type { Database } from '../sql/database.js';
import type { Table } from '../sql/table.js';
import type { Transaction } from '../sql/transaction.js';
import * as sql from './outbox-statements.js';
import { escapeText, unescapeText } from './stored-text.js';

interface Opening {
  readonly lastId: number;
  readonly hasAside: boolean;
  /** The hash of each uncommitted row's key, and the low 32 bits of its id. */
  readonly announced: [hash: number, lowBits: number][];
}

type ReadRow = [id: number, key: string | null, attempts: number, refusals: number, asideId: number, unknown, string];

/** A transaction that holds the outbox's advisory lock. */
export class PostgresTurn implements Turn {
  heldCount = 0;
  private range: sql.ReadRange;
  /** Rows whose key has later rows aside. */
  private readonly awaited = new Set<DueRow>();
  private readonly keysToRelease = new Set<string>();

  private constructor(
    private readonly database: Database,
    private readonly table: Table,
    private readonly transaction: Transaction,
    { lastId, hasAside, announced }: Opening,
  ) {
    const uncommitted: Record<number, number> = {};
    for (const [hash, lowBits] of announced) {
      const id = lastId + ((lowBits - lastId) | 0);
      if (id < (uncommitted[hash] ?? lastId)) uncommitted[hash] = id;
    }
    this.range = { afterId: 0, lastId, hasAside, uncommitted };
  }

  /** With `sweeps`, it first releases held rows that wait for nothing. */
  static async take(database: Database, table: Table, now: number, sweeps: boolean): Promise<Turn | undefined> {
    // Each statement must see what was committed before it, and not only before the lock was asked for.
    const transaction = database.begin('read committed');
    if ((await transaction.query(sql.tryTurn(table))).length === 0) return void (await transaction.rollBack());
    if (sweeps) await release(transaction, table, await transaction.query(sql.keysToRelease(table)));
    const [opening] = await transaction.query(sql.openTurn(table, now));
    return new PostgresTurn(database, table, transaction, JSON.parse(opening as string) as Opening);
  }

  get hasMore(): boolean {
    return this.range.afterId < this.range.lastId;
  }

  async read(): Promise<DueRow[]> {
    const [page] = await this.transaction.query(sql.read(this.table, this.range));
    const found = JSON.parse(page as string) as ReadRow[];
    this.range = { ...this.range, afterId: found.at(-1)?.[0] ?? this.range.lastId };
    const rows: DueRow[] = [];
    const held: number[] = [];
    for (const [id, key, attempts, refusals, asideId, envelope, body] of found) {
      if (asideId > 0 && asideId < id) {
        held.push(id);
        continue;
      }
      const row = { id, key: unescapeText(key), attempts, refusals, envelope, body: Buffer.from(body, 'hex') };
      if (asideId > id) this.awaited.add(row);
      rows.push(row);
    }
    if (held.length) await this.transaction.query(sql.hold(this.table, held));
    this.heldCount += held.length;
    return rows;
  }

  async remove(sent: readonly DueRow[]): Promise<void> {
    for (const row of sent) if (this.awaited.delete(row)) this.keysToRelease.add(row.key as string);
    const ids = sent.map(({ id }) => id);
    if (ids.length) await this.transaction.query(sql.remove(this.table, ids));
  }

  async commit(failures: readonly Failure[]): Promise<void> {
    const { transaction, table } = this;
    const byId: Record<number, object> = {};
    for (const { row, reason, refusals, retryAt } of failures) {
      // UTF-8 replaces half of a surrogate pair, which PostgreSQL would refuse.
      byId[row.id] = { reason: Buffer.from(reason).toString(), refusals, retry: retryAt && Math.ceil(retryAt) };
      this.keysToRelease.delete(row.key as string);
    }
    const ids = failures.map(({ row }) => row.id);
    if (ids.length) await transaction.query(sql.setAside(table, ids), JSON.stringify(byId));
    // Only now: a read would have passed the first released rows by, and sent those that follow.
    await release(transaction, table, [...this.keysToRelease].map(escapeText));
    await this.database.commit(transaction);
  }

  abandon(reason: Error): void {
    this.transaction.abandon(reason);
  }
}

/** @param keys As they are stored. */
export async function release(transaction: Transaction, table: Table, keys: readonly string[]): Promise<void> {
  const rowsPerKey = Math.max(5, Math.ceil(sql.READ_ROWS / keys.length));
  if (keys.length) await transaction.query(sql.release(table, rowsPerKey), JSON.stringify(keys));
}
