import type { ExchangeOptions } from '../options/handler-options.js';
import { distinct, queuesOf } from './layout.js';
import type { QueueLayout } from './layout.js';

/** The JSON that `rabbitmqctl import_definitions` and the management UI read. */
export interface RmqDefinitions {
  exchanges: Record<string, unknown>[];
  queues: Record<string, unknown>[];
  bindings: Record<string, unknown>[];
}

export function definitionsOf(
  layouts: readonly QueueLayout[],
  published: readonly ExchangeOptions[],
  vhost: string,
): RmqDefinitions {
  const lasting = { vhost, durable: true, auto_delete: false };
  // Of two mentions of an exchange, the one that states its type comes last and wins.
  const exchanges = [...published, ...layouts.flatMap((layout) => layout.exchanges)]
    .filter(({ name }) => !name.startsWith('amq.'))
    .sort((a, b) => Number(a.type !== undefined) - Number(b.type !== undefined));
  return {
    exchanges: distinct(exchanges, ({ name }) => name).map((exchange) => ({
      name: exchange.name,
      ...lasting,
      type: exchange.type ?? 'topic',
      internal: false,
      arguments: exchange.arguments ?? {},
    })),
    queues: distinct(layouts.flatMap(queuesOf), ({ name }) => name).map((queue) => ({ ...queue, ...lasting })),
    bindings: distinct(layouts.flatMap((layout) => layout.bindings)).map((binding) => ({
      vhost,
      source: binding.source,
      destination: binding.destination,
      destination_type: binding.destinationType,
      routing_key: binding.routingKey,
      arguments: binding.arguments ?? {},
    })),
  };
}
