import { afterAll, beforeAll } from '@jest/globals';
import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { startPostgres } from '../../scripts/services/postgres.js';
import { cleanUp } from './cleanup.js';

const randomName = (prefix) => `${prefix}_${randomBytes(6).toString('hex')}`;

/** A schema for the tests of one file, with a table `effects (id text)`. */
export function useSchema() {
  let server;
  const database = {
    schema: randomName('test'),
    /** Its connections have the schema as their search path. */
    url: '',
    admin: undefined as pg.Pool,
    newTable: () => `${database.schema}.${randomName('table')}`,
    rows: async (text, values?) => (await database.admin.query(text, values)).rows,
    effects: async (id) => (await database.rows('SELECT FROM effects WHERE id = $1', [id])).length,
    /** Ends when the test does. */
    newPool(options: pg.PoolConfig = {}) {
      const pool = new pg.Pool({ connectionString: database.url, ...options });
      cleanUp(() => pool.end());
      return pool;
    },
  };
  beforeAll(async () => {
    if (!process.env.POSTGRES_URL) server = await startPostgres();
    database.url = withSettings(process.env.POSTGRES_URL ?? server.url, `search_path=${database.schema}`);
    database.admin = new pg.Pool({ connectionString: database.url, max: 4 });
    await database.admin.query(`CREATE SCHEMA ${database.schema}; CREATE TABLE effects (id text)`);
  }, 240_000);
  afterAll(async () => {
    await database.admin.query(`DROP SCHEMA ${database.schema} CASCADE`);
    await database.admin.end();
    await server?.stop();
  });
  return database;
}

/** The URL with one more `name=value` setting for its sessions. */
export function withSettings(url: string, setting: string) {
  const parsed = new URL(url);
  parsed.search = `options=${encodeURIComponent(`${parsed.searchParams.get('options') ?? ''} -c ${setting}`.trim())}`;
  return parsed.href;
}

/** A client on which `BEGIN` has run. `end` commits unless told otherwise, and the test's end rolls back. */
export async function begin(pool: pg.Pool) {
  const tx = await pool.connect();
  let isOpen = true;
  const end = async (statement = 'COMMIT') => {
    if (!isOpen) return;
    isOpen = false;
    await tx.query(statement).finally(() => tx.release());
  };
  cleanUp(() => end('ROLLBACK'));
  await tx.query('BEGIN');
  return { tx, end };
}

export async function inTransaction(pool: pg.Pool, work) {
  const { tx, end } = await begin(pool);
  try {
    const result = await work(tx);
    await end();
    return result;
  } finally {
    await end('ROLLBACK');
  }
}
