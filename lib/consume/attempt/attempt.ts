import type { HandlerSettings } from '../../options/handler-options.js';
import type { Delivery } from '../source/delivery.js';
import type { Reply } from './reply.js';

/** A user's method or function, as the consuming code sees it. */
export interface Handler {
  readonly settings: HandlerSettings;
  /** Resolves only on evidence of success, and otherwise rejects with the error as it was thrown. */
  invoke(payload: unknown, attempt: Attempt): Promise<unknown>;
  /** Validates one member of a batch. Returns the instance, or a promise of it. */
  checkMember(payload: unknown): unknown;
}

/** Boxed, since anything can be thrown, `undefined` too. */
export interface Failure {
  readonly error: unknown;
}

/** A message that is about to run. */
export interface Item {
  readonly delivery: Delivery;
  /** Of the attempt, from 1. */
  readonly number: number;
  /** That of a stock Nest envelope, or else the routing key. */
  readonly pattern: string;
  /** Decoded, and not yet validated. */
  readonly payload: unknown;
  /** The validated payload, where that was done before it joined a batch. */
  readonly checked?: { readonly value: unknown };
}

export type Ending =
  | { readonly kind: 'done' }
  /** The work was done before. */
  | { readonly kind: 'duplicate' }
  /** It runs later and spends no attempt. `error` is the handler's `DeferError`, if that is the cause. */
  | { readonly kind: 'defer'; readonly ms: number; readonly error?: unknown }
  | { readonly kind: 'failed'; readonly error: unknown; readonly timedOut?: boolean };

/** How an attempt ended. `skipped` has the members of a batch that the handler did not get. */
export type Result = Ending & { readonly skipped?: ReadonlyMap<Delivery, Ending> };

export const DONE: Ending = { kind: 'done' };
export const DUPLICATE: Ending = { kind: 'duplicate' };

/** One execution of a handler, for one message or for a batch. */
export class Attempt {
  /** The first error that the handler or its enhancers raised, whatever a filter made of it. */
  failure: Failure | undefined = undefined;
  transaction: unknown = undefined;
  /** Called after guards and interceptors, just before the method. */
  beforeMethod: (() => void) | undefined = undefined;
  /** Set once its outcome no longer counts. */
  abortReason: Error | undefined = undefined;
  /** It has timed out, or the app has closed without waiting for it. The handler may still be running. */
  isGivenUp = false;

  private controller: AbortController | undefined = undefined;
  private giveUpListeners: ((reason: Error) => void)[] | undefined = undefined;

  /** `batch` starts with `item`. */
  constructor(
    readonly handler: Handler,
    public item: Item,
    readonly reply: Reply | undefined,
    public batch: readonly Item[] | undefined,
  ) {}

  get pattern(): string {
    return this.item.pattern;
  }

  get items(): readonly Item[] {
    return this.batch ?? [this.item];
  }

  /** Made on first use: most handlers never ask for it. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.abortReason) this.controller.abort(this.abortReason);
    return this.controller.signal;
  }

  abort(reason: Error): void {
    this.abortReason ??= reason;
    this.controller?.abort(reason);
  }

  giveUp(reason: Error): void {
    this.abort(reason);
    if (this.isGivenUp) return;
    this.isGivenUp = true;
    for (const listener of this.giveUpListeners ?? []) listener(reason);
  }

  onGiveUp(listener: (reason: Error) => void): void {
    (this.giveUpListeners ??= []).push(listener);
  }
}
