import type { HandlerSettings } from '../options/handler-options.js';
import type { Job } from './job.js';
import type { Reply } from './reply.js';

export type { Answer } from './reply.js';

/** A controller method, as the consuming code sees it. */
export interface Handler {
  readonly settings: HandlerSettings;
  /** Resolves only on evidence of success, and otherwise rejects with the error as it was thrown. */
  invoke(payload: unknown, run: Attempt): Promise<unknown>;
  /** Validates one member of a batch. Returns the instance, or a promise of it. */
  checkMember(payload: unknown): unknown;
}

/** Boxed, since anything can be thrown, `undefined` too. */
export interface Failure {
  readonly error: unknown;
  readonly timedOut?: boolean;
}

/** One execution of a handler, for one message or for a batch. */
export class Attempt {
  readonly attempt: number;
  startedAt = 0;
  /** Its place among the scheduler's unfinished runs, or -1. */
  slot = -1;
  /** It uses up one unit of the queue's concurrency. */
  isCounted = false;
  /** Starts although the gate is shut: a request, or a suspect that the gate is shut for. */
  passesGate: boolean;
  /** The first error that the handler or its enhancers raised, whatever a filter made of it. */
  failure: Failure | undefined = undefined;
  /** Set where dedupe kept the handler from running. */
  skipped: 'done' | 'busy' | undefined = undefined;
  transaction: unknown = undefined;
  reply: Reply | undefined = undefined;
  /** Called when its outcome is known. */
  onEnd: (() => void) | undefined = undefined;
  onAbort: ((reason: Error) => void) | undefined = undefined;
  abortReason: Error | undefined = undefined;

  private controller: AbortController | undefined = undefined;

  /** `batch` starts with `job`. */
  constructor(
    readonly job: Job,
    readonly handler: Handler,
    readonly batch?: readonly Job[],
  ) {
    this.attempt = job.attempt;
    this.passesGate = job.request !== undefined;
  }

  /** The pattern of a stock Nest envelope, or else the routing key. */
  get pattern(): string {
    return this.job.pattern;
  }

  get jobs(): readonly Job[] {
    return this.batch ?? [this.job];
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
    this.onAbort?.(reason);
  }
}
