import { Fifo } from '../collections/fifo.js';
import { Condition } from '../common/condition.js';
import type { DueRow } from './outbox-store.js';

/**
 * Sends many rows at once, but only one of each key: a queue may refuse a message and take the next, so a key's next
 * row goes only after a confirm. After a failure, or past `stopAt`, a key's other rows stay unsent.
 */
export class KeyedSender {
  readonly errors = new Map<DueRow, unknown>();
  readonly unconfirmed = new Map<DueRow, Promise<void>>();
  /** Of the rows that are unconfirmed, or wait for one that is. */
  openCount = 0;
  openBytes = 0;
  private sent: DueRow[] = [];
  /** The rows behind each key's unconfirmed one. Null for a key that has stopped. */
  private readonly lines = new Map<string, Fifo<DueRow> | null>();
  private readonly progress = new Condition();

  /** @param stopAt On the clock of `performance.now()`. */
  constructor(
    private readonly send: (row: DueRow) => Promise<void>,
    private readonly stopAt: number,
  ) {}

  add(row: DueRow): void {
    const line = row.key === undefined ? undefined : this.lines.get(row.key);
    if (line === null) return;
    this.openCount++;
    this.openBytes += row.body.length;
    if (line) return line.push(row);
    if (row.key !== undefined) this.lines.set(row.key, new Fifo());
    this.start(row);
  }

  /** The rows confirmed since the last call. */
  takeSent(): DueRow[] {
    const { sent } = this;
    this.sent = [];
    return sent;
  }

  /** Resolves once `isDone`, or at `deadline`. */
  until(isDone: () => boolean, deadline: number): Promise<boolean> {
    return this.progress.until(isDone, deadline - performance.now());
  }

  private start(row: DueRow): void {
    const sending = this.send(row);
    this.unconfirmed.set(row, sending);
    sending.then(
      () => {
        this.sent.push(row);
        this.end(row, true);
      },
      (error: unknown) => {
        this.errors.set(row, error);
        this.end(row, false);
      },
    );
  }

  private end(row: DueRow, isSent: boolean): void {
    this.unconfirmed.delete(row);
    this.close(row);
    if (row.key !== undefined) this.advance(row.key, isSent);
    this.progress.notify();
  }

  private advance(key: string, isSent: boolean): void {
    const line = this.lines.get(key) as Fifo<DueRow>;
    if (isSent && line.length === 0) return void this.lines.delete(key);
    if (isSent && performance.now() < this.stopAt) return this.start(line.shift() as DueRow);
    for (const row of line.toArray()) this.close(row);
    this.lines.set(key, null);
  }

  private close(row: DueRow): void {
    this.openCount--;
    this.openBytes -= row.body.length;
  }
}
