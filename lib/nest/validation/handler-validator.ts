import type { ArgumentMetadata, ValidationPipe, ValidationPipeOptions } from '@nestjs/common';
import { getMetadataStorage } from 'class-validator';
import { isStandardSchema } from '../../contract/define-message.js';
import type { DtoClass, MessageSchema } from '../../contract/define-message.js';
import type { HandlerSettings } from '../../options/handler-options.js';
import { guardStockPipe, assertObject, bodyOf, checkIncoming } from './contract-check.js';
import type { ValidateOption } from './contract-check.js';
import { FastValidationPipe } from './fast-validation.pipe.js';

/** The protected fields in which a `ValidationPipe` keeps its options. */
interface PipeFields {
  readonly isTransformEnabled: boolean;
  readonly validatorOptions: ValidationPipeOptions;
  readonly transformOptions: ValidationPipeOptions['transformOptions'];
}

/** What `@Payload()` says of a parameter. Nest 11 has no `schema`. */
export interface PayloadParameter {
  readonly metatype?: ArgumentMetadata['metatype'];
  readonly schema?: unknown;
}

const dtos = new WeakMap<object, boolean>();
const optionsByPipe = new WeakMap<ValidationPipe, ValidationPipeOptions>();

/** Whether a type is a class with class-validator rules. */
export function isDto(type: unknown): type is DtoClass {
  if (typeof type !== 'function') return false;
  let hasRules = dtos.get(type);
  if (hasRules === undefined) {
    hasRules = getMetadataStorage().getTargetValidationMetadatas(type, '', true, false).length > 0;
    dtos.set(type, hasRules);
  }
  return hasRules;
}

/** Validates one handler's payloads. Each method returns the value or a promise of it, and may throw or reject. */
export class HandlerValidator {
  /** Whether a contract checks each payload on its way to the method, in place of the parameter's type. */
  readonly checksContract: boolean;
  private readonly option: ValidateOption;
  private readonly expectedType: unknown;
  private readonly schema: MessageSchema | undefined;
  private readonly isBatch: boolean;

  constructor({ validate, message, batch }: Pick<HandlerSettings, 'validate' | 'message' | 'batch'>) {
    this.option = validate;
    this.expectedType = (validate as ValidationPipeOptions).expectedType;
    const memberType = this.expectedType ?? batch?.type;
    this.schema = message?.schema ?? (isDto(memberType) ? memberType : undefined);
    this.isBatch = batch !== undefined;
    this.checksContract = message !== undefined && validate !== false && !this.isBatch;
  }

  /**
   * Checks a payload against the contract, or a member of a batch against `batch.type`. The app's own pipe, where one
   * applies to the handler, validates a DTO.
   */
  payload(payload: unknown, appPipe?: ValidationPipe): unknown {
    const { schema } = this;
    if (!schema) return payload;
    if (!appPipe || isStandardSchema(schema)) return checkIncoming(schema, payload, this.option);
    // A contract promises an instance, which a pipe without `transform` does not give.
    if (!(appPipe as unknown as PipeFields).isTransformEnabled)
      return checkIncoming(schema, payload, optionsOf(appPipe));
    assertObject(schema, payload);
    if (!(appPipe instanceof FastValidationPipe)) guardStockPipe(payload);
    return appPipe.transform(payload, bodyOf(schema));
  }

  /** Checks a parameter that has a schema or a DTO for its type, and leaves any other exactly as it is. */
  parameter(value: unknown, { metatype, schema }: PayloadParameter): unknown {
    if (isStandardSchema(schema)) return checkIncoming(schema, value, this.option);
    const type = this.expectedType ?? metatype;
    return !this.isBatch && !this.checksContract && isDto(type) ? checkIncoming(type, value, this.option) : value;
  }
}

function optionsOf(pipe: ValidationPipe): ValidationPipeOptions {
  let options = optionsByPipe.get(pipe);
  if (!options) {
    const { validatorOptions, transformOptions } = pipe as unknown as PipeFields;
    optionsByPipe.set(pipe, (options = { ...validatorOptions, transformOptions }));
  }
  return options;
}
