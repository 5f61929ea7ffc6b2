import { NOT_YOURS } from '../sql/pg-session.js';
import { databaseReasonOf, hasSqlState, INVALID_TEXT, TRANSACTION_ABORTED } from '../sql/sql-state.js';
import type { Transaction } from '../sql/transaction.js';
import type { BatchClaim, KeyState } from './dedupe-store.js';

/** An open transaction that has written the records of its keys. */
export class PostgresClaim implements BatchClaim {
  readonly state = 'claimed';
  readonly transaction: unknown;
  states: readonly KeyState[] = [];
  private readonly lease: NodeJS.Timeout;
  private isSettled = false;
  private isRunning = false;
  private isPinging = false;

  constructor(
    private readonly open: Transaction,
    leaseMs: number,
    private readonly lastStatement: (reply: string | undefined) => string | undefined,
    readonly rejoin: (() => void) | undefined,
  ) {
    this.transaction = open.handle;
    this.lease = setTimeout(() => open.abandon(new Error(`Its lease of ${leaseMs} ms lapsed.`)), leaseMs).unref();
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    this.isRunning = true;
    try {
      return await this.open.run(work);
    } finally {
      this.isRunning = false;
    }
  }

  renew(): Promise<void> {
    if (this.isSettled) return Promise.resolve();
    if (this.open.endedError) return Promise.reject(this.open.endedError);
    this.lease.refresh();
    if (!this.isPinging) void this.open.ping().then(() => (this.isPinging = false));
    this.isPinging = true;
    return Promise.resolve();
  }

  async complete(reply?: string): Promise<void> {
    this.isSettled = true;
    // The lease bounds the wait, since deferred constraints can make a commit as slow as any other statement.
    this.lease.refresh();
    try {
      await this.open.commit(this.lastStatement(reply));
    } catch (cause) {
      throw new Error(`The dedupe transaction's commit failed: ${reasonOf(cause)}`, { cause });
    } finally {
      clearTimeout(this.lease);
    }
  }

  async release(): Promise<void> {
    if (this.isSettled) return;
    this.isSettled = true;
    clearTimeout(this.lease);
    if (this.isRunning) this.open.abandon(new Error('Its handler was given up.'));
    else await this.open.rollBack();
  }
}

function reasonOf(error: unknown): string {
  if (hasSqlState(error, TRANSACTION_ABORTED)) {
    return 'a statement in it had failed. Let that error out of the handler, or use a SAVEPOINT.';
  }
  return hasSqlState(error, INVALID_TEXT) ? `the handler had ended it. ${NOT_YOURS}` : databaseReasonOf(error);
}
