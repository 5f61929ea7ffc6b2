// Each library as its users set it up, on its default pool. `write` inserts into `effects` in the library's own way.
import { EntitySchema as MikroOrmSchema, MikroORM } from '@mikro-orm/postgresql';
import { PrismaPg } from '@prisma/adapter-pg';
import { drizzle as connectDrizzle } from 'drizzle-orm/node-postgres';
import { pgTable, text } from 'drizzle-orm/pg-core';
import { CamelCasePlugin, Kysely, PostgresDialect, sql } from 'kysely';
import pg from 'pg';
import { DataSource, EntitySchema } from 'typeorm';
import { drizzle, kysely, mikroOrm, prisma, typeorm } from '../../lib/postgres/index.js';
import { cleanUp } from './cleanup.js';
import { inTransaction } from './database.js';
import { loadPrismaClient } from './prisma-7.js';
import { openPrisma8 } from './prisma-8.js';

function newPool(connectionString) {
  const pool = new pg.Pool({ connectionString });
  cleanUp(() => pool.end());
  return pool;
}

export const orms: { name: string; open(url: string, schema: string): Promise<any> }[] = [
  {
    name: 'pg',
    async open(url) {
      const pool = newPool(url);
      return {
        adapter: pool,
        plain: pool,
        transaction: (work) => inTransaction(pool, work),
        write: (tx, id) => tx.query('INSERT INTO effects VALUES ($1)', [id]),
        raw: (tx, statement) => tx.query(statement),
      };
    },
  },
  {
    name: 'TypeORM',
    async open(url) {
      const Effect = new EntitySchema<any>({ name: 'effects', columns: { id: { type: 'text', primary: true } } });
      const db = await new DataSource({ type: 'postgres', driver: pg, url, entities: [Effect] }).initialize();
      cleanUp(() => db.destroy());
      return {
        adapter: typeorm(db),
        plain: db.manager,
        transaction: (work) => db.transaction(work),
        nested: (tx, work) => tx.transaction(work),
        write: (tx, id) => tx.getRepository(Effect).save({ id }),
        raw: (tx, statement) => tx.query(statement),
      };
    },
  },
  {
    name: 'Prisma 8',
    async open(url, schema) {
      const db: any = openPrisma8(url, schema);
      cleanUp(() => db.close());
      return {
        adapter: prisma(db),
        plain: db,
        transaction: (work) => db.transaction(work, { timeout: 30_000 }),
        nested: (tx, work) => tx.transaction(work),
        write: async (tx, id) => await tx.orm[schema].Effect.create({ id }),
        raw: async (tx, statement) => await tx.execute(tx.raw.sql([statement]).affectedCount().build()),
      };
    },
  },
  {
    name: 'Prisma 7',
    async open(connectionString, schema) {
      const db = new (loadPrismaClient())({ adapter: new PrismaPg({ connectionString }, { schema }) });
      cleanUp(() => db.$disconnect());
      return {
        adapter: prisma(db),
        plain: db,
        transaction: (work) => db.$transaction(work, { maxWait: 30_000, timeout: 30_000 }),
        nested: (tx, work) => tx.$transaction(work),
        write: async (tx, id) => await tx.effect.create({ data: { id } }),
        raw: async (tx, statement) => await tx.$executeRawUnsafe(statement),
      };
    },
  },
  {
    name: 'Drizzle',
    async open(url) {
      const [db, effects] = [connectDrizzle(newPool(url)), pgTable('effects', { id: text() })];
      return {
        adapter: drizzle(db),
        plain: db,
        transaction: (work) => db.transaction(work),
        nested: (tx, work) => tx.transaction(work),
        write: async (tx, id) => await tx.insert(effects).values({ id }),
        raw: async (tx, statement) => await tx.execute(statement),
      };
    },
  },
  {
    name: 'Kysely',
    async open(url) {
      const pool = newPool(url);
      pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
      const db = new Kysely<any>({ dialect: new PostgresDialect({ pool }), plugins: [new CamelCasePlugin()] });
      return {
        adapter: kysely(db),
        plain: db,
        transaction: (work) => db.transaction().execute(work),
        write: (tx, id) => tx.insertInto('effects').values({ id }).execute(),
        raw: (tx, statement) => sql.raw(statement).execute(tx),
      };
    },
  },
  {
    name: 'MikroORM',
    async open(url) {
      const properties = { id: { type: 'string', primary: true } };
      const Effect = new MikroOrmSchema<any>({ name: 'Effect', tableName: 'effects', properties });
      const { searchParams, href, search } = new URL(url);
      const orm = await MikroORM.init({
        clientUrl: href.replace(search, ''),
        driverOptions: { options: searchParams.get('options') },
        entities: [Effect],
      });
      cleanUp(() => orm.close());
      return {
        adapter: mikroOrm(orm),
        plain: orm.em.fork(),
        ambient: orm.em,
        transaction: (work) => orm.em.fork().transactional(work),
        nested: (tx, work) => tx.transactional(work),
        write: (tx, id) => tx.persist(tx.create(Effect, { id })).flush(),
        raw: (tx, statement) => tx.execute(statement),
      };
    },
  },
];
