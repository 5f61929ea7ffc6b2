import type { ArgumentMetadata, ValidationPipeOptions } from '@nestjs/common';
import { getMetadataStorage } from 'class-validator';
import { PermanentError } from '../common/errors.js';
import { describeViolations } from './validation/describe-violations.js';
import { FastValidationPipe } from './validation/fast-validation.pipe.js';

/** Returns the value for a parameter, or a promise of it, which rejects where the payload is invalid. */
export type PayloadValidator = (value: unknown, metadata: ArgumentMetadata) => unknown;

/** Validates parameters whose type has class-validator rules, and leaves all others exactly as they are. */
export function payloadValidator(option: boolean | ValidationPipeOptions): PayloadValidator {
  if (!option) return (value) => value;
  const options = option === true ? {} : option;
  const pipe = new FastValidationPipe({
    transform: true,
    exceptionFactory: (errors) => new PermanentError(`the payload is not valid: ${describeViolations(errors)}`),
    ...options,
  });
  const dtos = new Map<unknown, boolean>();
  return (value, metadata) => {
    const type = options.expectedType ?? metadata.metatype;
    let isDto = dtos.get(type);
    if (isDto === undefined) {
      isDto = !!type && getMetadataStorage().getTargetValidationMetadatas(type, '', true, false).length > 0;
      dtos.set(type, isDto);
    }
    if (!isDto) return value;
    if (typeof value !== 'string' && !Buffer.isBuffer(value)) return pipe.check(value, metadata);
    const problem = `the payload is ${typeof value === 'string' ? 'text' : 'bytes'}, where an object was expected`;
    return Promise.reject(new PermanentError(`${problem}; publish the object itself, or set a JSON contentType`));
  };
}
