// Three services on a database of their own: a writer with an outbox, a biller with inbox and outbox, and a shipper.
import { Pool } from 'pg';
import { startPostgres } from '../../scripts/services/postgres.js';
import { Replica } from './replica.js';
import { until } from './until.js';

export type Role = 'writer' | 'biller' | 'shipper';

export interface ChainAudit {
  readonly committed: number;
  readonly rolledBack: number;
  /** Orders that committed and have not exactly one effect at each stage, or did not and have any. */
  readonly notOnce: string[];
}

/** The effects have no constraint, so that a repeated one shows. A sequence is not rolled back with its order. */
const SCHEMA = `
  CREATE TABLE orders (id uuid PRIMARY KEY); CREATE TABLE invoices (id uuid); CREATE TABLE shipments (id uuid);
  CREATE SEQUENCE rollbacks MINVALUE 0`;
const NOT_ONCE = `
  SELECT id, sum(ordered) AS ordered, sum(billed) AS billed, sum(shipped) AS shipped FROM (
    SELECT id, 1 AS ordered, 0 AS billed, 0 AS shipped FROM orders
    UNION ALL SELECT id, 0, 1, 0 FROM invoices
    UNION ALL SELECT id, 0, 0, 1 FROM shipments) AS effects
  GROUP BY id HAVING (sum(ordered), sum(billed), sum(shipped)) <> (1, 1, 1)`;

export class Chain {
  private constructor(
    readonly postgres: Awaited<ReturnType<typeof startPostgres>>,
    readonly replicas: Record<Role, Replica>,
    private readonly pool: Pool,
  ) {}

  static async start(urls: readonly string[], seed: number, folder: string): Promise<Chain> {
    const postgres = await startPostgres();
    const pool = new Pool({ connectionString: postgres.url }).on('error', () => undefined);
    await pool.query(SCHEMA);
    const replicaOf = (name: Role): Replica =>
      new Replica(new URL('chain-service.js', import.meta.url), {
        name,
        seed,
        folder,
        urls,
        postgresUrl: postgres.url,
      });
    const replicas = { writer: replicaOf('writer'), biller: replicaOf('biller'), shipper: replicaOf('shipper') };
    await Promise.all([replicas.biller.start(), replicas.shipper.start()]);
    await replicas.writer.start();
    return new Chain(postgres, replicas, pool);
  }

  /** The biller relays what the writer leaves in the outbox. */
  stopWriting(): Promise<void> {
    return this.replicas.writer.stop('SIGTERM');
  }

  /** Lets the work run out, stops the services and audits the tables. */
  async finish(timeoutMs: number): Promise<ChainAudit> {
    const notOnce = async (): Promise<Record<string, string>[]> => (await this.pool.query(NOT_ONCE)).rows;
    const isUnderWay = ({ ordered, shipped }: Record<string, string>): boolean => ordered === '1' && shipped === '0';
    await until(async () => !(await notOnce()).some(isUnderWay), timeoutMs, 500);
    await Promise.all(Object.values(this.replicas).map((replica) => replica.stop('SIGTERM')));
    const { rows } = await this.pool.query('SELECT count(*) AS committed, nextval($1) AS back FROM orders', [
      'rollbacks',
    ]);
    const [committed, rolledBack] = [Number(rows[0].committed), Number(rows[0].back)];
    const findings = (await notOnce()).map((row) => JSON.stringify(row));
    await this.pool.end();
    return { committed, rolledBack, notOnce: committed > 0 ? findings : ['no order was committed'] };
  }
}
