import type { StandardSchemaV1 } from '@standard-schema/spec';

export type DtoClass = new (...args: never[]) => object;
/** A class with class-validator rules, or any Standard Schema. */
export type MessageSchema = StandardSchemaV1 | DtoClass;

/** What a sender gives. */
export type InputOf<Schema> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferInput<Schema>
  : Schema extends DtoClass
    ? InstanceType<Schema>
    : unknown;

/** What a receiver gets. */
export type OutputOf<Schema> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Schema>
  : Schema extends DtoClass
    ? InstanceType<Schema>
    : unknown;

export interface ContractExchange {
  readonly name: string;
  /** Default `'topic'`. */
  readonly type?: 'topic' | 'direct' | 'fanout' | 'headers';
  readonly arguments?: Record<string, unknown>;
}

/** Where a kind of message is published, and what it holds. */
export interface MessageContract<
  Schema extends MessageSchema = MessageSchema,
  Reply extends MessageSchema | undefined = MessageSchema | undefined,
> {
  readonly exchange: string | ContractExchange;
  readonly routingKey: string;
  readonly schema: Schema;
  /** The answer, where the message is a request. */
  readonly reply?: Reply;
}

// Registered, since a process can hold both builds of this package.
const CONTRACT = Symbol.for('nestjs-warren.contract');

/** One contract for the publisher, the handler, the outbox and the tests of a message. */
export function defineMessage<Schema extends MessageSchema, Reply extends MessageSchema | undefined = undefined>(
  definition: MessageContract<Schema, Reply>,
): MessageContract<Schema, Reply> {
  return Object.freeze({ ...definition, [CONTRACT]: true });
}

export function isContract(value: unknown): value is MessageContract {
  return typeof value === 'object' && value !== null && CONTRACT in value;
}
