import { SetupError } from '../common/errors.js';
import { either, isRecord, problemsIn, problemsWith, required, rule, text, whole } from '../common/schema.js';
import type { Rule } from '../common/schema.js';
import { isContract } from '../contract/define-message.js';
import type { InputOf, MessageContract, MessageSchema } from '../contract/define-message.js';
import { fromStored, toStored } from '../outbox/envelope.js';
import type { NewRow, OutboxStats, ParkedMessage } from '../outbox/outbox-store.js';
import type { Flushed, Relay } from '../outbox/relay.js';
import { Writer } from '../outbox/writer.js';
import type { PublishOptions } from '../publish/compose.js';
import { unsent } from '../publish/failures.js';
import type { PublishArguments } from '../publish/composer.js';
import type { Producer } from '../publish/producer.js';
import { Role } from './tokens.js';

export interface OutboxPublishOptions extends PublishOptions {
  /** Messages with one key arrive in the order in which they were added. Without one, there is no order. */
  key?: string | number | bigint;
}

const KEY = either(
  text(1, 255),
  rule('a whole number', (key) => Number.isSafeInteger(key) || typeof key === 'bigint'),
);
const ROW_ID = whole(0, Number.MAX_SAFE_INTEGER);
const ROW_IDS = rule(
  'a list of ids from parked()',
  (ids) => Array.isArray(ids) && [...(ids as unknown[])].every((id) => ROW_ID.accepts(id)),
);

/** Publishes through the app's database, so that a change and its messages commit together or not at all. */
@Role('outbox')
export class RmqOutbox {
  private readonly writer = new Writer(async (transaction, rows) => {
    this.relay.watch(await this.relay.store.add(transaction, rows, this.runtime.producer.now()));
  });

  constructor(private readonly runtime: { readonly producer: Producer; readonly relay?: Relay }) {}

  /** Whether the module has the `outbox` option. */
  get isConfigured(): boolean {
    return this.runtime.relay !== undefined;
  }

  /** Checks the payload against the contract, and adds it to the transaction. Resolves to the message id. */
  publish<Schema extends MessageSchema>(
    transaction: object,
    contract: MessageContract<Schema>,
    payload: InputOf<Schema>,
    options?: OutboxPublishOptions,
  ): Promise<string>;
  /**
   * Adds a message to an open transaction, to be sent once that has committed. It needs no broker, and rejects with a
   * `PublishError` for a message that could never be sent. Resolves to the message id.
   */
  publish(
    transaction: object,
    exchange: string,
    routingKey: string,
    payload: unknown,
    options?: OutboxPublishOptions,
  ): Promise<string>;
  async publish(transaction: object, ...args: unknown[]): Promise<string> {
    if (!isRecord(transaction) || isContract(transaction)) {
      throw new TypeError('outbox.publish takes a transaction first, and then what publisher.publish takes.');
    }
    const identity = this.relay.store.identify(transaction);
    const row = this.rowOf(args);
    await this.writer.write(transaction, identity, row);
    return (await row).messageId;
  }

  /** Takes back a delayed message, as part of the transaction. False if it has come due, or never was. */
  async cancel(transaction: object, messageId: string): Promise<boolean> {
    check(messageId, required(text(0, 255)), 'messageId');
    return this.relay.store.cancel(transaction, messageId);
  }

  /** Counts the table's rows now. `health()` has recent figures at no cost. */
  async stats(): Promise<OutboxStats> {
    return this.relay.store.stats(this.runtime.producer.now());
  }

  /** The messages that the broker refused for good, oldest first. A page ends early where bodies are large. */
  async parked(page: { limit?: number; after?: number } = {}): Promise<ParkedMessage[]> {
    const [problem] = problemsIn(page, { limit: whole(1, 10_000), after: ROW_ID });
    if (problem) throw new TypeError(problem);
    const rows = await this.relay.store.parked(page.after ?? 0, page.limit ?? 100);
    return rows.map(({ envelope, ...row }) => {
      const { exchange, routingKey, body, mandatory: _, ...properties } = fromStored({ envelope, ...row }).message;
      return { ...row, messageId: properties.messageId, exchange, routingKey, body, properties };
    });
  }

  /** Sends parked messages again; all of them, if no ids are given. Resolves to their number. */
  async retry(ids?: readonly number[]): Promise<number> {
    check(ids, ROW_IDS, 'ids');
    return this.relay.store.retry(ids, this.runtime.producer.now()).finally(() => this.relay.hurry());
  }

  /** Deletes parked messages, so that the later ones of their keys go on. Resolves to their number. */
  async discard(ids: readonly number[]): Promise<number> {
    check(ids, required(ROW_IDS), 'ids');
    return this.relay.store.discard(ids).finally(() => this.relay.hurry());
  }

  /** @internal For the test kit. */
  async flush(): Promise<Flushed> {
    return this.runtime.relay?.flush() ?? { moved: 0, nextDueAt: undefined };
  }

  private get relay(): Relay {
    if (this.runtime.relay) return this.runtime.relay;
    throw new SetupError('RmqOutbox has no table; give RmqModule the option outbox: new PostgresOutbox(...)');
  }

  private async rowOf(args: unknown[]): Promise<NewRow> {
    const { producer } = this.runtime;
    const optionsAt = isContract(args[0]) ? 2 : 3;
    const given = args[optionsAt];
    const { key, ...options } = (isRecord(given) ? given : {}) as OutboxPublishOptions;
    if (isRecord(given)) args[optionsAt] = options;
    const publication = await producer.prepare(...(args as PublishArguments));
    const { message, dueAt = 0 } = publication;
    const [problem] = problemsWith(key, KEY, 'key');
    if (problem) throw unsent(message, 'invalid', `has a wrong option: ${problem}`);
    return {
      ...toStored(publication),
      messageId: message.messageId as string,
      key: key?.toString(),
      dueAt: dueAt > producer.now() ? dueAt : undefined,
    };
  }
}

function check(value: unknown, expected: Rule, name: string): void {
  const [problem] = problemsWith(value, expected, name);
  if (problem) throw new TypeError(problem);
}
