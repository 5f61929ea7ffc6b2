/** Identifies one piece of work. The parts are users' text, of any length and content. */
export interface DedupeKey {
  readonly queue: string;
  readonly handler: string;
  readonly id: string;
}

export interface ClaimTerms {
  /** A claim that is not renewed within this time lapses, and the key can be claimed again. */
  readonly leaseMs: number;
  /** How long a completed key is remembered. */
  readonly ttlMs: number;
}

/** The right to run the work for one key. Exactly one of `complete` and `release` is called, once. */
export interface Claim {
  readonly state: 'claimed';
  /** The open transaction that writes the key, from stores that have one. */
  readonly transaction?: unknown;
  /** The handler is called inside this, so that a store can make its transaction the ambient one. */
  run?<T>(work: () => Promise<T>): Promise<T>;
  /** Called inside `run` after guards and interceptors, which may have replaced the ambient context. May throw. */
  readonly rejoin?: () => void;
  /** Starts the lease again. It never takes a key back from another claimant. */
  renew(): Promise<void>;
  /**
   * Marks the key as done and keeps `reply` for duplicates of a request. A store without transactions does so
   * even after the lease has lapsed. A store with them rejects whenever the transaction did not commit.
   */
  complete(reply?: string): Promise<void>;
  /** Frees the key, unless another claimant holds it or it is done. */
  release(): Promise<void>;
}

export type ClaimResult = Claim | { readonly state: 'busy' } | { readonly state: 'done'; readonly reply?: string };

export type KeyState = ClaimResult['state'];

/** One claim on those keys of a batch that were free. With none free it holds nothing, and need not be ended. */
export interface BatchClaim extends Claim {
  /** In the order of the keys. */
  readonly states: readonly KeyState[];
}

/** Remembers finished work. Every method rejects when the store cannot be reached. */
export interface DedupeStore {
  /** Of any number of concurrent calls for one key, in any process, at most one gets the claim. */
  claim(key: DedupeKey, terms: ClaimTerms): Promise<ClaimResult>;
  /** Claims distinct keys in one transaction. A store without this method gets one `claim` for each. */
  claimBatch?(keys: readonly DedupeKey[], terms: ClaimTerms): Promise<BatchClaim>;
}
