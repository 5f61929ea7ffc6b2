import { ACCESS_REFUSED, NOT_FOUND, replyCodeOf } from '../broker/driver.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';

export type OperationErrorCode =
  /** Another operation or a consumer is at work on the dead-letter queue. */
  | 'busy'
  | 'unreachable'
  | 'forbidden'
  | 'no-queue'
  /** The dead letter to mend is not there. */
  | 'no-match'
  /** A mended payload or an imported line cannot be used. */
  | 'invalid'
  /** Reading could delete messages; see the option `force`. */
  | 'unsafe'
  | 'interrupted'
  | 'failed';

/** An operation on dead letters did not finish. What it had done stays done, and nothing is lost. */
export class OperationError extends Error {
  override readonly name = 'OperationError';
  /** How many it had replayed, purged or imported. */
  readonly done: number;

  constructor(
    readonly code: OperationErrorCode,
    message: string,
    options?: { cause?: unknown; done?: number },
  ) {
    super(message, options);
    this.done = options?.done ?? 0;
  }
}

export function isForbidden(error: unknown): boolean {
  return replyCodeOf(error) === ACCESS_REFUSED || /ACCESS.REFUSED/.test(String((error as Error | undefined)?.message));
}

/** For `catch`, where a refused permission only means that there is no answer. */
export function unlessForbidden(error: unknown): undefined {
  if (isForbidden(error)) return undefined;
  throw error;
}

export function asOperationError(cause: unknown): OperationError {
  if (cause instanceof OperationError) return cause;
  if (isForbidden(cause)) {
    // The broker's own words name the account and the queue.
    const refusal = /access to .*? refused for user '.*?'/.exec(reasonOf(cause))?.[0] ?? reasonOf(cause);
    return new OperationError('forbidden', `The account lacks a permission: ${refusal}`, { cause });
  }
  const isAway = cause instanceof PublishError && (cause.code === 'timeout' || cause.code === 'disconnected');
  const code = isAway ? 'unreachable' : replyCodeOf(cause) === NOT_FOUND ? 'no-queue' : 'failed';
  return new OperationError(code, (cause as Error | undefined)?.message ?? String(cause), { cause });
}

/** Makes a failure say how far the work had got. */
export async function withDoneCount<T>(work: Promise<T>, verb: string, count: () => number): Promise<T> {
  try {
    return await work;
  } catch (cause) {
    const { code, message } = asOperationError(cause);
    const done = count();
    throw new OperationError(code, `Stopped with ${done} ${verb}. ${message}`, { cause, done });
  }
}
