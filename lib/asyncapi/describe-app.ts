import { SetupError } from '../common/errors.js';
import { isRecord, problemsIn, required, rule } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import { exchangeOf } from '../common/exchange.js';
import { isContract } from '../contract/define-message.js';
import type { ExchangeOptions, ExchangeType } from '../common/exchange.js';
import type { MessageContract, MessageSchema } from '../contract/define-message.js';
import type { HandlerSettings, QueueSettings } from '../options/handler-options.js';
import { layoutOf } from '../topology/layout.js';
import { PERSISTENT, TRANSIENT } from '../wire/message.js';
import type { AsyncApiDocument, AsyncApiOptions, Channel, MessageDescription, Operation } from './document.js';
import type { Reference } from './document.js';
import { PayloadSchemas } from './payload-schemas.js';
import { Section } from './section.js';

export type { AsyncApiDocument, AsyncApiOptions } from './document.js';

const bindingVersion = '0.3.0';
const string = rule('a string', (value) => typeof value === 'string');
export const asyncApiRules: Schema<AsyncApiOptions> = {
  title: required(string),
  version: required(string),
  description: string,
  sends: rule('a list of results of defineMessage', (value) => Array.isArray(value) && value.every(isContract)),
};

/**
 * The AsyncAPI document of an app. `payloadSchemaOf` gives what a handler's own parameter says of its payload, and
 * `exchanges` are those of the module.
 */
export async function describeApp(
  options: AsyncApiOptions,
  queues: readonly QueueSettings[],
  payloadSchemaOf: (handler: HandlerSettings) => MessageSchema | undefined,
  exchanges: readonly ExchangeOptions[] = [],
): Promise<AsyncApiDocument> {
  const problems = problemsIn(isRecord(options) ? options : {}, asyncApiRules);
  if (problems.length) throw SetupError.listing('asyncApi got wrong options:', problems);
  const { sends = [], ...info } = options;
  const mentioned = [...queues.flatMap(({ handlers }) => handlers), ...sends].flatMap(({ exchange }) => exchange ?? []);
  const builder = new DocumentBuilder([...exchanges, ...mentioned.map(exchangeOf)]);
  for (const queue of queues) {
    for (const handler of queue.handlers) {
      const declared = handler.batch ? handler.batch.type : payloadSchemaOf(handler);
      await builder.receive(queue, handler, handler.message?.schema ?? declared);
    }
  }
  for (const contract of new Set(sends)) await builder.send(contract);
  // Drops the members that are undefined, which a parser would take for values.
  return JSON.parse(JSON.stringify(builder.build(info))) as AsyncApiDocument;
}

class DocumentBuilder {
  private readonly channels = new Section<Channel>('channels');
  private readonly operations = new Section<Operation>('operations');
  private readonly messages = new Section<MessageDescription>('components/messages');
  private readonly payloads = new PayloadSchemas();
  private readonly exchangeTypes: ReadonlyMap<string, ExchangeType>;

  /** One mention of an exchange can state its type for all. */
  constructor(exchanges: readonly ExchangeOptions[]) {
    this.exchangeTypes = new Map(exchanges.flatMap(({ name, type }) => (type ? [[name, type]] : [])));
  }

  /** One operation for each of the handler's bindings, so that its channel is the one in the sender's document. */
  async receive(queue: QueueSettings, handler: HandlerSettings, schema: MessageSchema | undefined): Promise<void> {
    const { name, exchange, message: contract } = handler;
    const message = await this.message(contract ?? handler, contract ? nameOf(contract) : name, schema);
    const answers = handler.rpc || handler.patternKind === 'message';
    const reply = answers ? await this.reply(message, contract?.reply) : undefined;
    const layout = layoutOf({ ...queue, handlers: [handler] });

    const queueChannel = queue.broadcast ? this.broadcastChannel(name) : this.queueChannel(queue.name);
    this.carry(queueChannel, message);
    if (!queue.broadcast) {
      const dead = this.queueChannel(layout.dead.name);
      this.channels.get(dead).description = 'Dead letters: messages that failed for good.';
      this.channels.get(queueChannel)['x-dead-letter-queue'] = layout.dead.name;
      this.carry(dead, message);
    }
    const keys = layout.bindings.filter(({ source }) => source === exchange?.name).map(({ routingKey }) => routingKey);
    for (const key of exchange ? keys : [undefined]) {
      // A fanout or a headers exchange is bound with no key, though its messages have one.
      const channel = exchange ? this.routeChannel(exchange, contract?.routingKey ?? key ?? '') : queueChannel;
      this.operations.add({}, name, () => ({
        action: 'receive',
        channel: this.channels.ref(channel),
        messages: [this.carry(channel, message)],
        reply,
        bindings: { amqp: { ack: true, cc: key ? [key] : undefined, bindingVersion } },
        'x-queue': queue.broadcast ? undefined : queue.name,
        'x-match-headers': handler.matchHeaders,
        'x-nest-patterns': handler.patternKind && handler.routingKeys,
      }));
    }
  }

  async send(contract: MessageContract): Promise<void> {
    const { routingKey } = contract;
    const exchange = exchangeOf(contract.exchange);
    const message = await this.message(contract, nameOf(contract), contract.schema);
    const reply = contract.reply && (await this.reply(message, contract.reply));
    const channel = exchange.name ? this.routeChannel(exchange, routingKey) : this.queueChannel(routingKey);
    this.operations.add(contract, `send.${message}`, () => ({
      action: 'send',
      channel: this.channels.ref(channel),
      messages: [this.carry(channel, message)],
      reply,
      bindings: {
        amqp: { cc: [routingKey], deliveryMode: reply ? TRANSIENT : PERSISTENT, timestamp: true, bindingVersion },
      },
    }));
  }

  build(info: AsyncApiDocument['info']): AsyncApiDocument {
    return {
      asyncapi: '3.0.0',
      info,
      defaultContentType: 'application/json',
      channels: this.channels.toRecord(),
      operations: this.operations.toRecord(),
      components: { messages: this.messages.toRecord(), schemas: this.payloads.section.toRecord() },
    };
  }

  private async message(thing: unknown, name: string, schema: MessageSchema | undefined): Promise<string> {
    const described = await this.payloads.describe(schema, name);
    return this.messages.add(thing, name, () => ({ name, ...described }));
  }

  private async reply(request: string, schema: MessageSchema | undefined): Promise<Operation['reply']> {
    const message = await this.message(`reply to ${request}`, `${request}.reply`, schema);
    const channel = this.channels.add('replies', 'replies', () => ({
      address: null,
      description: "The queue that a request's replyTo property names. A reply has the request's correlationId.",
      messages: {},
    }));
    return {
      address: { location: '$message.header#/replyTo' },
      channel: this.channels.ref(channel),
      messages: [this.carry(channel, message)],
    };
  }

  /** Lists a message in a channel. Operations have to refer to it there. */
  private carry(channel: string, message: string): Reference {
    this.channels.get(channel).messages[message] = this.messages.ref(message);
    return this.channels.ref(channel, 'messages', message);
  }

  private routeChannel({ name }: ExchangeOptions, key: string): string {
    const exchange = { name, type: this.exchangeTypes.get(name) ?? 'topic', durable: true, autoDelete: false };
    return this.channels.add(JSON.stringify([name, key]), key ? `${name}.${key}` : name, () => ({
      address: addressOf(key),
      messages: {},
      bindings: { amqp: { is: 'routingKey', exchange, bindingVersion } },
      'x-routing-key': key,
    }));
  }

  private queueChannel(name: string): string {
    const queue = { name, durable: true, exclusive: false, autoDelete: false };
    return this.channels.add(JSON.stringify([name]), name, () => ({
      address: addressOf(name),
      messages: {},
      bindings: { amqp: { is: 'queue', queue, bindingVersion } },
    }));
  }

  private broadcastChannel(handler: string): string {
    return this.channels.add({}, `broadcast.${handler}`, () => ({
      address: null,
      description: 'Each replica has a queue of its own, which is deleted once the replica is gone.',
      messages: {},
      bindings: {
        amqp: { is: 'queue', queue: { durable: true, exclusive: false, autoDelete: false }, bindingVersion },
      },
    }));
  }
}

function nameOf(contract: MessageContract): string {
  return contract.routingKey || exchangeOf(contract.exchange).name;
}

/** AsyncAPI reads braces in an address as a parameter, and forbids `#` and `?` there. */
function addressOf(name: string): string | null {
  return name === '' || /[{}#?]/.test(name) ? null : name;
}
