// A process can hold both builds of this package, so these errors are recognised by a registered symbol.
const KIND = Symbol.for('nestjs-warren.error');

abstract class BrandedError extends Error {
  static override [Symbol.hasInstance](value: unknown): boolean {
    const own = Object.getOwnPropertyDescriptor(this.prototype, KIND);
    if (!own) return Function.prototype[Symbol.hasInstance].call(this, value);
    return (value as Record<symbol, unknown> | null | undefined)?.[KIND] === own.value;
  }
}

function brand(type: { prototype: Error }, name: string): void {
  Object.defineProperties(type.prototype, {
    [KIND]: { value: name },
    name: { value: name, writable: true, configurable: true },
  });
}

export interface TransientErrorOptions {
  cause?: unknown;
  /** Wait at least this long before the next attempt, in place of the handler's `backoffMs` step. */
  retryAfterMs?: number;
}

/** The same message may succeed later: it is retried while it has retries left. */
export class TransientError extends BrandedError {
  readonly retryAfterMs: number | undefined;

  constructor(message?: string, options?: TransientErrorOptions) {
    super(message, options);
    this.retryAfterMs = options?.retryAfterMs;
  }
}
brand(TransientError, 'TransientError');

export interface DeferErrorOptions {
  cause?: unknown;
  /** When the message comes back. Default 10 seconds. */
  retryAfterMs?: number;
}

/** It is too early for this message. It comes back later, and that is neither an attempt nor a failure. */
export class DeferError extends BrandedError {
  readonly retryAfterMs: number | undefined;

  constructor(message?: string, options?: DeferErrorOptions) {
    super(message, options);
    this.retryAfterMs = options?.retryAfterMs;
  }
}
brand(DeferError, 'DeferError');

/** No retry can help: the message is dead-lettered at once. */
export class PermanentError extends BrandedError {
  constructor(message?: string, options?: { cause?: unknown }) {
    super(message, options);
  }
}
brand(PermanentError, 'PermanentError');

export type PublishErrorCode =
  | 'invalid'
  | 'unroutable'
  | 'no-exchange'
  | 'refused'
  | 'too-large'
  | 'timeout'
  | 'overloaded'
  | 'disconnected'
  | 'closed';

/** A publish or a call did not succeed. */
export class PublishError extends BrandedError {
  constructor(
    readonly code: PublishErrorCode,
    message: string,
    /** False means that no queue has the message, and none ever will. */
    readonly mayHaveArrived = false,
    options?: { cause?: unknown },
  ) {
    super(`${message} (${mayHaveArrived ? 'it may have arrived' : 'it was not delivered'})`, options);
  }
}
brand(PublishError, 'PublishError');

/** Something that trying again cannot mend: wrong options, wrong credentials, a topology that does not fit. */
export class SetupError extends Error {
  override readonly name = 'SetupError';

  static listing(heading: string, problems: readonly string[]): SetupError {
    return new SetupError([heading, ...problems].join('\n  - '));
  }
}
