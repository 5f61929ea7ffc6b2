import { randomBytes } from 'node:crypto';
import { Client } from 'pg';
import type { DataSource } from 'typeorm';
import { openDatabase } from '../src/database.module.js';

/** The service's tables in a schema of their own, so that a demo or a test touches nothing else in the database. */
export class ScratchDatabase {
  private readonly schema = `sample_${randomBytes(5).toString('hex')}`;

  constructor(private readonly url: string) {}

  async open(): Promise<DataSource> {
    await this.run(`CREATE SCHEMA ${this.schema}`);
    return openDatabase({ options: `-c search_path=${this.schema}` });
  }

  drop(): Promise<void> {
    return this.run(`DROP SCHEMA IF EXISTS ${this.schema} CASCADE`);
  }

  private async run(statement: string): Promise<void> {
    const client = new Client(this.url);
    await client.connect();
    await client.query(statement).finally(() => client.end());
  }
}
