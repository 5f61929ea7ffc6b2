import { PostgresDedupeStore } from 'nestjs-warren/postgres';
import type { OrderDto } from '../../order.js';
import type { Task } from '../../task.js';
import { openOrm } from '../orms.js';
import { BATCH } from './prepared.js';
import type { Prepared } from './prepared.js';
import { dedupeWith } from './stores.js';

/** A handler that inserts one row for each order, in the inbox's transaction or in one of its own. */
export async function withDatabase(task: Task): Promise<Prepared> {
  const orm = await openOrm(task);
  if (task.feature === 'own-transaction') {
    return {
      async handle(order: OrderDto, _delivery, work) {
        await orm.transaction(async (tx) => {
          await orm.insert(tx, [order]);
          await work(order);
        });
      },
      verifyAndClose: () => orm.close(),
    };
  }
  const isBatch = task.feature === 'inbox-batch';
  return {
    ...dedupeWith(new PostgresDedupeStore(orm.adapter), task, () => orm.close()),
    handler: isBatch ? { batch: BATCH } : {},
    async handle(payload: OrderDto | OrderDto[], delivery, work) {
      const orders = Array.isArray(payload) ? payload : [payload];
      await orm.insert(delivery.transaction(), orders);
      for (const order of orders) await work(order);
    },
  };
}
