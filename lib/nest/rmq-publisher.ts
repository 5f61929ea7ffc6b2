import type { InputOf, MessageContract, MessageSchema } from '../contract/define-message.js';
import type { PublishOptions } from '../publish/compose.js';
import type { PublishArguments } from '../publish/composer.js';
import type { Runtime } from './runtime.js';
import { Role } from './tokens.js';

/** Sends messages. It works without a server, and until `onApplicationShutdown`. */
@Role('publisher')
export class RmqPublisher {
  constructor(private readonly runtime: Runtime) {}

  /**
   * Checks the payload against the contract, and publishes it to the contract's exchange, which it declares first.
   * Resolves once the broker has the message; otherwise rejects with a `PublishError`.
   */
  publish<Schema extends MessageSchema>(
    contract: MessageContract<Schema>,
    payload: InputOf<Schema>,
    options?: PublishOptions,
  ): Promise<void>;
  /**
   * Resolves once the broker has the message; otherwise rejects with a `PublishError`. Bytes and strings are sent as
   * they are, and anything else as JSON. The exchange `''` sends to the queue that `routingKey` names.
   */
  publish(exchange: string, routingKey: string, payload: unknown, options?: PublishOptions): Promise<void>;
  publish(...args: PublishArguments): Promise<void> {
    return this.runtime.producer.publish(args);
  }
}
