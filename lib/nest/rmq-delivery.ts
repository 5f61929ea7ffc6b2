import { RmqContext } from '@nestjs/microservices';
import { PermanentError, TransientError } from '../common/errors.js';
import type { Attempt, Item } from '../consume/attempt/attempt.js';
import type { Delivery } from '../consume/source/delivery.js';
import type { MessageInfo } from '../options/handler-options.js';
import { hasRetriesLeft } from '../policy/decide.js';
import { deliveryCountOf } from '../wire/history.js';
import type { Headers } from '../wire/message.js';

/** The `@Ctx()` of a handler: one attempt at one message. */
export class RmqDelivery extends RmqContext implements MessageInfo {
  readonly #attempt: Attempt;
  readonly #item: Item;

  constructor(attempt: Attempt, item = attempt.item) {
    super([item.delivery.message, undefined, item.pattern]);
    this.#attempt = attempt;
    this.#item = item;
  }

  /** From 1. */
  get attempt(): number {
    return this.#item.number;
  }

  /** No retries are left, so an error now is final. A brake that is on still puts the message off. */
  get isLastAttempt(): boolean {
    const { handler, reply } = this.#attempt;
    return !hasRetriesLeft({ attempt: this.attempt, isRequest: reply !== undefined }, handler.settings);
  }

  /** The broker's flag. It is false on a retry's copy and can be true on a message that no handler has seen. */
  get redelivered(): boolean {
    return this.#item.delivery.message.fields.redelivered;
  }

  /** Earlier deliveries of this copy of the message, as a quorum queue counts them. */
  get deliveryCount(): number {
    return deliveryCountOf(this.#item.delivery.message);
  }

  get messageId(): string | undefined {
    return this.#item.delivery.messageId;
  }

  get correlationId(): string | undefined {
    return this.#item.delivery.message.properties.correlationId;
  }

  get headers(): Readonly<Headers> {
    return this.#item.delivery.headers;
  }

  /** As first published. */
  get exchange(): string {
    return this.#item.delivery.exchange;
  }

  /** As first published. */
  get routingKey(): string {
    return this.#item.delivery.routingKey;
  }

  /** Aborts when the outcome no longer counts: after a time-out, a lost channel or the shutdown deadline. */
  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  /** In a batch, the delivery of each payload, in the same order. Otherwise just this one. */
  get batch(): RmqDelivery[] {
    return this.#attempt.batch?.map((item) => new RmqDelivery(this.#attempt, item)) ?? [this];
  }

  /** The transaction that records this message as done. Writes made in it happen exactly once. */
  transaction<Client>(): Client {
    if (this.#attempt.transaction) return this.#attempt.transaction as Client;
    throw new PermanentError(
      'there is no transaction: that takes dedupe, a PostgresDedupeStore and a message with a key',
    );
  }

  /**
   * The amqplib channel, for handlers written for Nest's own transport. Its ack settles this message at once, unless
   * a transaction has yet to commit. Its nack and reject count as a transient or a permanent error.
   */
  override getChannelRef(): ReturnType<RmqContext['getChannelRef']> {
    const attempt = this.#attempt;
    const deliveriesOf = (message: unknown): Delivery[] =>
      attempt.items.map(({ delivery }) => delivery).filter((delivery) => !message || delivery.message === message);
    const ack = (message?: unknown): void => {
      if (attempt.failure || attempt.transaction || attempt.abortReason) return;
      for (const delivery of deliveriesOf(message)) delivery.settle('ack');
    };
    const refuse = (message: unknown, requeue = true): void => {
      if (!deliveriesOf(message).some(({ isHeld }) => isHeld)) return;
      const error = requeue
        ? new TransientError('the handler requeued it')
        : new PermanentError('the handler rejected it');
      attempt.failure ??= { error };
    };
    const settling: Record<string | symbol, unknown> = {
      ack,
      ackAll: () => ack(),
      nack: (message: unknown, _allUpTo?: boolean, requeue?: boolean) => refuse(message, requeue),
      nackAll: (requeue?: boolean) => refuse(undefined, requeue),
      reject: refuse,
    };
    return new Proxy(this.#item.delivery.channel.native, {
      get: (channel, name): unknown => (Object.hasOwn(settling, name) ? settling[name] : Reflect.get(channel, name)),
    });
  }
}
