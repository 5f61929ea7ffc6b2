import type { ArgumentMetadata, ValidationPipeOptions } from '@nestjs/common';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { PermanentError } from '../../common/errors.js';
import { isStandardSchema } from '../../contract/define-message.js';
import type { DtoClass, MessageSchema } from '../../contract/define-message.js';
import { decodeBody, encodeBody, jsonIn } from '../../wire/body.js';
import type { BodyRules, Codec } from '../../wire/body.js';
import { describeIssues, describeViolations } from './describe-violations.js';
import { FastValidationPipe } from './fast-validation.pipe.js';
import { indexUniqueLists } from './unique-lists.js';
import { isMislabelledJson, passesForEmptyObject } from './unparsed-payload.js';
import { widthViolation } from './wide-objects.js';

/** A handler's `validate` option. */
export type ValidateOption = boolean | ValidationPipeOptions;

const DEFAULT_OPTIONS: ValidationPipeOptions = {};
const pipes = new WeakMap<ValidationPipeOptions, FastValidationPipe>();

/**
 * The schema's output for a decoded payload. It is a promise only where the schema has to wait, or may have failed.
 * An invalid payload throws, or rejects with, a `PermanentError` that names the path and the issue.
 */
export function checkIncoming(schema: MessageSchema, payload: unknown, option: ValidateOption = true): unknown {
  if (!option) return payload;
  if (!isStandardSchema(schema)) return checkDto(schema, payload, option === true ? DEFAULT_OPTIONS : option);
  if (passesForEmptyObject(payload, schema)) throw notParsed('bytes');
  const result = schema['~standard'].validate(payload);
  return 'then' in result ? Promise.resolve(result).then(outputOf) : outputOf(result);
}

/**
 * Judges a payload as its receiver will see it, once it has been encoded and decoded, and leaves it unchanged. It is
 * read before this returns. Throws or rejects as `checkIncoming` does, and throws for what cannot be encoded.
 */
export function checkOutgoing(schema: MessageSchema, payload: unknown, codec?: Codec): void | Promise<void> {
  const { body, contentType } = encodeBody(payload, codec);
  const received = decodeBody(body, { contentType }, { maxBodyBytes: Infinity, maxDepth: Infinity, codec });
  const checked = checkIncoming(schema, received);
  if (checked instanceof Promise) return checked.then(() => undefined);
}

/** As `checkOutgoing`, for a handler's answer. It may be `undefined`, which is sent as `null`. */
export async function checkAnswer(schema: MessageSchema, answer: unknown, codec?: Codec): Promise<void> {
  await (answer === undefined ? checkIncoming(schema, answer) : checkOutgoing(schema, answer, codec));
}

/** As `checkIncoming`, for what a caller gets. `null` stands for `undefined` where the schema takes only that. */
export async function checkReply(schema: MessageSchema, reply: unknown, rules: BodyRules): Promise<unknown> {
  const json = isMislabelledJson(reply, schema) ? jsonIn(reply, rules) : undefined;
  try {
    return await checkIncoming(schema, json ?? reply);
  } catch (error) {
    if (reply !== null) throw error;
    return checkIncoming(schema, undefined);
  }
}

function outputOf(result: StandardSchemaV1.Result<unknown>): unknown {
  if (result.issues) throw invalid(describeIssues(result.issues));
  return result.value;
}

function checkDto(type: DtoClass, payload: unknown, options: ValidationPipeOptions): unknown {
  assertObject(type, payload);
  let pipe = pipes.get(options);
  if (!pipe) {
    const exceptionFactory: ValidationPipeOptions['exceptionFactory'] = (errors) => invalid(describeViolations(errors));
    pipes.set(options, (pipe = new FastValidationPipe({ transform: true, exceptionFactory, ...options })));
  }
  return pipe.check(payload, bodyOf(type));
}

export function bodyOf(type: DtoClass): ArgumentMetadata {
  return { type: 'body', metatype: type as ArgumentMetadata['metatype'] };
}

/** Nest 11 lets a list or a primitive pass for a DTO whose fields are all optional. No payload counts as `{}`. */
export function assertObject(type: DtoClass, payload: unknown): void {
  if (typeof payload === 'string') throw notParsed('text');
  if (Buffer.isBuffer(payload)) throw notParsed('bytes');
  const isList = Array.isArray(payload) && !(type.prototype instanceof Array);
  if (isList || (typeof payload !== 'object' && payload !== undefined)) {
    throw invalid(`it is a ${isList ? 'list' : typeof payload}, where one ${type.name} object was expected`);
  }
}

/** Keeps Nest's own `ValidationPipe` from taking quadratic time over the payload that it is about to get. */
export function guardStockPipe(payload: unknown): void {
  indexUniqueLists();
  const violation = widthViolation(payload);
  if (violation) throw invalid(describeViolations([violation]));
}

function notParsed(kind: 'text' | 'bytes'): PermanentError {
  const problem = `the payload is ${kind}, where an object was expected`;
  return new PermanentError(`${problem}; publish the object itself, or set a JSON contentType`);
}

function invalid(violations: string): PermanentError {
  return new PermanentError(`the payload is not valid: ${violations}`);
}
