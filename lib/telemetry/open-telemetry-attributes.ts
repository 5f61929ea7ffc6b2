// Names and values by OpenTelemetry's semantic conventions for messaging and for RabbitMQ.
import type { Attributes } from '@opentelemetry/api';
import { PublishError } from '../common/errors.js';
import { sharedNameOf } from '../wire/format.js';
import type { Origin } from '../wire/history.js';
import type { Properties } from '../wire/message.js';
import type { MessageEvent } from './events.js';
import type { Processed } from './instrumentation.js';

export const DEFAULT_EXCHANGE = 'amq.default';
const OTHER = '_OTHER';
const MAX_LABEL_VALUES = 100;

/** Lets through the first so many different values, for a label whose values the app could make up without end. */
export function boundedLabel(): (value: string) => string {
  const known = new Set<string>();
  return (value) => {
    if (known.size < MAX_LABEL_VALUES) known.add(value);
    return known.has(value) ? value : OTHER;
  };
}

/** Fit for metrics. A RabbitMQ destination's name includes the routing key, so they get its template. */
export function operationLabels(operation: 'send' | 'process', destination: string, address: URL): Attributes {
  return {
    'messaging.system': 'rabbitmq',
    'messaging.operation.name': operation,
    'messaging.operation.type': operation,
    'messaging.destination.template': destination,
    'server.address': address.hostname.replace(/^\[|\]$/g, ''),
    'server.port': Number(address.port) || (address.protocol === 'amqps:' ? 5671 : 5672),
  };
}

export function outcomeLabels({ queue, handler }: Pick<MessageEvent, 'queue' | 'handler'>): Attributes {
  const labels = { 'messaging.system': 'rabbitmq', 'messaging.destination.template': sharedNameOf(queue) };
  return handler === undefined ? labels : { ...labels, 'warren.handler': handler };
}

/** What a sampler may decide by. Written out, as adding to a spread object is several times slower. */
export function startAttributes(labels: Attributes, destination: string): Attributes {
  return {
    'messaging.system': labels['messaging.system'],
    'messaging.operation.name': labels['messaging.operation.name'],
    'messaging.operation.type': labels['messaging.operation.type'],
    'messaging.destination.template': labels['messaging.destination.template'],
    'messaging.destination.name': destination,
    'server.address': labels['server.address'],
    'server.port': labels['server.port'],
  };
}

/** Such as `orders:order.created:billing`. */
export function destinationOf({ exchange, routingKey }: Origin, queue = routingKey): string {
  const route = exchange && routingKey ? `${exchange}:${routingKey}` : exchange || routingKey;
  if (queue === routingKey) return route || DEFAULT_EXCHANGE;
  return route ? `${route}:${queue}` : queue;
}

/** A span, or what gathers the attributes of a link. */
interface Described {
  setAttribute(name: string, value: string | number): unknown;
}

export function describeMessage(span: Described, routingKey: string, { messageId, correlationId }: Properties): void {
  if (routingKey) span.setAttribute('messaging.rabbitmq.destination.routing_key', routingKey);
  if (messageId) span.setAttribute('messaging.message.id', messageId);
  if (correlationId) span.setAttribute('messaging.message.conversation_id', correlationId);
}

export function describeDelivery(span: Described, { routingKey, message, attempt }: Processed): void {
  describeMessage(span, routingKey, message.properties);
  span.setAttribute('messaging.rabbitmq.message.delivery_tag', message.fields.deliveryTag);
  span.setAttribute('warren.attempt', attempt);
}

/** For one member of a batch. */
export function linkAttributes(member: Processed): Attributes {
  const attributes: Attributes = { 'messaging.destination.name': destinationOf(member, member.queue) };
  describeDelivery({ setAttribute: (name, value) => (attributes[name] = value) }, member);
  return attributes;
}

/** A failed publish's code, or else the error's class. */
export function errorTypeOf(error: unknown): string {
  if (error instanceof PublishError) return error.code;
  const type = typeof error === 'object' ? error?.constructor?.name : undefined;
  return typeof type === 'string' && type !== '' && type !== 'Object' ? type : OTHER;
}
