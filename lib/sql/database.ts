import { answerWithin } from '../common/answer-within.js';
import { hasMethods, type IsolationLevel, type SqlAdapter } from './adapter.js';
import { isPool, pgAdapter, type PostgresPool } from './pg-adapter.js';
import { openerOf, type TransactionHost } from './transaction-host.js';
import { Transaction, type Opener } from './transaction.js';

/** The app's database, with a bound on each wait for it. */
export class Database {
  readonly adapter: SqlAdapter;

  /** @param owner The class that the user gave `client` to. */
  constructor(
    owner: string,
    client: PostgresPool | SqlAdapter,
    private readonly timeoutMs: number,
  ) {
    if (!isPool(client) && !hasMethods(client, 'optionsFor')) {
      throw new TypeError(`${owner} takes a pool, as new Pool() of pg, or an adapter, as typeorm(dataSource).`);
    }
    this.adapter = isPool(client) ? pgAdapter(client) : client;
  }

  /** The values that one statement gives, outside any transaction. */
  async query(text: string): Promise<string[]> {
    const rows = await answerWithin(this.timeoutMs, 'PostgreSQL', this.adapter.query(undefined, text));
    return rows.map(({ value }) => value);
  }

  /** With `host`, the transaction is the one that `@Transactional()` joins. */
  begin(level: IsolationLevel | undefined, host?: TransactionHost): Transaction {
    const { adapter, timeoutMs } = this;
    const options = adapter.optionsFor(level, timeoutMs);
    const open: Opener = host ? openerOf(host, options) : (work) => adapter.transaction(options, work);
    return new Transaction(adapter, open, timeoutMs);
  }

  /** Runs statements that must not fail for a conflict, whatever the database's default isolation level is. */
  async transact(...statements: string[]): Promise<string[]> {
    const transaction = this.begin('read committed');
    let values: string[] = [];
    for (const statement of statements) values = await transaction.query(statement);
    await this.commit(transaction);
    return values;
  }

  async commit(transaction: Transaction): Promise<void> {
    await answerWithin(this.timeoutMs, 'PostgreSQL', transaction.commit()).catch((error: Error) => {
      transaction.abandon(error);
      throw error;
    });
  }
}
