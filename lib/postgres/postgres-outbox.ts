import { flag, problemsIn, type Schema } from '../common/schema.js';
import { atMost } from '../common/timing.js';
import type { NewRow, OutboxCounts, OutboxStats, OutboxStore, ParkedRow, Poll, Turn } from '../outbox/outbox-store.js';
import type { SqlAdapter } from '../sql/adapter.js';
import { Database } from '../sql/database.js';
import type { PostgresPool } from '../sql/pg-adapter.js';
import { Table, TABLE_RULES, type TableOptions } from '../sql/table.js';
import * as sql from './outbox-statements.js';
import { PostgresTurn, release } from './postgres-turn.js';
import { escapeText, unescapeText } from './stored-text.js';

export interface PostgresOutboxOptions extends TableOptions {
  /** False: this process adds messages, and leaves sending them to another. Default: true. */
  readonly relay?: boolean;
}

const OPTION_RULES: Schema<PostgresOutboxOptions> = { ...TABLE_RULES, relay: flag };
const TIMEOUT_MS = 30_000;
const SPARE_CONNECTION_MS = 1_000;
const SWEEP_INTERVAL_MS = 60_000;

interface Polled {
  readonly hasReady: true | null;
  readonly hasHeld: true | null;
  readonly nextDueAt: number | null;
  readonly ended: string[];
  readonly counts: OutboxCounts | null;
}

type Parked = [id: number, key: string | null, attempts: number, string, number, held: number, unknown, string];

/** The outbox's table in PostgreSQL 13 or later. The app owns the pool or the ORM, and closes it. */
export class PostgresOutbox implements OutboxStore {
  readonly isRelayed: boolean;
  private readonly database: Database;
  private readonly table: Table;
  private nextSweepAt = 0;
  private isSweepDue = false;

  constructor(client: PostgresPool | SqlAdapter, options: PostgresOutboxOptions = {}) {
    const problems = problemsIn(options, OPTION_RULES);
    if (problems.length) throw new TypeError(`PostgresOutbox: ${problems.join('; ')}`);
    const { table = 'warren_outbox', createTable = true, relay = true } = options;
    this.database = new Database('PostgresOutbox', client, TIMEOUT_MS);
    this.table = new Table(this.database, table, createTable, sql.tableDefinition);
    this.isRelayed = relay;
  }

  identify(transaction: object): unknown {
    return this.database.adapter.identify?.(transaction);
  }

  add(transaction: unknown, rows: readonly NewRow[], now: number): Promise<string> {
    const given = rows.map(({ key, messageId, dueAt, envelope, body }) => ({
      key: key && escapeText(key),
      id: escapeText(messageId),
      due: dueAt && Math.ceil(dueAt),
      envelope,
      body: body.toString('base64'),
    }));
    return this.queryIn(transaction, () => sql.add(this.table, now), JSON.stringify(given));
  }

  async cancel(transaction: unknown, messageId: string): Promise<boolean> {
    return (await this.queryIn(transaction, () => sql.cancel(this.table), escapeText(messageId))) !== '0';
  }

  async poll(now: number, transactions: readonly string[], withCounts: boolean): Promise<Poll> {
    const polled = await this.ask<Polled>(() => sql.poll(this.table, now, transactions, withCounts));
    const nextDueAt = polled.nextDueAt ?? undefined;
    this.isSweepDue = !!polled.hasHeld && performance.now() >= this.nextSweepAt;
    const hasWork = polled.hasReady ?? (this.isSweepDue || (nextDueAt ?? Infinity) <= now);
    return { hasWork, nextDueAt, ended: polled.ended, counts: polled.counts ?? undefined };
  }

  takeTurn(now: number): Promise<Turn | undefined> {
    if (this.isSweepDue) this.nextSweepAt = performance.now() + SWEEP_INTERVAL_MS;
    return this.withTable(() => PostgresTurn.take(this.database, this.table, now, this.isSweepDue));
  }

  async stats(now: number): Promise<OutboxStats> {
    const found = await this.ask<{ counts: OutboxCounts; delayed: number }>(() => sql.stats(this.table, now));
    return { ...found.counts, delayed: found.delayed };
  }

  async parked(after: number, limit: number): Promise<ParkedRow[]> {
    const rows = await this.ask<Parked[]>(() => sql.parked(this.table, after, limit));
    return rows.map(([id, key, attempts, reason, addedAt, held, envelope, body]) => ({
      id,
      attempts,
      reason,
      held,
      envelope,
      key: unescapeText(key),
      addedAt: new Date(addedAt),
      body: Buffer.from(body, 'hex'),
    }));
  }

  retry(ids: readonly number[] | undefined, now: number): Promise<number> {
    return this.withTable(async () => Number(await this.database.transact(sql.retry(this.table, ids, now))));
  }

  discard(ids: readonly number[]): Promise<number> {
    return this.withTable(async () => {
      const transaction = this.database.begin('read committed');
      // A turn in progress may be putting rows behind these.
      await transaction.query(sql.awaitTurn(this.table));
      const keys = await transaction.query(sql.discard(this.table, ids));
      await release(transaction, this.table, [...new Set(keys)]);
      await this.database.commit(transaction);
      return keys.length;
    });
  }

  /** Runs one statement in the caller's transaction, and passes on the ORM's own errors. */
  private async queryIn(handle: unknown, statement: () => string, parameter: string): Promise<string> {
    const { table } = this;
    const { adapter } = this.database;
    if (!table.isFound) await atMost(SPARE_CONNECTION_MS, table.find());
    if (!(await adapter.isTransaction(handle))) {
      throw new TypeError(
        'The outbox needs an open transaction, or the message would not commit with your changes. ' +
          `Pass ${adapter.expectedHandle}.`,
      );
    }
    try {
      // The callers may hold every connection. The table is then created with their changes, or not at all.
      if (!table.isFound && table.isCreatable) await adapter.query(handle, table.createStatement);
      return (await adapter.query(handle, statement(), parameter))[0]?.value as string;
    } catch (error) {
      throw table.explain(error);
    }
  }

  private ask<Answer>(statement: () => string): Promise<Answer> {
    return this.withTable(async () => JSON.parse((await this.database.query(statement()))[0] as string) as Answer);
  }

  private async withTable<T>(work: () => Promise<T>): Promise<T> {
    if (!this.table.isFound) await this.table.find();
    return work().catch((error: unknown) => Promise.reject(this.table.explain(error)));
  }
}
