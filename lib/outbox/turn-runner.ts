import { PublishError } from '../common/errors.js';
import { show } from '../common/schema.js';
import type { Producer } from '../publish/producer.js';
import type { Reporter } from '../telemetry/reporter.js';
import { fromStored } from './envelope.js';
import { KeyedSender } from './keyed-sender.js';
import type { DueRow, Failure, Turn } from './outbox-store.js';
import { failureOf } from './refusal.js';

export type RelayProducer = Pick<Producer, 'send' | 'state' | 'now'>;

/** The most that a kill makes the next relay send again. */
const MAX_ROWS_PER_TURN = 10_000;
/** A turn starts no send after this, so that a key with a long line holds up no later row for long. */
const SENDING_MS = 400;
/** Nor does it wait longer than this for confirms, which a queue that is down never gives. */
export const TURN_MS = 2_500;
/** The next rows are read while this many are still on their way. */
const READ_AHEAD_ROWS = 1_000;
const READ_AHEAD_BYTES = 4 * 1024 * 1024;
const LATE_CONFIRM_KEPT_MS = 60_000;

/** Sends the rows of one turn after another, and records what became of them. */
export class TurnRunner {
  /** Sends that outlasted their turn, by row, and whether they have been confirmed since. They are not repeated. */
  private readonly late = new Map<string, boolean>();

  constructor(
    private readonly producer: RelayProducer,
    private readonly reporter: Reporter,
  ) {}

  /** Gives the number of rows that were sent or set aside. */
  async run(turn: Turn, isClosing: () => boolean): Promise<number> {
    const start = performance.now();
    const [stopAt, deadline] = [start + SENDING_MS, start + TURN_MS];
    let isOver = false;
    // Another relay may have the next turn, and what is still unsent here would arrive after its messages.
    const options = { exempt: true, isWithdrawn: () => isOver };
    const sender = new KeyedSender((row) => this.send(row, options), stopAt);
    const hasRoom = (): boolean => sender.openCount <= READ_AHEAD_ROWS && sender.openBytes <= READ_AHEAD_BYTES;
    let [readCount, sentCount] = [0, 0];
    const removeSent = (): Promise<void> => {
      const sent = sender.takeSent();
      sentCount += sent.length;
      return turn.remove(sent);
    };
    const goesOn = (): boolean =>
      turn.hasMore && readCount < MAX_ROWS_PER_TURN && performance.now() < stopAt && !isClosing();

    try {
      do {
        const rows = await turn.read();
        readCount += rows.length;
        for (const row of rows) sender.add(row);
        await removeSent();
        await sender.until(hasRoom, stopAt);
      } while (goesOn() && hasRoom());
      await sender.until(() => sender.openCount === 0, deadline);
    } finally {
      isOver = true;
    }
    const failures = this.failuresOf(sender);
    await removeSent();
    await turn.commit(failures);
    for (const failure of failures) this.report(failure);
    return sentCount + failures.length + turn.heldCount;
  }

  private send(row: DueRow, options: Parameters<Producer['send']>[1]): Promise<void> {
    try {
      const isConfirmed = this.late.size > 0 ? this.late.get(nameOf(row)) : undefined;
      if (isConfirmed === undefined) return this.producer.send(fromStored(row), options);
      return isConfirmed ? Promise.resolve() : Promise.reject(unconfirmed());
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private failuresOf(sender: KeyedSender): Failure[] {
    const errors = [...sender.errors];
    for (const [row, sending] of sender.unconfirmed) {
      this.follow(nameOf(row), sending);
      errors.push([row, unconfirmed()]);
    }
    // An outage says nothing about a row.
    if (this.producer.state !== 'ready') return [];
    const now = this.producer.now();
    return errors.map(([row, error]) => failureOf(row, error, now));
  }

  private follow(name: string, sending: Promise<void>): void {
    const forget = (): void => void this.late.delete(name);
    this.late.set(name, false);
    sending.then(() => {
      this.late.set(name, true);
      setTimeout(forget, LATE_CONFIRM_KEPT_MS).unref();
    }, forget);
  }

  private report({ row, reason, retryAt }: Failure): void {
    if (retryAt !== undefined) return this.reporter.say('warn', `The outbox will try a message again: ${reason}`);
    const key = row.key === undefined ? '' : `, and later ones with the key ${show(row.key)} wait for it`;
    this.reporter.say('error', `The outbox has parked the message in row ${row.id}${key}: ${reason}`);
  }
}

/** An id alone could come again, in a new table or after a failover of the database. */
function nameOf({ id, envelope }: DueRow): string {
  return `${id} ${JSON.stringify(envelope)}`;
}

function unconfirmed(): PublishError {
  return new PublishError('timeout', 'The broker has not confirmed the message yet', true);
}
