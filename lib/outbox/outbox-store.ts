import type { Properties } from '../wire/message.js';

// Times are milliseconds since 1970 on the app's clock, as for every other delay.

/** A message as it is stored. */
export interface StoredMessage {
  /** JSON: all of the message but its body. */
  readonly envelope: string;
  readonly body: Buffer;
}

export interface NewRow extends StoredMessage {
  readonly messageId: string;
  readonly key: string | undefined;
  /** Only for a delayed message. */
  readonly dueAt: number | undefined;
}

export interface DueRow {
  readonly id: number;
  readonly key: string | undefined;
  /** Sends that have failed. */
  readonly attempts: number;
  /** Those of them that waiting is unlikely to mend. */
  readonly refusals: number;
  /** Parsed. */
  readonly envelope: unknown;
  readonly body: Buffer;
}

export interface ParkedRow extends Omit<DueRow, 'refusals'> {
  readonly reason: string;
  readonly addedAt: Date;
  readonly held: number;
}

export interface Failure {
  readonly row: DueRow;
  readonly reason: string;
  readonly refusals: number;
  /** Undefined parks the row. */
  readonly retryAt: number | undefined;
}

export interface OutboxCounts {
  /** Messages that are due and not yet sent, other than parked ones. */
  readonly backlog: number;
  /** How long the oldest of those has been due; 0 when there is none. */
  readonly oldestAgeMs: number;
  readonly parked: number;
}

export interface OutboxStats extends OutboxCounts {
  /** Messages that are not due yet. */
  readonly delayed: number;
}

export interface ParkedMessage {
  /** The row's id, for `retry` and `discard`. */
  readonly id: number;
  readonly messageId: string | undefined;
  readonly key: string | undefined;
  readonly exchange: string;
  readonly routingKey: string;
  readonly reason: string;
  readonly attempts: number;
  readonly addedAt: Date;
  /** Later messages of its key that wait for it. */
  readonly held: number;
  readonly body: Buffer;
  readonly properties: Properties;
}

export interface Poll {
  /** A turn would find something to do. */
  readonly hasWork: boolean;
  /** When the next delayed or refused row is due. */
  readonly nextDueAt: number | undefined;
  /** Those of the given transactions that have ended. `hasWork` covers their rows. */
  readonly ended: readonly string[];
  readonly counts: OutboxCounts | undefined;
}

/** One relay's sole right to send, which is one transaction. Nothing that it does holds until `commit`. */
export interface Turn {
  /** False once `read` has given all that was due when the turn began. */
  readonly hasMore: boolean;
  /** How many rows it has put behind a refused or parked row of their key. */
  readonly heldCount: number;
  /** The next rows in order, bounded in number and size, but none behind an uncommitted or refused row of its key. */
  read(): Promise<DueRow[]>;
  remove(sent: readonly DueRow[]): Promise<void>;
  commit(failures: readonly Failure[]): Promise<void>;
  abandon(reason: Error): void;
}

/** The table behind `RmqOutbox`. `PostgresOutbox` is the one implementation, and this interface may still change. */
export interface OutboxStore {
  /** Whether this process sends the rows. */
  readonly isRelayed: boolean;
  /** Something that is the same for the handles of one transaction and for no others, where that can be told. */
  identify(transaction: object): unknown;
  /** Writes through the caller's transaction, in the given order. Gives that transaction's id, for `poll`. */
  add(transaction: unknown, rows: readonly NewRow[], now: number): Promise<string>;
  /** Deletes the delayed rows with that message id, and says whether there was one. */
  cancel(transaction: unknown, messageId: string): Promise<boolean>;
  /** One query. */
  poll(now: number, transactions: readonly string[], withCounts: boolean): Promise<Poll>;
  /** Undefined while another relay has its turn. */
  takeTurn(now: number): Promise<Turn | undefined>;
  stats(now: number): Promise<OutboxStats>;
  parked(after: number, limit: number): Promise<ParkedRow[]>;
  /** With no ids, all parked rows. Both give the number of rows. */
  retry(ids: readonly number[] | undefined, now: number): Promise<number>;
  discard(ids: readonly number[]): Promise<number>;
}
