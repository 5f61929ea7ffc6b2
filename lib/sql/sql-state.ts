import { causesOf } from '../common/causes.js';
import { reasonOf } from '../common/reason.js';

export const INVALID_TEXT = '22P02';
export const NO_TRANSACTION = '25P01';
export const TRANSACTION_ABORTED = '25P02';
export const UNDEFINED_STATEMENT = '26000';
export const UNDEFINED_TABLE = '42P01';
export const DUPLICATE_STATEMENT = '42P05';

interface DriverError {
  readonly code?: unknown;
  /** Where Prisma keeps it. */
  readonly meta?: { readonly driverAdapterError?: { readonly cause?: { readonly originalCode?: unknown } } };
}

/** Whether PostgreSQL reported that SQLSTATE, however the ORM has wrapped its error. */
export function hasSqlState(error: unknown, state: string): boolean {
  return (causesOf(error) as (DriverError | undefined)[]).some(
    (cause) => cause?.code === state || cause?.meta?.driverAdapterError?.cause?.originalCode === state,
  );
}

/** The innermost error, since an ORM's own may hold little but the statement. */
export function databaseReasonOf(error: unknown): string {
  return reasonOf(causesOf(error).at(-1));
}

/** For the answer to `TRANSACTION_PROBE`. */
export async function isInTransaction(probe: PromiseLike<unknown>): Promise<boolean> {
  try {
    await probe;
    return true;
  } catch (error) {
    if (hasSqlState(error, NO_TRANSACTION)) return false;
    throw error;
  }
}
