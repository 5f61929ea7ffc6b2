// Each ORM is described by the few members that are used, so that none has to be installed.
import { MAX_TIMER_MS, problemsIn, whole } from '../common/schema.js';
import { hasMethods, isIdleInTransaction, parametersOf, TRANSACTION_PROBE } from './adapter.js';
import type { IsolationLevel, PgConnection, Row, SqlAdapter } from './adapter.js';
import { isPool, surviveLostConnections } from './pg-adapter.js';
import { isInTransaction } from './sql-state.js';

export interface PoolSizeOption {
  /** The `max` of the ORM's pool, which it does not reveal. Default: 10, as in `pg`. */
  readonly poolSize?: number;
}

/** An ORM's client, known by the name of one method. */
type ClientWith<Method extends string> = Record<Method, (...args: never[]) => unknown>;
type Work<Handle> = (handle: Handle) => Promise<void>;
type LevelOption = { isolationLevel?: string };

const DEFAULT_POOL_SIZE = 10;

interface TypeOrmManager {
  readonly queryRunner?: TypeOrmManager;
  readonly isTransactionActive?: boolean;
  query(text: string, parameters: string[]): Promise<Row[]>;
  connect(): Promise<PgConnection & { end(): unknown }>;
}

interface TypeOrmSource extends Pick<TypeOrmManager, 'query'> {
  readonly options: { type: string; poolSize?: number; extra?: { max?: number } };
  transaction(level: string | undefined, work: Work<TypeOrmManager>): Promise<unknown>;
}

/** For a `DataSource`. A transaction is its `EntityManager`. */
export function typeorm(dataSource: ClientWith<'createQueryRunner'>): SqlAdapter {
  const db = checked<TypeOrmSource>(dataSource, 'createQueryRunner', 'typeorm() takes a DataSource');
  const { type, extra, poolSize } = db.options;
  if (type !== 'postgres') throw new TypeError(`typeorm() takes a DataSource of type 'postgres', not '${type}'.`);
  return {
    client: db,
    claimLimit: claimLimitOf(extra?.max ?? poolSize),
    expectedHandle: 'the EntityManager that dataSource.transaction() gives its callback',
    isTransaction: (handle?: TypeOrmManager) => (handle?.queryRunner ?? handle)?.isTransactionActive === true,
    identify: ({ queryRunner }) => queryRunner,
    query: (manager, text, parameter) => (manager ?? db).query(text, parametersOf(parameter)),
    optionsFor: (level) => levelOption(level?.toUpperCase()),
    transaction: ({ isolationLevel }, work) => db.transaction(isolationLevel, work),
    connectionOf: ({ queryRunner }) => queryRunner?.connect(),
    disconnect: async ({ queryRunner }) => (await queryRunner?.connect())?.end(),
  } satisfies SqlAdapter<TypeOrmManager, LevelOption>;
}

interface Prisma7Client {
  $queryRawUnsafe(text: string, ...parameters: string[]): Promise<Row[]>;
  $transaction(work: Work<Prisma7Client>, options: object): Promise<unknown>;
}

const PRISMA_LEVELS: Record<IsolationLevel, string> = {
  'read committed': 'ReadCommitted',
  'repeatable read': 'RepeatableRead',
  serializable: 'Serializable',
};

interface Prisma8Client {
  readonly orm: object;
  readonly raw: { sql(strings: string[], ...values: string[]): { returnsRow(columns: object): { build(): object } } };
  query(plan: object): PromiseLike<Row[]>;
  transaction(work: Work<Prisma8Client>, options: object): Promise<unknown>;
}

/**
 * For Prisma 8's `postgres()` client or Prisma 7's `PrismaClient`. A transaction is what `transaction()` or
 * `$transaction()` gives its callback.
 */
export function prisma(client: ClientWith<'runtime'> | ClientWith<'$connect'>, options?: PoolSizeOption): SqlAdapter {
  const expectation = "prisma() takes Prisma 8's postgres() client, or Prisma 7's PrismaClient";
  const claimLimit = claimLimitOf(poolSizeIn(options, 'prisma'));
  return hasMethods(client, '$connect')
    ? prisma7(client as unknown as Prisma7Client, claimLimit)
    : prisma8(checked(client, 'runtime', expectation), claimLimit);
}

function prisma8(db: Prisma8Client, claimLimit: number): SqlAdapter {
  return {
    client: db,
    claimLimit,
    expectedHandle: 'the tx that db.transaction() gives its callback',
    isTransaction: (handle) => hasMethods(handle, 'query', 'toSql') && !hasMethods(handle, 'runtime'),
    identify: ({ orm }) => orm,
    async query(tx, text, parameter) {
      const statement = db.raw.sql(parameter === undefined ? [text] : text.split('$1'), ...parametersOf(parameter));
      return await (tx ?? db).query(statement.returnsRow({ value: 'pg/text@1' }).build());
    },
    // A claim's lease bounds the transaction, in place of Prisma's own time-out.
    optionsFor: (level) => ({ ...levelOption(level && PRISMA_LEVELS[level]), timeout: null }),
    transaction: (settings, work) => db.transaction(work, settings),
  } satisfies SqlAdapter<Prisma8Client, object>;
}

function prisma7(db: Prisma7Client, claimLimit: number): SqlAdapter {
  return {
    client: db,
    claimLimit,
    expectedHandle: 'the client that prisma.$transaction() gives its callback',
    isTransaction: (handle) => hasMethods(handle, '$queryRawUnsafe') && !hasMethods(handle, '$connect'),
    // Prisma runs nothing until its result is awaited.
    query: async (tx, text, parameter) => await (tx ?? db).$queryRawUnsafe(text, ...parametersOf(parameter)),
    // A claim's lease bounds the transaction, in place of Prisma's five seconds.
    optionsFor: (level, maxWait) => ({ ...levelOption(level && PRISMA_LEVELS[level]), maxWait, timeout: MAX_TIMER_MS }),
    transaction: (settings, work) => db.$transaction(work, settings),
  } satisfies SqlAdapter<Prisma7Client, object>;
}

interface DrizzleDatabase {
  readonly session?: { readonly client?: unknown };
  readonly $client?: { readonly options?: { readonly max?: number } };
  execute(query: string | object): Promise<Row[] | { rows: Row[] }>;
  transaction(work: Work<DrizzleDatabase>, options?: LevelOption): Promise<unknown>;
}

/** For a Drizzle database on a pool. A transaction is the `tx` of `db.transaction()`. */
export function drizzle(database: ClientWith<'execute'>): SqlAdapter {
  const db = checked<DrizzleDatabase>(database, 'execute', 'drizzle() takes the database that Drizzle returns');
  const pool = db.$client;
  if (hasMethods(pool, 'escapeLiteral')) throw new TypeError('drizzle() takes a database on a Pool, not on a Client.');
  if (isPool(pool)) surviveLostConnections(pool);
  const connectionOf = ({ session }: DrizzleDatabase): PgConnection | undefined =>
    hasMethods(session?.client, 'escapeLiteral') ? (session?.client as PgConnection) : undefined;
  return {
    client: pool ?? db,
    claimLimit: claimLimitOf(pool?.options?.max),
    expectedHandle: 'the tx that db.transaction() gives its callback',
    // A tx still runs statements after its transaction has ended.
    isTransaction: (tx: DrizzleDatabase) =>
      hasMethods(tx, 'rollback', 'execute') &&
      (isIdleInTransaction(connectionOf(tx)) || isInTransaction(tx.execute(TRANSACTION_PROBE))),
    identify: ({ session }) => session,
    async query(tx, sql, parameter) {
      const compiled = { toQuery: () => ({ sql, params: parametersOf(parameter) }) };
      const result = await (tx ?? db).execute({ getSQL: () => compiled });
      return Array.isArray(result) ? result : result.rows;
    },
    optionsFor: levelOption,
    transaction: (settings, work) => db.transaction(work, settings.isolationLevel ? settings : undefined),
    connectionOf,
    disconnect: async (tx) => await tx.execute('SELECT pg_terminate_backend(pg_backend_pid())'),
  } satisfies SqlAdapter<DrizzleDatabase, LevelOption>;
}

interface KyselyTransactionBuilder {
  setIsolationLevel(level: string | undefined): KyselyTransactionBuilder;
  execute(work: Work<Kysely>): Promise<unknown>;
}

interface Kysely {
  readonly isTransaction: boolean;
  getExecutor(): unknown;
  executeQuery(query: object): Promise<{ rows: Row[] }>;
  transaction(): KyselyTransactionBuilder;
}

/** For a `Kysely` instance. A transaction is its `Transaction`. */
export function kysely(instance: ClientWith<'executeQuery'>, options?: PoolSizeOption): SqlAdapter {
  const db = checked<Kysely>(instance, 'executeQuery', 'kysely() takes a Kysely instance');
  return {
    client: db,
    claimLimit: claimLimitOf(poolSizeIn(options, 'kysely')),
    expectedHandle: 'the transaction that db.transaction().execute() gives its callback',
    isTransaction: (handle?: Kysely) => handle?.isTransaction === true,
    identify: (trx) => trx.getExecutor?.(),
    async query(trx, sql, parameter) {
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      const compiled = { sql, parameters: parametersOf(parameter), query, queryId: { queryId: 'warren' } };
      return (await (trx ?? db).executeQuery(compiled)).rows;
    },
    optionsFor: levelOption,
    transaction: ({ isolationLevel }, work) => db.transaction().setIsolationLevel(isolationLevel).execute(work),
  } satisfies SqlAdapter<Kysely, LevelOption>;
}

interface MikroOrmManager {
  readonly config: { get(name: 'pool'): { max?: number } | undefined };
  fork(): MikroOrmManager;
  isInTransaction(): boolean;
  getTransactionContext(): unknown;
  execute(text: string, parameters: string[], method: 'all'): Promise<Row[]>;
  transactional(work: Work<MikroOrmManager>, options: LevelOption): Promise<unknown>;
}

/** For a `MikroORM` or its `EntityManager`. A transaction is the `EntityManager` of `em.transactional()`. */
export function mikroOrm(orm: ClientWith<'fork'> | { readonly em: ClientWith<'fork'> }): SqlAdapter {
  const given = (orm as { em?: unknown } | undefined)?.em ?? orm;
  const em = checked<MikroOrmManager>(given, 'execute', 'mikroOrm() takes a MikroORM for PostgreSQL');
  return {
    client: em.config,
    claimLimit: claimLimitOf(em.config.get('pool')?.max),
    expectedHandle: 'the EntityManager that em.transactional() gives its callback',
    isTransaction: (handle) => hasMethods(handle, 'isInTransaction') && (handle as MikroOrmManager).isInTransaction(),
    identify: (tx) => tx.getTransactionContext?.(),
    // A fork keeps out of whatever transaction is ambient.
    query: (tx, text, parameter) => (tx ?? em.fork()).execute(text.replace('$1', '?'), parametersOf(parameter), 'all'),
    optionsFor: levelOption,
    transaction: (settings, work) => em.fork().transactional(work, settings),
  } satisfies SqlAdapter<MikroOrmManager, LevelOption>;
}

function checked<Client>(client: unknown, method: string, expectation: string): Client {
  if (!hasMethods(client, method)) throw new TypeError(`${expectation}.`);
  return client as Client;
}

function levelOption(isolationLevel: string | undefined): LevelOption {
  return isolationLevel ? { isolationLevel } : {};
}

function poolSizeIn(options: PoolSizeOption = {}, adapter: string): number | undefined {
  const [problem] = problemsIn(options, { poolSize: whole(1, 10_000) });
  if (problem) throw new TypeError(`${adapter}(): ${problem}`);
  return options.poolSize;
}

/**
 * Less than half of the pool, which the rest of the app shares. Then each handler can open a transaction of its own
 * and still find a connection for a query beside it.
 */
function claimLimitOf(poolSize = DEFAULT_POOL_SIZE): number {
  return poolSize === 2 ? 1 : Math.floor((poolSize - 1) / 2);
}
