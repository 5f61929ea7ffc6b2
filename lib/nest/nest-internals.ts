// The two places where Nest has no public hook for a transport. Both act only on this library's own deliveries.
import { ValidationPipe } from '@nestjs/common';
import type { ArgumentMetadata, ArgumentsHost } from '@nestjs/common';
import { RpcContextCreator } from '@nestjs/microservices/context/rpc-context-creator.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { RpcExceptionsHandler } from '@nestjs/microservices/exceptions/rpc-exceptions-handler.js';
import { transformPatternToRoute } from '@nestjs/microservices/utils/transform-pattern.utils.js';
import { EMPTY } from 'rxjs';
import { SetupError } from '../common/errors.js';

export const HOOKS = Symbol.for('nestjs-warren.hooks');

// Kept on Nest's class, since the hooks may have been installed by the other build of this package.
const LATEST_PIPE = Symbol.for('nestjs-warren.latest-pipe');
const shared = RpcContextCreator as { [LATEST_PIPE]?: ValidationPipe };

/** What a delivery offers under `HOOKS`. */
export interface DeliveryHooks {
  /** Gets an error as it was thrown, before any filter sees it. */
  onError(error: unknown): void;
  /** Returns the value for the parameter, or a promise of it. */
  validate(value: unknown, metadata: ArgumentMetadata): unknown;
}

interface Parameter extends Pick<ArgumentMetadata, 'metatype' | 'data'> {
  readonly index: number;
  readonly type: unknown;
  readonly pipes: readonly unknown[];
}

type ApplyPipes = (args: unknown[], ...input: unknown[]) => Promise<unknown> | undefined;
type CreatePipesFn = (pipes: readonly unknown[], parameters: readonly Parameter[]) => ApplyPipes | null;
type InvokeFilters = (error: unknown, host: ArgumentsHost) => unknown;

export function normalizePattern(pattern: unknown): string {
  return String(transformPatternToRoute(pattern as string));
}

/**
 * The app's own pipe for the method that Nest is registering now. Undefined for a request-scoped method, whose pipes
 * Nest resolves for each message.
 */
export function takeValidationPipe(): ValidationPipe | undefined {
  const pipe = shared[LATEST_PIPE];
  shared[LATEST_PIPE] = undefined;
  return pipe;
}

export function installHooks(): void {
  // Nest turns every error into "Internal server error", or into whatever a filter returns, success included.
  extend<InvokeFilters>(RpcExceptionsHandler.prototype, 'invokeCustomFilters', (invokeFilters) => {
    return function (this: unknown, error, host) {
      const hooks = hooksOf(host.getArgByIndex(1));
      hooks?.onError(error);
      const filtered = invokeFilters.call(this, error, host);
      // Any result keeps Nest's fallback from logging each failure a second time, unthrottled.
      return hooks ? (filtered ?? EMPTY) : filtered;
    };
  });

  // Only here is it known which pipes apply, global ones included, and so whether the app validates by itself.
  extend<CreatePipesFn>(RpcContextCreator.prototype, 'createPipesFn', (createPipesFn) => {
    return function (this: unknown, pipes, parameters) {
      const applyPipes = createPipesFn.call(this, pipes, parameters);
      shared[LATEST_PIPE] = pipes.find((pipe) => pipe instanceof ValidationPipe);
      return parameters
        .filter(({ type }) => type === RpcParamtype.PAYLOAD)
        .filter((parameter) => ![...pipes, ...parameter.pipes].some((pipe) => pipe instanceof ValidationPipe))
        .reduce((before, parameter) => before && thenValidate(before, parameter), applyPipes);
    };
  });
}

function thenValidate(before: ApplyPipes, { index, metatype, data }: Parameter): ApplyPipes {
  const metadata: ArgumentMetadata = { type: 'body', metatype, data };
  const validate = (args: unknown[], hooks: DeliveryHooks): Promise<unknown> | undefined => {
    const checked = hooks.validate(args[index], metadata);
    if (checked instanceof Promise) return checked.then((value: unknown) => (args[index] = value));
    args[index] = checked;
    return undefined;
  };
  return (args, ...input) => {
    const pending = before(args, ...input);
    const hooks = hooksOf(input[1]);
    if (!hooks) return pending;
    return pending ? pending.then(() => validate(args, hooks)) : validate(args, hooks);
  };
}

function hooksOf(context: unknown): DeliveryHooks | undefined {
  return (context as { [HOOKS]?: DeliveryHooks } | null | undefined)?.[HOOKS];
}

function extend<Method extends object>(prototype: object, name: string, wrap: (original: Method) => Method): void {
  const original = Reflect.get(prototype, name) as Method | undefined;
  if (typeof original !== 'function') {
    throw new SetupError(`This release of @nestjs/microservices has no ${name}; upgrade nestjs-warren, or pin Nest`);
  }
  if (!(HOOKS in original)) Reflect.set(prototype, name, Object.assign(wrap(original), { [HOOKS]: true }));
}
