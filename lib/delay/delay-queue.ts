import { Declarer } from '../broker/declarer.js';
import { PermanentError, PublishError, SetupError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { nextWaitMs, WAIT_LADDER_MS } from '../policy/waits.js';
import { unsent } from '../publish/failures.js';
import type { Topology } from '../topology/definitions.js';
import type { Delays, Producer } from '../publish/producer.js';
import { sizeOf } from '../publish/sender.js';
import type { SendOptions } from '../publish/pending-publish.js';
import type { FailureEvent } from '../telemetry/events.js';
import { waitQueue } from '../topology/layout.js';
import { copyOf } from '../wire/copy.js';
import { DEAD_ARGUMENTS, deadName, waitName, workArguments } from '../wire/format.js';
import type { Message, Outgoing } from '../wire/message.js';
import { MAX_HEADER_BYTES } from '../wire/sendable.js';
import { DelayConsumer } from './delay-consumer.js';
import { unwrap, wrap } from './delayed-message.js';
import type { DelayedMessage } from './delayed-message.js';

/** A step may end this long after the due time. Without it, 4,999 ms would take ten steps where one will do. */
const OVERSHOOT_MS = 100;
/** For a due message that a queue refuses or does not confirm. After the last it is dead-lettered. */
const RETRY_WAITS_MS = [1_000, 10_000, 60_000, 300_000, 900_000];
/** Room for the headers that a message gains while it waits, and for a reason if it fails. */
const BOOKKEEPING_BYTES = 4_096;

/**
 * Delayed publishing. A message waits in the longest wait queue that fits, and expires into the delay queue. From there
 * any instance sends it on: to the next wait, to its exchange, or to the dead letters.
 */
export class DelayQueue implements Delays {
  readonly topology: Topology;

  private readonly declarer: Declarer;
  private readonly consumer: DelayConsumer;
  private declaring: Promise<void> | undefined;

  constructor(
    private readonly queue: string,
    private readonly producer: Producer,
  ) {
    this.topology = topologyOf(queue);
    this.declarer = new Declarer(producer.link);
    this.consumer = new DelayConsumer(queue, producer.link, {
      declare: () => this.declare(),
      forward: (message, isWithdrawn) => this.forward(message, { exempt: true, isWithdrawn }),
      warn: (line) => producer.reporter.say('warn', line),
    });
  }

  /** With `declare: false` it only checks. Calls that overlap share one pass. */
  declare(): Promise<void> {
    return (this.declaring ??= this.declareOrCheck().finally(() => (this.declaring = undefined)));
  }

  start(): void {
    this.consumer.start();
  }

  stop(): Promise<void> {
    return this.consumer.stop();
  }

  async hold(original: Outgoing, dueAt: number, options: SendOptions): Promise<void> {
    const { link, settings } = this.producer;
    const limit = (link.connection?.maxHeaderBytes ?? MAX_HEADER_BYTES) - BOOKKEEPING_BYTES;
    if (sizeOf(original, settings.maxBodyBytes) - original.body.length > limit) {
      throw unsent(original, 'invalid', `has over ${limit} bytes of headers, too many for a delay; use the body`);
    }
    // On this first step the broker checks the user id, so that a wrong one is refused now and not when it is due.
    await this.store({ ...this.wrap({ original, dueAt, attempts: 0 }), userId: original.userId }, options);
  }

  /** Resolves once the message is safe in another place. */
  private async forward(message: Message, options: SendOptions): Promise<void> {
    const delayed = unwrap(message);
    if (!delayed) {
      const problem = `it was not published with a delay; use the queue ${show(this.queue)} for nothing else`;
      return this.deadLetter(message, this.failureOf(message, undefined, new PermanentError(problem)), options);
    }
    if (delayed.dueAt > this.producer.now()) return this.store(this.wrap(delayed), options);
    try {
      await this.producer.sender.send(delayed.original, options);
    } catch (error) {
      const { code, mayHaveArrived } = error as PublishError;
      // The broker is away or blocked, which is no fault of this message.
      if (code === 'closed' || (code === 'timeout' && !this.producer.link.isWritable)) throw error;
      const failure = this.failureOf(message, delayed, error);
      const isTransient = code === 'timeout' || (code === 'refused' && mayHaveArrived);
      const delayMs = isTransient ? RETRY_WAITS_MS[delayed.attempts] : undefined;
      if (delayMs === undefined) return this.deadLetter(message, failure, options);
      const dueAt = this.producer.now() + delayMs;
      await this.store(this.wrap({ ...delayed, dueAt, attempts: failure.attempt }), options);
      this.producer.reporter.retry({ ...failure, delayMs });
    }
  }

  private wrap(delayed: DelayedMessage): Outgoing {
    const step = nextWaitMs(delayed.dueAt - this.producer.now() + OVERSHOOT_MS);
    return wrap(delayed, this.queue, waitName(this.queue, step));
  }

  private async deadLetter(message: Message, failure: Failure, options: SendOptions): Promise<void> {
    const { queue, exchange, routingKey, attempt, reason } = failure;
    const deadAt = new Date(this.producer.now());
    const note = { queue, origin: { exchange, routingKey }, attempts: attempt, error: reason, deadAt };
    await this.store(copyOf(message, { exchange: deadName(queue), routingKey: queue }, note), options);
    this.producer.reporter.deadLetter(failure);
  }

  private failureOf(message: Message, delayed: DelayedMessage | undefined, error: unknown): Failure {
    const { exchange, routingKey } = delayed?.original ?? message.fields;
    const { content, properties } = message;
    return {
      queue: this.queue,
      handler: undefined,
      messageId: message.properties.messageId,
      exchange,
      routingKey,
      attempt: (delayed?.attempts ?? 0) + 1,
      reason: reasonOf(error),
      error,
      message: { payload: undefined, body: content, headers: properties.headers ?? {}, properties },
    };
  }

  /** Sends to one of its own queues, which it declares again if somebody has deleted it. */
  private async store(message: Outgoing, options: SendOptions): Promise<void> {
    try {
      await this.producer.sender.send(message, options);
    } catch (error) {
      if (!(error instanceof PublishError && ['unroutable', 'no-exchange'].includes(error.code))) throw error;
      await this.declare().catch(() => Promise.reject(error));
      await this.producer.sender.send(message, options);
    }
  }

  private async declareOrCheck(): Promise<void> {
    const { declarer } = this;
    const { exchanges, queues, bindings } = this.topology;
    if (!this.producer.settings.declare) return declarer.require(exchanges, queues);
    for (const exchange of exchanges) await declarer.exchange(exchange);
    for (const queue of queues) {
      const differing = await declarer.queue(queue);
      if (differing === undefined) continue;
      throw new SetupError(
        `The queue ${show(queue.name)} exists with other arguments (first: ${differing}); ` +
          'set delayQueue to a name that nothing else uses',
      );
    }
    for (const binding of bindings) await declarer.bind(binding);
  }
}

type Failure = FailureEvent & { readonly exchange: string };

function topologyOf(queue: string): Topology {
  const dead = deadName(queue);
  // No user code runs on these messages, so a redelivery is never their fault, and there is no limit to it.
  const main = { name: queue, arguments: { ...workArguments(queue), ...DEAD_ARGUMENTS } };
  return {
    exchanges: [{ name: dead, type: 'fanout' }],
    queues: [main, { name: dead, arguments: DEAD_ARGUMENTS }, ...WAIT_LADDER_MS.map((ms) => waitQueue(queue, ms))],
    bindings: [{ source: dead, destination: dead, destinationType: 'queue', routingKey: '' }],
  };
}
