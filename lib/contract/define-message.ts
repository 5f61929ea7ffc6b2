import type { StandardSchemaV1 } from '@standard-schema/spec';
import { SetupError } from '../common/errors.js';
import { exchangeOf, exchangeSchema } from '../common/exchange.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { either, isRecord, problemsIn, required, rule, shape, show, text } from '../common/schema.js';
import type { Schema as OptionRules } from '../common/schema.js';

export type DtoClass = new (...args: never[]) => object;
/** A class with class-validator rules, or any Standard Schema. */
export type MessageSchema = StandardSchemaV1 | DtoClass;

type Method = (...args: never[]) => unknown;

/** `T` without its methods, at every depth. */
type Fields<T> = T extends string | number | bigint | boolean | Date | Uint8Array
  ? T
  : T extends readonly unknown[]
    ? { [Index in keyof T]: Fields<T[Index]> }
    : T extends object
      ? { [Key in keyof T as T[Key] extends Method ? (unknown extends T[Key] ? Key : never) : Key]: Fields<T[Key]> }
      : T;

/** What a sender gives. A DTO's methods are not asked for, and one without any keeps its name in compiler errors. */
export type InputOf<Schema> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferInput<Schema>
  : Schema extends new (...args: never[]) => infer Dto
    ? Fields<Dto> extends Dto
      ? Dto
      : Fields<Dto>
    : unknown;

/** What a receiver gets. */
export type OutputOf<Schema> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Schema>
  : Schema extends DtoClass
    ? InstanceType<Schema>
    : unknown;

/** Where a kind of message is published, and what it holds. */
export interface MessageContract<
  Schema extends MessageSchema = MessageSchema,
  Reply extends MessageSchema | undefined = MessageSchema | undefined,
> {
  /** `''` sends straight to the queue that `routingKey` names. */
  readonly exchange: string | Readonly<ExchangeOptions>;
  readonly routingKey: string;
  readonly schema: Schema;
  /** The answer, where the message is a request. */
  readonly reply?: Reply;
}

// Registered, since a process can hold both builds of this package.
const CONTRACT = Symbol.for('nestjs-warren.contract');

const schemaRule = rule(
  'a DTO class or a Standard Schema, such as one of zod 3.24 or later (an import cycle can leave either undefined)',
  (value) => isStandardSchema(value) || (typeof value === 'function' && isRecord(value.prototype)),
);

const definitionRules: OptionRules<MessageContract> = {
  exchange: required(either(text(0, 255), shape(exchangeSchema))),
  routingKey: required(text(0, 255)),
  schema: required(schemaRule),
  reply: schemaRule,
};

/** One contract for the publisher, the handler, the outbox and the tests of a message. */
export function defineMessage<Schema extends MessageSchema, Reply extends MessageSchema | undefined = undefined>(
  definition: MessageContract<Schema, Reply>,
): MessageContract<Schema, Reply> {
  if (!isRecord(definition)) {
    throw new SetupError(`defineMessage got ${show(definition)}; give it { exchange, routingKey, schema }`);
  }
  const problems = problemsIn(definition, definitionRules);
  if (problems.length === 0) problems.push(...routingProblems(definition));
  if (problems.length) throw SetupError.listing('defineMessage got a wrong definition:', problems);
  return Object.freeze({ ...definition, [CONTRACT]: true });
}

function routingProblems(contract: MessageContract): string[] {
  const { name, type = 'topic' } = exchangeOf(contract.exchange);
  const { routingKey } = contract;
  if (name === '') return routingKey ? [] : ["routingKey is ''; with the exchange '', set it to the name of a queue"];
  const isPattern = type === 'topic' && routingKey.split('.').some((word) => word === '*' || word === '#');
  return isPattern
    ? [`routingKey is ${show(routingKey)}, a pattern; set it to the one key that this message is published with`]
    : [];
}

export function isContract(value: unknown): value is MessageContract {
  return typeof value === 'object' && value !== null && CONTRACT in value;
}

/** A function can be one too, as arktype's are. */
export function isStandardSchema(value: unknown): value is StandardSchemaV1 {
  return typeof (value as Partial<StandardSchemaV1> | null | undefined)?.['~standard']?.validate === 'function';
}
