// A feature that needs a package, or a name that the first release lacks, is loaded only in the process that times it.
import assert from 'node:assert/strict';
import { keyOf, PATTERN } from '../../order.js';
import type { OrderDto } from '../../order.js';
import type { Task } from '../../task.js';
import { BATCH } from './prepared.js';
import type { Prepared } from './prepared.js';

/** The features that need queues or exchanges of their own. For any other it is empty. */
export function prepareTopology(task: Pick<Task, 'feature' | 'queues' | 'delayMs'>): Prepared {
  const { feature, queues, delayMs } = task;
  const [queue = ''] = queues;
  if (feature === 'order-by') return { handler: { orderBy: keyOf } };
  if (feature === 'delayed') {
    return {
      module: { delayQueue: `${queue}.delayed` },
      sendWith: (publisher) => (order) => publisher.publish('', queue, order, { delayMs }),
    };
  }
  return {};
}

function broadcast({ queues: [queue = ''] }: Task): Prepared {
  // Every broker has this exchange.
  const [exchange, routingKey] = ['amq.topic', `${queue}.${PATTERN}`];
  return {
    handler: { broadcast: true, exchange, routingKey },
    sendWith: (publisher) => (order) => publisher.publish(exchange, routingKey, order),
  };
}

function headers({ count }: Task): Prepared {
  let calls = 0;
  return {
    module: { headers: () => ({ 'x-request-id': `request-${calls++}` }) },
    verifyAndClose: async () => assert.equal(calls, count, 'the hook was not asked once for each message'),
  };
}

async function defer(): Promise<Prepared> {
  const { DeferError } = await import('nestjs-warren');
  const deferred = new Set<number>();
  return {
    handle(order: OrderDto, _delivery, work) {
      if (deferred.delete(order.number)) return work(order);
      deferred.add(order.number);
      throw new DeferError('not yet', { retryAfterMs: 100 });
    },
  };
}

const batch: Prepared = {
  handler: { batch: BATCH },
  async handle(orders: OrderDto[], _delivery, work) {
    for (const order of orders) await work(order);
  },
};

export async function prepare(task: Task): Promise<Prepared> {
  switch (task.feature) {
    case 'batch':
      return batch;
    case 'broadcast':
      return broadcast(task);
    case 'defer':
      return defer();
    case 'headers':
      return headers(task);
    case 'contract':
    case 'zod':
    case 'zod-in-handler':
      return (await import('./schemas.js')).withSchema(task);
    case 'dedupe-memory':
      return (await import('./stores.js')).dedupeInMemory(task);
    case 'dedupe-redis':
      return (await import('./stores.js')).dedupeInRedis(task);
    case 'rate-limit':
    case 'rate-limit-by-key':
      return (await import('./stores.js')).limitRate(task);
    case 'inbox':
    case 'inbox-batch':
    case 'own-transaction':
      return (await import('./inbox.js')).withDatabase(task);
    default:
      return prepareTopology(task);
  }
}
