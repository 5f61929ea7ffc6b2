import * as nest from '@nestjs/common';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { assertNarrow } from './contract-check.js';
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

/** Fills `args`, the method's arguments. */
export type ApplyPipes = (args: unknown[], ...input: unknown[]) => Promise<unknown> | undefined;
export type CreatePipesFn = (pipes: readonly unknown[], parameters: readonly Parameter[]) => ApplyPipes | null;

type Step = (validator: HandlerValidator, args: unknown[], payload: unknown, context: unknown) => Pending;
type Pending = Promise<unknown> | undefined;

// Nest 11 has no such pipe.
const SchemaPipe = Reflect.get(nest, 'StandardSchemaValidationPipe') as nest.Type | undefined;

const isDtoPipe = (pipe: unknown): pipe is nest.ValidationPipe => pipe instanceof nest.ValidationPipe;
const isSchemaPipe = (pipe: unknown): boolean => SchemaPipe !== undefined && pipe instanceof SchemaPipe;
const isPayload = ({ type }: Parameter): boolean => type === RpcParamtype.PAYLOAD;

/**
 * What Nest's `createPipesFn` gives, and validation of the payload wherever the app's own pipes do none. A call whose
 * context has no validator, as another transport's, is left as Nest makes it.
 */
export function withValidation(
  create: CreatePipesFn,
  sharedPipes: readonly unknown[],
  parameters: readonly Parameter[],
  validatorOf: (context: unknown) => HandlerValidator | undefined,
): ApplyPipes | null {
  const stock = create(sharedPipes, parameters);
  if (!stock) return null;
  const piped = parameters.map((parameter) => ({ ...parameter, pipes: [...sharedPipes, ...parameter.pipes] }));
  let step: Step | undefined;
  return (args, ...input) => {
    const validator = validatorOf(input[1]);
    if (!validator) return stock(args, ...input);
    step ??= validator.checksContract ? byContract(create, sharedPipes, piped) : byParameters(stock, piped);
    return step(validator, args, input[0], input[1]);
  };
}

/** The contract comes first, so that `@Payload('field')` and other pipes get its output. */
function byContract(create: CreatePipesFn, sharedPipes: readonly unknown[], parameters: readonly Parameter[]): Step {
  const whole = parameters.find((parameter) => isPayload(parameter) && !parameter.data);
  const appPipe = (whole?.pipes ?? sharedPipes).findLast(isDtoPipe);
  // The app's pipe has had its say by then, and would transform the output a second time.
  const rest = parameters.map((parameter) =>
    isPayload(parameter) ? { ...parameter, pipes: parameter.pipes.filter((pipe) => !isDtoPipe(pipe)) } : parameter,
  );
  const next = byParameters(create([], rest) as ApplyPipes, rest);
  return (validator, args, payload, context) => {
    const output = validator.payload(payload, appPipe);
    if (output instanceof Promise) return output.then((value: unknown) => next(validator, args, value, context));
    return next(validator, args, output, context);
  };
}

function byParameters(applyPipes: ApplyPipes, parameters: readonly Parameter[]): Step {
  const payloads = parameters.filter(isPayload);
  const meetsStockPipe = payloads.some(
    ({ metatype, pipes }) =>
      isDto(metatype) && pipes.some((pipe) => isDtoPipe(pipe) && !(pipe instanceof FastValidationPipe)),
  );
  const first: Step = (_validator, args, payload, context) => {
    if (meetsStockPipe) assertNarrow(payload);
    return applyPipes(args, payload, context);
  };
  return payloads
    .filter(({ schema, pipes }) => !pipes.some(schema ? isSchemaPipe : isDtoPipe))
    .reduce(thenCheck, first);
}

function thenCheck(before: Step, parameter: Parameter): Step {
  const { index } = parameter;
  const check = (validator: HandlerValidator, args: unknown[]): Pending => {
    const checked = validator.parameter(args[index], parameter);
    if (checked instanceof Promise) return checked.then((value: unknown) => void (args[index] = value));
    args[index] = checked;
    return undefined;
  };
  return (validator, args, payload, context) => {
    const pending = before(validator, args, payload, context);
    return pending ? pending.then(() => check(validator, args)) : check(validator, args);
  };
}
