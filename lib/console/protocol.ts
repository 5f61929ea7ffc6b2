// What the console's server and its page say to each other. Times are milliseconds since 1970.

/** Where a call applies. `broker` is the name of an `RmqModule`, and absent for the unnamed one. */
export interface Target {
  readonly broker?: string;
  readonly queue?: string;
}

/** A failure in words for the person at the page. */
export interface Problem {
  readonly title: string;
  readonly detail: string;
}

export interface Session {
  readonly user: string;
  readonly isReadOnly: boolean;
  /** The broker's address, where the console is not part of an app. */
  readonly address?: string;
  readonly brokers: readonly { readonly name?: string; readonly hasOutbox: boolean; readonly hasAsyncApi: boolean }[];
}

export interface Counts {
  readonly ready: number;
  readonly waiting: number;
  readonly suspect: number;
  readonly dead: number;
  readonly hasConsumer: boolean;
}

export interface QueueSummary extends Target {
  readonly queue: string;
  /** Queues that share one also share their count of dead letters. */
  readonly deadQueue: string;
  readonly counts?: Counts;
  readonly problem?: Problem;
}

export interface Overview {
  readonly at: number;
  readonly queues: readonly QueueSummary[];
}

export type Age = 'hour' | 'day' | 'week' | 'older';

/** A dead letter must meet every condition given. */
export interface Filter {
  /** The id of a cause. */
  readonly cause?: string;
  readonly search?: string;
  readonly routingKey?: string;
  /** Counted from the start of the scan, so that a filter selects the same messages for as long as the scan lasts. */
  readonly age?: Age;
}

export interface ScanState {
  readonly id: string;
  readonly state: 'reading' | 'done' | 'failed';
  readonly ageMs: number;
  /** Messages read so far, and in the dead-letter queue at the start. */
  readonly seen: number;
  readonly total: number;
  /** Dead letters that are listed and have not been replayed or purged since. */
  readonly listed: number;
  /** Dead letters past the console's limit. */
  readonly unlisted: number;
  /** How many messages the dead-letter queue holds if nothing but this console has changed it. */
  readonly expected: number;
  /** The console let go of the queue long enough ago for the overview's count to be compared with `expected`. */
  readonly isCountComparable: boolean;
  readonly problem?: Problem;
}

export interface Cause {
  readonly id: string;
  readonly reason: string;
  readonly count: number;
  readonly first?: number;
  readonly last?: number;
  /** Counts for equal parts of the listing's `period`. */
  readonly timeline: readonly number[];
}

export interface LetterRow {
  /** Its place in the scan. */
  readonly row: number;
  readonly fingerprint: string;
  readonly id?: string;
  readonly routingKey: string;
  readonly reason: string;
  readonly attempts: number;
  readonly deadAt?: number;
  readonly preview: string;
}

export interface Listing {
  readonly scan: ScanState;
  readonly job?: JobState;
  readonly period?: readonly [from: number, to: number];
  /** The largest first. */
  readonly causes: readonly Cause[];
  readonly moreCauses: number;
  readonly matched: number;
  /** Payloads that the search has not looked at, because the scan had no room for them. */
  readonly unsearched: number;
  readonly page: number;
  readonly pageSize: number;
  readonly rows: readonly LetterRow[];
}

export interface Payload {
  readonly kind: 'json' | 'text' | 'binary';
  /** A hex dump if it is binary. */
  readonly text: string;
  /** The size of the body as it is stored. */
  readonly bytes: number;
  readonly isCut: boolean;
  /** Why it cannot be read as its properties say. */
  readonly problem?: string;
}

export type Fields = readonly (readonly [name: string, value: string])[];

export interface LetterDetail extends LetterRow {
  readonly scan: string;
  readonly exchange: string;
  readonly handler?: string;
  readonly stack?: string;
  readonly payload: Payload;
  readonly properties: Fields;
  readonly headers: Fields;
}

/** The dead letters that were shown: rows of one scan, or all that meet a filter in it. */
export interface Selection {
  readonly scan: string;
  readonly rows?: readonly number[];
  readonly filter?: Filter;
  /** The number that the user agreed to. The server refuses any other. */
  readonly count: number;
}

export interface JobState {
  readonly id: string;
  readonly kind: 'replay' | 'purge' | 'export' | 'mend';
  readonly user: string;
  readonly state: 'running' | 'cancelling' | 'done' | 'cancelled' | 'failed';
  readonly done: number;
  readonly total: number;
  readonly problem?: Problem;
}

export interface Mend {
  readonly scan: string;
  readonly row: number;
  readonly text: string;
}

export interface PayloadCheck {
  readonly hasSchema: boolean;
  readonly violations: readonly string[];
}

export interface ParkedRow {
  readonly id: number;
  readonly messageId?: string;
  readonly exchange: string;
  readonly routingKey: string;
  readonly key?: string;
  readonly reason: string;
  readonly attempts: number;
  readonly addedAt: number;
  /** Later messages of its key that wait for it. */
  readonly held: number;
  readonly payload: Payload;
}

export interface OutboxBacklog {
  readonly backlog: number;
  readonly delayed: number;
  readonly parked: number;
  readonly oldestAgeMs: number;
}

/** Each call's input and answer. The input is JSON, in the body of a POST or the `input` parameter of a GET. */
export interface Reads {
  session: [object, Session];
  overview: [object, Overview];
  letters: [{ filter?: Filter; page?: number; newestFirst?: boolean }, Listing];
  letter: [{ fingerprint: string }, LetterDetail];
  backlog: [object, OutboxBacklog];
  parked: [{ after?: number }, { rows: readonly ParkedRow[]; hasMore: boolean }];
  asyncapi: [object, object];
}

export interface Commands {
  /** Starts a scan if there is none, or if the latest is the one that it `replaces`. */
  scan: [{ replaces?: string }, void];
  /** Reads the queue to search the payloads that the scan had no room for. */
  search: [{ filter: Filter }, void];
  replay: [{ selection: Selection; rate?: number }, JobState];
  purge: [{ selection: Selection }, JobState];
  /** Answered with JSON Lines. */
  export: [{ selection: Selection }, void];
  check: [Mend, PayloadCheck];
  mend: [Mend, JobState];
  cancel: [{ job: string }, void];
  retry: [{ ids: readonly number[] }, { count: number }];
  discard: [{ ids: readonly number[] }, { count: number }];
}
