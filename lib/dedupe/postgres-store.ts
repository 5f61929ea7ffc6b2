import type { Semaphore } from '../collections/semaphore.js';
import { MAX_TIMER_MS, oneOf, problemsIn, rule, whole, type Schema } from '../common/schema.js';
import { hasMethods, ISOLATION_LEVELS, type IsolationLevel, type SqlAdapter } from '../sql/adapter.js';
import { Database } from '../sql/database.js';
import { isPool, type PostgresPool } from '../sql/pg-adapter.js';
import { isSessionShared, PreparedStatements } from '../sql/prepared-statements.js';
import { Table, TABLE_RULES, type TableOptions } from '../sql/table.js';
import { rejoinerOf, type ClsService, type TransactionHost } from '../sql/transaction-host.js';
import { slotsOf } from './claim-slots.js';
import type { BatchClaim, ClaimResult, ClaimTerms, DedupeKey, DedupeStore, KeyState } from './dedupe-store.js';
import { wholeTerms } from './limits.js';
import { PostgresClaim } from './postgres-claim.js';
import * as sql from './postgres-statements.js';
import { DEFAULT_TABLE, digestOf, doneRecord, readRecord, tableDefinition } from './record-format.js';

export interface PostgresDedupeStoreOptions extends TableOptions {
  /** How long to wait for a connection from the pool and the answer to a claim. Default: 5,000. */
  readonly timeoutMs?: number;
  /** The level of the handlers' transactions. Default: `'read committed'`, whatever the database's default is. */
  readonly isolationLevel?: IsolationLevel;
  /** The `TransactionHost` of @nestjs-cls/transactional, so that `@Transactional()` joins a handler's transaction. */
  readonly transactionHost?: TransactionHost;
  /** The `ClsService`. Needed with `transactionHost` where `ClsGuard` or `ClsInterceptor` is mounted. */
  readonly cls?: ClsService;
}

const OPTION_RULES: Schema<PostgresDedupeStoreOptions> = {
  ...TABLE_RULES,
  timeoutMs: whole(1, MAX_TIMER_MS),
  isolationLevel: oneOf(...ISOLATION_LEVELS),
  transactionHost: { ...rule('a TransactionHost', (host) => hasMethods(host, 'withTransaction')), secret: true },
  cls: { ...rule('a ClsService', (cls) => hasMethods(cls, 'get')), secret: true },
};

/** What came of claiming some keys, by digest. Those in neither collection are busy. */
interface Outcome {
  readonly claimed: ReadonlySet<string>;
  readonly records: ReadonlyMap<string, string>;
  readonly claim?: PostgresClaim;
}

const NOTHING: Outcome = { claimed: new Set(), records: new Map() };
const DEFAULT_TIMEOUT_MS = 5_000;
const DIGEST_LENGTH = 64;
const KEYS_PER_PURGE = 500;
const PURGE_INTERVAL_MS = 60_000;

/**
 * Keeps dedupe records in PostgreSQL, and hands each handler the transaction that writes its key.
 * The app owns the pool or the ORM, and closes it.
 */
export class PostgresDedupeStore implements DedupeStore {
  private readonly database: Database;
  private readonly table: Table;
  private readonly level: IsolationLevel;
  private readonly host: TransactionHost | undefined;
  private readonly cls: ClsService | undefined;
  private readonly slots: Semaphore;
  /** Claims that are being made or held, by digest. A duplicate of one needs no connection, and none may be free. */
  private readonly underWay = new Map<string, Promise<Outcome>>();
  private readonly prepared = new PreparedStatements();
  private server: sql.ServerFacts | undefined;
  private keysSincePurge = 0;
  private nextPurgeAt = 0;
  private isPurging = false;

  constructor(client: PostgresPool | SqlAdapter, options: PostgresDedupeStoreOptions = {}) {
    const problems = problemsIn(options, OPTION_RULES);
    if (options.transactionHost && isPool(client)) problems.push('transactionHost needs an adapter, not a pool');
    if (problems.length) throw new TypeError(`PostgresDedupeStore: ${problems.join('; ')}`);
    const { table = DEFAULT_TABLE, createTable = true, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
    this.database = new Database('PostgresDedupeStore', client, timeoutMs);
    this.table = new Table(this.database, table, createTable, tableDefinition);
    this.level = options.isolationLevel ?? 'read committed';
    this.host = options.transactionHost;
    this.cls = options.cls;
    this.slots = slotsOf(this.database.adapter);
  }

  /** Waits its turn while other claims hold the store's share of the pool. */
  async claim(key: DedupeKey, terms: ClaimTerms): Promise<ClaimResult> {
    const digest = digestOf(key);
    const earlier = this.underWay.get(digest);
    const { claim, records } = await (earlier ?? this.startClaim([digest], terms));
    const record = records.get(digest);
    if (record !== undefined) return readRecord(record);
    return claim && !earlier ? claim : { state: 'busy' };
  }

  async claimBatch(keys: readonly DedupeKey[], terms: ClaimTerms): Promise<BatchClaim> {
    const digests = keys.map(digestOf);
    const wanted = digests.filter((digest) => !this.underWay.has(digest));
    const { claim, claimed, records } = wanted.length ? await this.startClaim(wanted, terms) : NOTHING;
    const states = digests.map((digest): KeyState => {
      if (claimed.has(digest)) return 'claimed';
      return records.has(digest) ? 'done' : 'busy';
    });
    if (claim) return Object.assign(claim, { states });
    const nothing = async (): Promise<void> => {};
    return { state: 'claimed', states, renew: nothing, complete: nothing, release: nothing };
  }

  private startClaim(digests: string[], terms: ClaimTerms): Promise<Outcome> {
    const whole = wholeTerms(terms);
    const claiming = this.claimInTurn(digests, whole).catch((error: unknown) =>
      isSessionShared(error) ? this.claimInTurn(digests, whole) : Promise.reject(error),
    );
    for (const digest of digests) this.underWay.set(digest, claiming);
    return claiming;
  }

  private async claimInTurn(digests: string[], { leaseMs, ttlMs }: ClaimTerms): Promise<Outcome> {
    await this.slots.acquire();
    const { table, host } = this;
    let held = digests;
    const leave = (): void => {
      for (const digest of held) this.underWay.delete(digest);
      this.slots.release();
    };
    let server = this.server;
    try {
      if (!server || !table.isFound) server = await this.prepare();
    } catch (error) {
      leave();
      throw error;
    }

    // Naming a level costs some ORMs a round trip.
    const transaction = this.database.begin(server.defaultLevel === this.level ? undefined : this.level, host);
    transaction.onEnd = leave;
    // A record is written before its handler runs, with time to spare, so that a quick run need not write it again.
    const spareMs = Math.ceil(Math.min(ttlMs / 100, 60_000));
    const rewriteAt = performance.now() + spareMs;
    try {
      const statement = sql.claim(table, digests.length, leaseMs, ttlMs + spareMs, server);
      const won = await transaction.queryPrepared(this.prepared, statement, digests.toSorted().join());
      const claimed = new Set(won);
      const others = digests.filter((digest) => !claimed.has(digest));
      const found = others.length ? await transaction.query(sql.read(table, others)) : [];
      const records = new Map(found.map((row) => [row.slice(0, DIGEST_LENGTH), row.slice(DIGEST_LENGTH)]));
      this.purgeIfDue(digests.length);
      if (won.length === 0) {
        await transaction.rollBack();
        return { claimed, records };
      }
      for (const digest of others) this.underWay.delete(digest);
      held = won;
      const lastStatement = (reply: string | undefined): string | undefined => {
        const isWritten = reply === undefined && performance.now() < rewriteAt;
        if (!isWritten) return sql.rewrite(table, won, doneRecord(reply), ttlMs);
        return transaction.isIntact ? undefined : sql.STILL_CLAIMED;
      };
      const rejoin = host && transaction.run(() => rejoinerOf(host, this.cls));
      return { claimed, records, claim: new PostgresClaim(transaction, leaseMs, lastStatement, rejoin) };
    } catch (error) {
      throw table.explain(error);
    }
  }

  private async prepare(): Promise<sql.ServerFacts> {
    await this.table.find();
    const transaction = this.database.begin(undefined, this.host);
    const [facts] = await transaction.query(sql.SERVER_FACTS);
    await transaction.rollBack();
    return (this.server = JSON.parse(facts as string) as sql.ServerFacts);
  }

  /** Claims set the pace, so no timer runs. A purge that fails leaves its rows to the next one. */
  private purgeIfDue(keyCount: number): void {
    const now = performance.now();
    this.keysSincePurge += keyCount;
    if ((this.keysSincePurge < KEYS_PER_PURGE && now < this.nextPurgeAt) || this.isPurging) return;
    this.nextPurgeAt = now + PURGE_INTERVAL_MS;
    this.isPurging = true;
    // Twice what can have been written since the last purge, so that a backlog of expired rows shrinks.
    const limit = 2 * Math.max(KEYS_PER_PURGE, this.keysSincePurge);
    this.keysSincePurge = 0;
    void this.database
      .transact(sql.purge(this.table, limit))
      .catch(() => {})
      .finally(() => (this.isPurging = false));
  }
}
