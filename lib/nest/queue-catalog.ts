import { BodyReader } from '../consume/read/body-reader.js';
import type { ReadingRules } from '../consume/read/body-reader.js';
import type { Registry } from '../consume/registry.js';
import { reasonOf } from '../common/reason.js';
import type { MessageSchema } from '../contract/define-message.js';
import type { HandlerSettings, QueueSettings } from '../options/handler-options.js';
import { layoutOf } from '../topology/layout.js';
import type { Message, Properties } from '../wire/message.js';
import type { HandlerSet } from './handler-set.js';

export interface QueueDescription {
  readonly name: string;
  readonly deadQueue: string;
  readonly waitsMs: readonly number[];
}

/** A message, with the exchange and the routing key with which it was first published. */
export interface MessageToCheck {
  readonly body: Buffer;
  readonly properties: Properties;
  readonly exchange: string;
  readonly routingKey: string;
}

/** What tools can learn of a server's queues as they are now, subscriptions included. None of it needs a broker. */
export class QueueCatalog {
  constructor(
    private readonly registry: Registry,
    private readonly handlers: HandlerSet,
    private readonly rules: ReadingRules,
  ) {}

  /** Broadcast queues are left out, since each process makes its own. */
  get sharedQueues(): QueueSettings[] {
    return this.registry.queues.filter(({ broadcast }) => !broadcast);
  }

  describeQueues(): QueueDescription[] {
    const layouts = this.sharedQueues.map(layoutOf);
    return layouts.map(({ main, dead, waitsMs }) => ({ name: main.name, deadQueue: dead.name, waitsMs }));
  }

  payloadSchemaOf(handler: HandlerSettings): MessageSchema | undefined {
    return this.handlers.get(handler)?.schema;
  }

  /**
   * Decodes and validates a message as a delivery would be, without running its handler. Resolves to what is wrong
   * with it, or to undefined where nothing would check it.
   */
  async checkMessage(queue: string, { body, properties, ...origin }: MessageToCheck): Promise<string[] | undefined> {
    const settings = this.registry.queues.find(({ name }) => name === queue)?.handlers ?? [];
    const handlers = settings.flatMap((one) => this.handlers.get(one) ?? []);
    if (!handlers.length) return undefined;
    const message = { content: body, properties, fields: origin } as Message;
    const { handler, payload, failure } = new BodyReader(queue, handlers, this.rules).read(message, origin);
    if (failure) return [reasonOf(failure.error)];
    if (!handler?.schema || !handler.settings.validate) return undefined;
    try {
      await handler.check(payload);
      return [];
    } catch (error) {
      return [reasonOf(error)];
    }
  }
}
