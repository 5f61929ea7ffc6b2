import { flag, rule, type Schema } from '../common/schema.js';
import type { Database } from './database.js';
import { hasSqlState, UNDEFINED_TABLE } from './sql-state.js';

export interface TableOptions {
  /** `name` or `schema.name`. */
  readonly table?: string;
  /** Whether to create the table on first use if it is missing. Default: true. */
  readonly createTable?: boolean;
}

export const TABLE_RULES: Schema<TableOptions> = {
  table: rule(
    '"name" or "schema.name", each of at most 63 lower-case letters, digits and underscores',
    (name) => typeof name === 'string' && /^([a-z_][a-z\d_]{0,62}\.)?[a-z_][a-z\d_]{0,62}$/.test(name),
  ),
  createTable: flag,
};

/** A table of this library in the app's database. */
export class Table {
  /** Quoted. It has its schema once the table is found, so that no transaction's `search_path` can lead elsewhere. */
  name: string;
  isFound = false;
  private readonly givenName: string;
  private finding: Promise<void> | undefined;

  constructor(
    private readonly database: Database,
    name: string,
    readonly isCreatable: boolean,
    private readonly definitionOf: (quotedName: string) => string,
  ) {
    this.name = this.givenName = `"${name.replace('.', '"."')}"`;
  }

  /** SQL for the table's OID. */
  get oid(): string {
    return `'${this.name.replaceAll("'", "''")}'::regclass::oid`;
  }

  /** Looking first spares an account that may not create tables. Replicas that lose a race get one of these errors. */
  get createStatement(): string {
    return `DO $$ BEGIN
      IF to_regclass('${this.givenName}') IS NULL THEN ${this.definitionOf(this.givenName)} END IF;
      EXCEPTION WHEN duplicate_table OR duplicate_object OR unique_violation THEN NULL;
    END $$`;
  }

  /** Creates it if need be, on a connection of its own. */
  find(): Promise<void> {
    return (this.finding ??= this.lookUp().catch((error: unknown) => {
      this.finding = undefined;
      throw this.explain(error);
    }));
  }

  /** The error to report for a statement on this table. */
  explain(error: unknown): unknown {
    if (!hasSqlState(error, UNDEFINED_TABLE)) return error;
    this.finding = undefined;
    this.isFound = false;
    this.name = this.givenName;
    const fix = this.isCreatable ? 'Its next use creates it again.' : 'Create it, or set createTable: true.';
    return new Error(`The table ${this.givenName} does not exist. ${fix}`);
  }

  private async lookUp(): Promise<void> {
    if (this.isCreatable) await this.database.query(this.createStatement);
    const [name] = await this.database.query(
      `SELECT format('%s.%I', relnamespace::regnamespace, relname) AS value FROM pg_class WHERE oid = ${this.oid}`,
    );
    this.name = name as string;
    this.isFound = true;
  }
}
