// Each database library as its users set it up. It is loaded only in the process that times it.
import type { PostgresPool, SqlAdapter } from 'nestjs-warren/postgres';
import * as adapters from 'nestjs-warren/postgres';
import pg from 'pg';
import type { OrderDto } from '../order.js';
import type { OrmName, Task } from '../task.js';

/** The sizes with which the inbox runs 32 handlers at once. */
const [PG_POOL, ORM_POOL] = [40, 65];
const OPEN_CONNECTIONS = 32;

export interface Orm<Tx extends object = object> {
  readonly adapter: PostgresPool | SqlAdapter;
  transaction(work: (tx: Tx) => Promise<unknown>): Promise<unknown>;
  /** One statement, in the library's own way, that adds a row to `effects` for each order. */
  insert(tx: Tx, orders: OrderDto[]): PromiseLike<unknown>;
  close(): Promise<unknown>;
}

const rowsOf = (orders: OrderDto[]): { id: string }[] => orders.map(({ number }) => ({ id: String(number) }));

export function onPool(pool: pg.Pool): Orm<pg.PoolClient> {
  return {
    adapter: pool,
    async transaction(work) {
      const client = await pool.connect();
      await client.query('BEGIN');
      await work(client);
      await client.query('COMMIT');
      client.release();
    },
    insert: (tx, orders) =>
      orders.length === 1
        ? tx.query('INSERT INTO effects VALUES ($1)', [orders[0]?.number])
        : tx.query('INSERT INTO effects SELECT unnest($1::text[])', [orders.map(({ number }) => number)]),
    close: () => pool.end(),
  };
}

const orm = <Tx extends object>(given: Orm<Tx>): Orm => given as unknown as Orm;

const OPENERS: Record<OrmName, (connectionString: string) => Promise<Orm>> = {
  pg: async (connectionString) => orm(onPool(new pg.Pool({ connectionString, max: PG_POOL }))),

  async typeorm(url) {
    const { DataSource, EntitySchema } = await import('typeorm');
    const Effect = new EntitySchema<{ id: string }>({
      name: 'effects',
      columns: { id: { type: 'text', primary: true } },
    });
    const db = new DataSource({ type: 'postgres', driver: pg, url, poolSize: ORM_POOL, entities: [Effect] });
    await db.initialize();
    return orm<typeof db.manager>({
      adapter: adapters.typeorm(db),
      transaction: (work) => db.transaction(work),
      insert: (tx, orders) => tx.insert(Effect, rowsOf(orders)),
      close: () => db.destroy(),
    });
  },

  async 'prisma-8'(url) {
    const { openPrisma8 } = await import('../../test/support/prisma-8.js');
    const db = openPrisma8(url, 'public', ORM_POOL);
    return orm<Pick<typeof db, 'orm'>>({
      adapter: adapters.prisma(db, { poolSize: ORM_POOL }),
      transaction: (work) => db.transaction(work, { timeout: 30_000 }),
      insert: (tx, orders) => tx.orm.public!.Effect!.createAndCount(rowsOf(orders)),
      close: () => db.close(),
    });
  },

  async 'prisma-7'(connectionString) {
    const { PrismaPg } = await import('@prisma/adapter-pg');
    const { loadPrismaClient } = await import('../../test/support/prisma-7.js');
    const db = new (loadPrismaClient())({ adapter: new PrismaPg({ connectionString, max: ORM_POOL }) });
    return orm<typeof db>({
      adapter: adapters.prisma(db, { poolSize: ORM_POOL }),
      transaction: (work) => db.$transaction(work, { maxWait: 30_000, timeout: 30_000 }),
      insert: (tx, orders) => tx.effect.createMany({ data: rowsOf(orders) }),
      close: () => db.$disconnect(),
    });
  },

  async drizzle(connectionString) {
    const { drizzle } = await import('drizzle-orm/node-postgres');
    const { pgTable, text } = await import('drizzle-orm/pg-core');
    const db = drizzle(new pg.Pool({ connectionString, max: ORM_POOL }));
    const effects = pgTable('effects', { id: text() });
    return orm<Pick<typeof db, 'insert'>>({
      adapter: adapters.drizzle(db),
      transaction: (work) => db.transaction(work),
      insert: (tx, orders) => tx.insert(effects).values(rowsOf(orders)),
      close: () => db.$client.end(),
    });
  },

  async kysely(connectionString) {
    const { Kysely, PostgresDialect } = await import('kysely');
    const dialect = new PostgresDialect({ pool: new pg.Pool({ connectionString, max: ORM_POOL }) });
    const db = new Kysely<{ effects: { id: string } }>({ dialect });
    return orm<typeof db>({
      adapter: adapters.kysely(db, { poolSize: ORM_POOL }),
      transaction: (work) => db.transaction().execute(work),
      insert: (tx, orders) => tx.insertInto('effects').values(rowsOf(orders)).execute(),
      close: () => db.destroy(),
    });
  },

  async 'mikro-orm'(clientUrl) {
    const { EntitySchema, MikroORM } = await import('@mikro-orm/postgresql');
    const properties = { id: { type: 'string', primary: true } };
    const Effect = new EntitySchema<{ id: string }>({ name: 'Effect', tableName: 'effects', properties });
    const db = await MikroORM.init({ clientUrl, pool: { max: ORM_POOL }, entities: [Effect] });
    return orm<typeof db.em>({
      adapter: adapters.mikroOrm(db),
      transaction: (work) => db.em.fork().transactional(work),
      insert: (tx, orders) => tx.insertMany(Effect, rowsOf(orders)),
      close: () => db.close(),
    });
  },
};

/** Opens the connections that the task needs, since a running service has them open. */
export async function openOrm({ orm: name = 'pg', databaseUrl, role, inFlight = 1 }: Task): Promise<Orm> {
  const opened = await OPENERS[name](databaseUrl);
  const length = role === 'consume' ? OPEN_CONNECTIONS : inFlight + 1;
  let [begun, release] = [0, (): void => {}];
  const allBegun = new Promise<void>((resolve) => (release = resolve));
  const hold = (): Promise<void> => {
    if (++begun === length) release();
    return allBegun;
  };
  await Promise.all(Array.from({ length }, () => opened.transaction(hold)));
  return opened;
}
