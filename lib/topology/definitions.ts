import type { ExchangeOptions } from '../common/exchange.js';
import { distinct } from './layout.js';
import type { Binding, QueueDeclaration } from './layout.js';

/** The JSON that `rabbitmqctl import_definitions` and the management UI read. */
export interface RmqDefinitions {
  exchanges: Record<string, unknown>[];
  queues: Record<string, unknown>[];
  bindings: Record<string, unknown>[];
}

export interface Topology {
  readonly exchanges: readonly ExchangeOptions[];
  readonly queues: readonly QueueDeclaration[];
  readonly bindings: readonly Binding[];
}

export function definitionsOf(parts: readonly Topology[], vhost: string): RmqDefinitions {
  const lasting = { vhost, durable: true, auto_delete: false };
  // Of two mentions of an exchange, the one that states its type comes last and wins.
  const exchanges = parts
    .flatMap((part) => part.exchanges)
    .filter(({ name }) => !name.startsWith('amq.'))
    .sort((a, b) => Number(a.type !== undefined) - Number(b.type !== undefined));
  const queues = parts.flatMap((part) => part.queues);
  return {
    exchanges: distinct(exchanges, ({ name }) => name).map((exchange) => ({
      name: exchange.name,
      ...lasting,
      type: exchange.type ?? 'topic',
      internal: false,
      arguments: exchange.arguments ?? {},
    })),
    queues: distinct(queues, ({ name }) => name).map((queue) => ({ ...queue, ...lasting })),
    bindings: distinct(parts.flatMap((part) => part.bindings)).map((binding) => ({
      vhost,
      source: binding.source,
      destination: binding.destination,
      destination_type: binding.destinationType,
      routing_key: binding.routingKey,
      arguments: binding.arguments ?? {},
    })),
  };
}
