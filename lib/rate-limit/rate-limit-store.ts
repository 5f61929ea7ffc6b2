export interface Rate {
  readonly max: number;
  readonly perMs: number;
}

/** What is limited. The parts are users' text, of any length and content. */
export interface RateLimitKey {
  readonly queue: string;
  readonly handler: string;
  /** Empty where the limit has no key function. */
  readonly key: string;
}

export interface Reservation {
  /** For each start that was granted, the time from now until it is due, ascending. */
  readonly startsInMs: readonly number[];
  /** Where fewer were granted than asked for: the time from now until the next free start. */
  readonly nextInMs: number;
}

/** Spaces the starts of all replicas evenly, `perMs / max` apart. Rejects when the store cannot be reached. */
export interface RateLimitStore {
  /** Books up to `count` starts, as far as they fall due within `horizonMs`. */
  reserve(key: RateLimitKey, rate: Rate, count: number, horizonMs: number): Promise<Reservation>;
}
