import { AsyncResource } from 'node:async_hooks';
import { answerWithin } from '../common/answer-within.js';
import { isIdleInTransaction, type PgConnection, type Row, type SqlAdapter } from './adapter.js';
import type { PreparedStatements } from './prepared-statements.js';

/** Starts a transaction in an ORM's way, which is by callback. */
export type Opener = (work: (handle: unknown) => Promise<void>) => Promise<unknown>;

const ROLLED_BACK = new Error('It was rolled back.');

/** An ORM's transaction as an object that stays open between calls. */
export class Transaction {
  /** The ORM's own object. It is there once a statement has run. */
  handle: unknown;
  /** Called once, when the connection is back in the pool or given up. */
  onEnd: (() => void) | undefined;
  private readonly opened: Promise<void>;
  private ormTransaction: Promise<unknown> | undefined;
  private callback: { resolve: () => void; reject: (reason: Error) => void } | undefined;
  private abandonCommit: ((reason: Error) => void) | undefined;
  private connection: PgConnection | undefined;
  private context: AsyncResource | undefined;
  private endedBy: string | undefined;
  private isOver = false;

  constructor(
    private readonly adapter: SqlAdapter,
    open: Opener,
    private readonly timeoutMs: number,
  ) {
    this.opened = new Promise((onOpen, onFailure) => {
      this.ormTransaction = open(
        (handle) =>
          new Promise((resolve, reject) => {
            if (this.endedBy) return reject(this.endedError);
            this.handle = handle;
            this.context = new AsyncResource('WarrenTransaction');
            this.callback = { resolve, reject };
            onOpen();
          }),
      );
      this.ormTransaction.catch(onFailure);
    });
  }

  /** Undefined while it is open. */
  get endedError(): Error | undefined {
    return this.endedBy === undefined ? undefined : new Error(`The transaction has ended. ${this.endedBy}`);
  }

  /** True where it is known, with no round trip, that a commit would not turn into a rollback. */
  get isIntact(): boolean {
    return isIdleInTransaction(this.connection) && !this.adapter.mayHaveRestarted?.(this.handle);
  }

  /** The values that a statement gives. When it fails or takes too long, the transaction is over. */
  query(text: string, parameter?: string): Promise<string[]> {
    return this.ask(() => this.adapter.query(this.handle, text, parameter));
  }

  queryPrepared(prepared: PreparedStatements, text: string, argument: string): Promise<string[]> {
    return this.ask(async () => {
      const { adapter, handle } = this;
      this.connection = await adapter.connectionOf?.(handle);
      return prepared.run((statement) => adapter.query(handle, statement), this.connection, text, argument);
    });
  }

  /** Calls `work` where the ORM takes this transaction for the current one. */
  run<T>(work: () => T): T {
    return this.context ? this.context.runInAsyncScope(work) : work();
  }

  /** Shows the server that the session is in use. It may wait behind a long statement of the handle's holder. */
  async ping(): Promise<void> {
    if (this.connection?.readyForQuery === false) return;
    // An aborted transaction refuses it, which serves as well.
    await this.adapter.query(this.handle, 'SELECT 1').catch(() => {});
  }

  /** Commits, unless `lastStatement` fails. It waits as long as that takes, or until `abandon`. */
  async commit(lastStatement?: string): Promise<void> {
    if (this.endedError) throw this.endedError;
    this.endedBy = 'Its work has finished.';
    const { adapter, handle, callback } = this;
    try {
      await new Promise((resolve, reject) => {
        this.abandonCommit = reject;
        this.ormTransaction?.then(resolve, reject);
        adapter.seal?.(handle, lastStatement);
        if (adapter.seal || !lastStatement) callback?.resolve();
        else void adapter.query(handle, lastStatement).then(() => callback?.resolve(), callback?.reject);
      });
    } finally {
      this.finish();
    }
  }

  /** Never rejects: a transaction whose rollback fails has lost its connection. */
  async rollBack(): Promise<void> {
    if (this.endedBy) return;
    this.endedBy = ROLLED_BACK.message;
    if (this.callback) this.adapter.seal?.(this.handle);
    this.callback?.reject(ROLLED_BACK);
    const ended = Promise.allSettled([this.ormTransaction]);
    await answerWithin(this.timeoutMs, 'PostgreSQL', ended).catch((error: Error) => this.abandon(error));
    this.finish();
  }

  /** Ends it without waiting, in such a way that whoever still has the handle can write nothing through it. */
  abandon(reason: Error): void {
    if (this.isOver) return;
    this.endedBy = reason.message;
    if (this.callback) Promise.resolve(this.adapter.disconnect?.(this.handle, reason)).catch(() => {});
    this.callback?.reject(reason);
    this.abandonCommit?.(reason);
    this.finish();
  }

  private async ask(query: () => Promise<Row[]>): Promise<string[]> {
    if (this.endedError) throw this.endedError;
    const running = this.opened.then(query);
    let isAnswered = false;
    running.catch(() => (isAnswered = true));
    try {
      return (await answerWithin(this.timeoutMs, 'PostgreSQL', running)).map(({ value }) => value);
    } catch (error) {
      if (isAnswered) await this.rollBack();
      else this.abandon(error as Error);
      throw error;
    }
  }

  private finish(): void {
    if (this.isOver) return;
    this.isOver = true;
    this.onEnd?.();
  }
}
