import type { Opener } from './transaction.js';

/** The part of the `TransactionHost` of @nestjs-cls/transactional that the library uses. */
export interface TransactionHost {
  readonly tx: unknown;
  isTransactionActive(): boolean;
  withTransaction(...args: never[]): Promise<unknown>;
}

/** The part of the `ClsService` of nestjs-cls that the library uses. */
export interface ClsService {
  get(): unknown;
}

/** Opens a transaction that `@Transactional()` joins. */
export function openerOf(host: TransactionHost, options: unknown): Opener {
  const within = (...args: unknown[]): Promise<unknown> => host.withTransaction(...(args as never[]));
  // The host forgets a transaction that has ended, and gives out the plain client in its place. The inner call makes a
  // context that keeps it, so that a handler which outlives its transaction fails, and does not write without one.
  return (work) => within('REQUIRES_NEW', options, () => within(() => work(host.tx)));
}

/**
 * `ClsGuard` and `ClsInterceptor` start an empty context, in which `@Transactional()` would commit by itself. Called in
 * the transaction's context, this gives a function that puts the transaction into the current one, or throws.
 */
export function rejoinerOf(host: TransactionHost, cls: ClsService | undefined): () => void {
  const own = cls?.get();
  return () => {
    if (host.isTransactionActive()) return;
    Object.assign(cls?.get() ?? {}, own);
    if (host.isTransactionActive()) return;
    throw new Error(
      "A guard or an interceptor has replaced the CLS context that holds the handler's transaction. " +
        'Give PostgresDedupeStore the ClsService too: { transactionHost, cls }.',
    );
  };
}
