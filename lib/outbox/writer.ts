import type { NewRow } from './outbox-store.js';

interface Pending {
  readonly row: Promise<NewRow>;
  resolve(): void;
  reject(error: unknown): void;
}

const MAX_STATEMENT_BYTES = 4 * 1024 * 1024;

/**
 * Writes the rows of each transaction in the order of the calls, even where the caller awaits them all at once and
 * some take longer to check. Rows that wait together share a statement.
 */
export class Writer {
  private readonly waiting = new Map<unknown, Pending[]>();

  constructor(private readonly insert: (transaction: unknown, rows: NewRow[]) => Promise<void>) {}

  write(transaction: unknown, row: Promise<NewRow>): Promise<void> {
    return new Promise((resolve, reject) => {
      row.catch(reject);
      const line = this.waiting.get(transaction);
      if (line) line.push({ row, resolve, reject });
      else void this.drain(transaction, [{ row, resolve, reject }]);
    });
  }

  private async drain(transaction: unknown, line: Pending[]): Promise<void> {
    this.waiting.set(transaction, line);
    for (let next = 0; next < line.length;) {
      const [group, rows]: [Pending[], NewRow[]] = [[], []];
      for (let bytes = 0; next < line.length && bytes < MAX_STATEMENT_BYTES; next++) {
        const pending = line[next] as Pending;
        const row = await pending.row.catch(() => undefined);
        if (!row) continue;
        group.push(pending);
        rows.push(row);
        bytes += row.body.length + row.envelope.length;
      }
      try {
        if (rows.length) await this.insert(transaction, rows);
        for (const pending of group) pending.resolve();
      } catch (error) {
        for (const pending of group) pending.reject(error);
      }
    }
    this.waiting.delete(transaction);
  }
}
