import * as nest from '@nestjs/common';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { guardStockPipe } from './contract-check.js';
import { FastValidationPipe } from './fast-validation.pipe.js';
import { isDto } from './handler-validator.js';
import type { HandlerValidator, PayloadParameter } from './handler-validator.js';

/** One parameter of a method, as Nest describes it to `createPipesFn`. */
export interface Parameter extends PayloadParameter {
  readonly index: number;
  readonly type: unknown;
  /** The field that `@Payload('field')` picks. */
  readonly data?: unknown;
  readonly pipes: readonly unknown[];
}

type Pending = Promise<unknown> | undefined;

/** Fills `args`, the method's arguments. */
export type ApplyPipes = (args: unknown[], payload: unknown, context: unknown) => Pending;
export type CreatePipesFn = (pipes: readonly unknown[], parameters: readonly Parameter[]) => ApplyPipes | null;

// Nest 11 has no such pipe.
const SchemaPipe = Reflect.get(nest, 'StandardSchemaValidationPipe') as nest.Type | undefined;

const isDtoPipe = (pipe: unknown): pipe is nest.ValidationPipe => pipe instanceof nest.ValidationPipe;
const isSchemaPipe = (pipe: unknown): boolean => SchemaPipe !== undefined && pipe instanceof SchemaPipe;
const isPayload = ({ type }: Parameter): boolean => type === RpcParamtype.PAYLOAD;

/** What Nest's `createPipesFn` gives, and validation of the payload wherever the app's own pipes do none. */
export function withValidation(
  create: CreatePipesFn,
  sharedPipes: readonly unknown[],
  parameters: readonly Parameter[],
  validator: HandlerValidator,
): ApplyPipes | null {
  const piped = parameters.map((parameter) => ({ ...parameter, pipes: [...sharedPipes, ...parameter.pipes] }));
  if (!validator.checksContract) return byParameters(create, piped, validator);

  const whole = piped.find((parameter) => isPayload(parameter) && !parameter.data);
  const appPipe = (whole?.pipes ?? sharedPipes).findLast(isDtoPipe);
  // The contract's check has used the app's pipe, which would otherwise transform the output a second time.
  const rest = piped.map((parameter) =>
    isPayload(parameter) ? { ...parameter, pipes: parameter.pipes.filter((pipe) => !isDtoPipe(pipe)) } : parameter,
  );
  const next = byParameters(create, rest, validator);
  if (!next) return null;
  // The contract comes first, so that `@Payload('field')` and other pipes get its output.
  return (args, payload, context) => {
    const output = validator.payload(payload, appPipe);
    return output instanceof Promise ? output.then((value) => next(args, value, context)) : next(args, output, context);
  };
}

/** Each parameter lists all the pipes that apply to it. */
function byParameters(
  create: CreatePipesFn,
  parameters: readonly Parameter[],
  validator: HandlerValidator,
): ApplyPipes | null {
  const applyPipes = create([], parameters);
  if (!applyPipes) return null;
  const payloads = parameters.filter(isPayload);
  const meetsStockPipe = payloads.some(
    ({ metatype, pipes }) =>
      isDto(metatype) && pipes.some((pipe) => isDtoPipe(pipe) && !(pipe instanceof FastValidationPipe)),
  );
  const guarded: ApplyPipes = (args, payload, context) => {
    guardStockPipe(payload);
    return applyPipes(args, payload, context);
  };
  return payloads
    .filter(({ schema, pipes }) => !pipes.some(schema ? isSchemaPipe : isDtoPipe))
    .reduce((before, parameter) => thenCheck(before, parameter, validator), meetsStockPipe ? guarded : applyPipes);
}

function thenCheck(before: ApplyPipes, parameter: Parameter, validator: HandlerValidator): ApplyPipes {
  const { index } = parameter;
  const check = (args: unknown[]): Pending => {
    const checked = validator.parameter(args[index], parameter);
    if (checked instanceof Promise) return checked.then((value: unknown) => void (args[index] = value));
    args[index] = checked;
    return undefined;
  };
  return (args, payload, context) => {
    const pending = before(args, payload, context);
    return pending ? pending.then(() => check(args)) : check(args);
  };
}
