import assert from 'node:assert/strict';
import pg from 'pg';
import { startPostgres } from '../../scripts/services/postgres.js';
import { eventually } from '../pacing.js';

async function connect(connectionString: string): Promise<pg.Client> {
  const client = new pg.Client({ connectionString });
  await client.connect();
  return client;
}

/** A PostgreSQL of the benchmark's own, since it is wiped before each run and needs settings of the whole server. */
export class Database {
  private constructor(
    readonly url: string,
    readonly description: string,
    private readonly client: pg.Client,
    private readonly stop: () => Promise<void>,
  ) {}

  static async start(): Promise<Database> {
    const server = await startPostgres({ fsync: true });
    const first = await connect(server.url);
    // pg-transactional-outbox reads the log.
    await first.query('ALTER SYSTEM SET wal_level = logical');
    await first.end();
    await server.kill();
    await server.start();
    const client = await connect(server.url);
    const { rows } = await client.query<{ description: string }>(
      `SELECT split_part(current_setting('server_version'), ' ', 1) || ', fsync ' || current_setting('fsync') AS description`,
    );
    return new Database(server.url, rows[0]?.description ?? '', client, server.stop);
  }

  /** Leaves only an empty `effects` table. */
  async reset(): Promise<void> {
    await eventually(async () => {
      await this.client.query('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
    });
    await this.client.query(`
      DROP SCHEMA IF EXISTS public, graphile_worker CASCADE;
      CREATE SCHEMA public;
      CREATE TABLE effects (id text PRIMARY KEY)`);
  }

  /** Gives the planner the statistics of a backlog that has just been written. */
  async analyze(): Promise<void> {
    const { rows } = await this.client.query<{ name: string }>(
      'SELECT relid::regclass AS name FROM pg_stat_user_tables',
    );
    await this.client.query(`ANALYZE ${rows.map(({ name }) => name).join()}`);
  }

  async expectEffects(count: number): Promise<void> {
    const { rows } = await this.client.query<{ count: number }>('SELECT count(*)::int FROM effects');
    assert.equal(rows[0]?.count, count, `${rows[0]?.count} rows were committed for ${count} messages`);
  }

  async close(): Promise<void> {
    await this.client.end();
    await this.stop();
  }
}
