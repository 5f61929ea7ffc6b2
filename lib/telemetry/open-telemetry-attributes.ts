// Names and values by OpenTelemetry's semantic conventions for messaging and for RabbitMQ.
import type { Attributes } from '@opentelemetry/api';
import { PublishError } from '../common/errors.js';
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
  const labels = { 'messaging.system': 'rabbitmq', 'messaging.destination.template': queue };
  return handler === undefined ? labels : { ...labels, 'warren.handler': handler };
}

/** Adds what only spans and links may have to `attributes`, and returns them. */
export function withMessage(
  attributes: Attributes,
  { exchange, routingKey }: Origin,
  properties: Properties,
  queue = routingKey,
): Attributes {
  const route = exchange && routingKey ? `${exchange}:${routingKey}` : exchange || routingKey;
  const destination = queue === routingKey ? route : route ? `${route}:${queue}` : queue;
  attributes['messaging.destination.name'] = destination || DEFAULT_EXCHANGE;
  if (routingKey) attributes['messaging.rabbitmq.destination.routing_key'] = routingKey;
  if (properties.messageId) attributes['messaging.message.id'] = properties.messageId;
  if (properties.correlationId) attributes['messaging.message.conversation_id'] = properties.correlationId;
  return attributes;
}

export function withDelivery(attributes: Attributes, processed: Processed): Attributes {
  const { message, queue, attempt } = processed;
  withMessage(attributes, processed, message.properties, queue);
  attributes['messaging.rabbitmq.message.delivery_tag'] = message.fields.deliveryTag;
  attributes['warren.attempt'] = attempt;
  return attributes;
}

/** A failed publish's code, or else the error's class. */
export function errorTypeOf(error: unknown): string {
  if (error instanceof PublishError) return error.code;
  const type = typeof error === 'object' ? error?.constructor?.name : undefined;
  return typeof type === 'string' && type !== '' && type !== 'Object' ? type : OTHER;
}
