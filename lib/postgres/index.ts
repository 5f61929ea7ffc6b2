export { PostgresDedupeStore, type PostgresDedupeStoreOptions } from '../dedupe/postgres-store.js';
export type { IsolationLevel, SqlAdapter } from '../sql/adapter.js';
export { drizzle, kysely, mikroOrm, prisma, typeorm, type PoolSizeOption } from '../sql/orm-adapters.js';
export type { PostgresPool } from '../sql/pg-adapter.js';
export type { PostgresClient } from '../sql/pg-session.js';
export type { ClsService, TransactionHost } from '../sql/transaction-host.js';
export { PostgresOutbox, type PostgresOutboxOptions } from './postgres-outbox.js';
