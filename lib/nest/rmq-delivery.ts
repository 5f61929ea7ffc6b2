import { RmqContext } from '@nestjs/microservices';
import type { Job } from '../consume/job.js';
import type { Attempt } from '../consume/attempt.js';
import { PermanentError, TransientError } from '../common/errors.js';
import type { MessageInfo } from '../options/handler-options.js';
import { deliveryCountOf } from '../wire/history.js';
import type { Headers } from '../wire/message.js';

/** The `@Ctx()` of a handler: one attempt at one message. */
export class RmqDelivery extends RmqContext implements MessageInfo {
  readonly #run: Attempt;
  readonly #job: Job;

  constructor(run: Attempt, job = run.job) {
    super([job.message, undefined, job.pattern]);
    this.#run = run;
    this.#job = job;
  }

  /** From 1. */
  get attempt(): number {
    return this.#run.batch ? this.#job.attempt : this.#run.attempt;
  }

  /** The broker's flag. It is false on a retry's copy and can be true on a message that no handler has seen. */
  get redelivered(): boolean {
    return this.#job.message.fields.redelivered;
  }

  /** Earlier deliveries of this copy of the message, as a quorum queue counts them. */
  get deliveryCount(): number {
    return deliveryCountOf(this.#job.message);
  }

  get messageId(): string | undefined {
    return this.#job.messageId;
  }

  get headers(): Readonly<Headers> {
    return this.#job.headers;
  }

  /** As first published. */
  get exchange(): string {
    return this.#job.exchange;
  }

  /** As first published. */
  get routingKey(): string {
    return this.#job.routingKey;
  }

  /** Aborts when the outcome no longer counts: after a time-out, a lost channel or the shutdown deadline. */
  get signal(): AbortSignal {
    return this.#run.signal;
  }

  /** In a batch, the delivery of each payload, in the same order. Otherwise just this one. */
  get batch(): RmqDelivery[] {
    return this.#run.batch?.map((job) => new RmqDelivery(this.#run, job)) ?? [this];
  }

  /** The transaction that records this message as done. Writes made in it happen exactly once. */
  transaction<Client>(): Client {
    if (this.#run.transaction) return this.#run.transaction as Client;
    throw new PermanentError(
      'there is no transaction: that takes dedupe, a PostgresDedupeStore and a message with a key',
    );
  }

  /**
   * The amqplib channel, for handlers written for Nest's own transport. Its ack settles this message at once, unless
   * a transaction has yet to commit. Its nack and reject count as a transient or a permanent error.
   */
  override getChannelRef(): ReturnType<RmqContext['getChannelRef']> {
    const run = this.#run;
    const jobsOf = (message: unknown): Job[] => run.jobs.filter((job) => !message || job.message === message);
    const ack = (message?: unknown): void => {
      if (!run.failure && !run.transaction && !run.abortReason) for (const job of jobsOf(message)) job.settle('ack');
    };
    const refuse = (message: unknown, requeue = true): void => {
      if (!jobsOf(message).some((job) => job.isHeld)) return;
      const error = requeue
        ? new TransientError('the handler requeued it')
        : new PermanentError('the handler rejected it');
      run.failure ??= { error };
    };
    const settling: Record<string | symbol, unknown> = {
      ack,
      ackAll: () => ack(),
      nack: (message: unknown, _allUpTo?: boolean, requeue?: boolean) => refuse(message, requeue),
      nackAll: (requeue?: boolean) => refuse(undefined, requeue),
      reject: refuse,
    };
    return new Proxy(this.#job.subscription.channel.native, {
      get: (channel, name): unknown => (Object.hasOwn(settling, name) ? settling[name] : Reflect.get(channel, name)),
    });
  }
}
