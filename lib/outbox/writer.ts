import { AsyncResource } from 'node:async_hooks';
import type { NewRow } from './outbox-store.js';

interface Pending {
  readonly handle: object;
  /** The caller's. A handle may stand for whichever transaction is current, as MikroORM's global manager does. */
  readonly context: AsyncResource;
  readonly row: Promise<NewRow>;
  resolve(): void;
  reject(error: unknown): void;
}

const MAX_STATEMENT_BYTES = 4 * 1024 * 1024;

/**
 * Writes the rows of each transaction in the order of the calls, even where the caller awaits them all at once and
 * some take longer to check.
 */
export class Writer {
  private readonly waiting = new Map<unknown, Pending[]>();

  constructor(private readonly insert: (handle: object, rows: NewRow[]) => Promise<void>) {}

  /** Rows that wait together share a statement, where `identity` shows that they are of one transaction. */
  write(handle: object, identity: unknown, row: Promise<NewRow>): Promise<void> {
    return new Promise((resolve, reject) => {
      row.catch(reject);
      const pending = { handle, context: new AsyncResource('WarrenOutbox'), row, resolve, reject };
      const line = this.waiting.get(identity ?? handle);
      if (line) line.push(pending);
      else void this.drain(identity ?? handle, [pending], identity ? MAX_STATEMENT_BYTES : 1);
    });
  }

  private async drain(name: unknown, line: Pending[], maxBytes: number): Promise<void> {
    this.waiting.set(name, line);
    for (let next = 0; next < line.length;) {
      const [group, rows]: [Pending[], NewRow[]] = [[], []];
      for (let bytes = 0; next < line.length && bytes < maxBytes; next++) {
        const pending = line[next] as Pending;
        const row = await pending.row.catch(() => undefined);
        if (!row) continue;
        group.push(pending);
        rows.push(row);
        bytes += row.body.length + row.envelope.length;
      }
      try {
        const [first] = group;
        await first?.context.runInAsyncScope(() => this.insert(first.handle, rows));
        for (const pending of group) pending.resolve();
      } catch (error) {
        for (const pending of group) pending.reject(error);
      }
    }
    this.waiting.delete(name);
  }
}
