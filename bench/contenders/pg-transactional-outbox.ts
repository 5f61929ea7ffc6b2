// Logical replication with 32 messages at once, which is far faster than its polling. It keeps no order that way.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { RmqPublisher } from 'nestjs-warren';
import pg from 'pg';
import * as library from 'pg-transactional-outbox';
import { keyOf, PATTERN } from '../order.js';
import { eventually } from '../pacing.js';
import type { Connected, Enqueuer, Task } from '../task.js';
import { onPool } from './orms.js';
import { createContext } from './ours-app.js';

const CONCURRENCY = 32;
const NAME = 'outbox';
const logger = library.getDisabledLogger();
const settings = {
  dbSchema: 'public',
  dbTable: NAME,
  dbPublication: NAME,
  dbReplicationSlot: NAME,
  enableMaxAttemptsProtection: false,
  enablePoisonousMessageProtection: false,
};

export async function enqueue({ databaseUrl }: Task): Promise<Enqueuer> {
  const pool = new pg.Pool({ connectionString: databaseUrl });
  const setup = { database: 'postgres', listenerRole: 'postgres', schema: 'public', table: NAME, publication: NAME };
  const config = { ...setup, outboxOrInbox: 'outbox', replicationSlot: NAME } as const;
  await pool.query(library.DatabaseSetup.dropAndCreateTable(config));
  await pool.query(library.DatabaseSetup.setupReplicationCore(config));
  await pool.query(library.DatabaseSetup.setupReplicationSlot(config));
  const store = library.initializeMessageStorage({ outboxOrInbox: 'outbox', settings }, logger);
  const orm = onPool(pool);
  return {
    add: (orders) =>
      orm.transaction(async (tx) => {
        for (const payload of orders) {
          const message = { id: randomUUID(), aggregateType: 'order', aggregateId: keyOf(payload), payload };
          await store({ ...message, messageType: PATTERN }, tx);
        }
      }),
    close: () => orm.close(),
  };
}

export async function relay({ url, databaseUrl: connectionString, queues: [queue = ''] }: Task): Promise<Connected> {
  const app = await createContext({ url });
  const publisher = app.get(RmqPublisher);
  const pool = new pg.Pool({ connectionString, max: CONCURRENCY });
  for (const client of await Promise.all(Array.from({ length: CONCURRENCY }, () => pool.connect()))) client.release();
  const [shutDown] = library.initializeReplicationMessageListener(
    { outboxOrInbox: 'outbox', dbListenerConfig: { connectionString }, settings },
    { handle: ({ id, payload }) => publisher.publish('', queue, payload, { messageId: id }) },
    logger,
    {
      concurrencyStrategy: library.createReplicationSemaphoreConcurrencyController(CONCURRENCY),
      messageProcessingDbClientStrategy: { getClient: () => pool.connect(), shutdown: () => pool.end() },
    },
  );
  return {
    async close() {
      await eventually(async () => {
        const { rowCount } = await pool.query(`SELECT FROM ${NAME} WHERE processed_at IS NULL LIMIT 1`);
        assert.equal(rowCount, 0, 'rows are left');
      });
      await shutDown();
      await app.close();
    },
  };
}
