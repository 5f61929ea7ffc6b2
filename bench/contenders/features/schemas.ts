import { defineMessage } from 'nestjs-warren';
import { z } from 'zod';
import { OrderDto } from '../../order.js';
import type { Task } from '../../task.js';
import type { Prepared } from './prepared.js';

/** The rules of `OrderDto`. */
const orderSchema = z.object({
  number: z.int().min(0),
  currency: z.enum(['EUR', 'USD', 'GBP']),
  customer: z.object({
    id: z.string().min(1).max(40),
    name: z.string().min(1).max(100),
    country: z.string().length(2),
  }),
  lines: z.array(z.object({ sku: z.string().min(1).max(40), quantity: z.int().min(1), cents: z.int().min(0) })).min(1),
  note: z.string().optional(),
});

export function withSchema({ feature, queues: [routingKey = ''] }: Task): Prepared {
  if (feature === 'zod-in-handler') {
    return { handler: { validate: false }, handle: (payload, _delivery, work) => work(orderSchema.parse(payload)) };
  }
  const message = defineMessage({ exchange: '', routingKey, schema: feature === 'zod' ? orderSchema : OrderDto });
  return {
    handler: { message },
    handle: feature === 'zod' ? (order, _delivery, work) => work(order) : undefined,
    sendWith: (publisher) => (order) => publisher.publish(message, order as never),
  };
}
