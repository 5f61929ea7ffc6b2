import { ValidationPipe } from '@nestjs/common';
import { PIPES_METADATA } from '@nestjs/common/constants.js';
import { PARAM_ARGS_METADATA } from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { isStandardSchema } from '../../contract/define-message.js';
import type { MessageSchema } from '../../contract/define-message.js';
import { isDto } from './handler-validator.js';

type DecoratedParameters = Record<string, { index: number; data?: unknown; schema?: unknown; pipes?: unknown[] }>;

/** The schema or the DTO of the parameter that takes a method's whole payload. */
export function payloadSchemaOf(type: { prototype: object }, method: string): MessageSchema | undefined {
  const decorated = Reflect.getMetadata(PARAM_ARGS_METADATA, type, method) as DecoratedParameters | undefined;
  const types = Reflect.getMetadata('design:paramtypes', type.prototype, method) as unknown[] | undefined;
  // With no decorators at all, Nest passes the payload first.
  const [, parameter] =
    Object.entries<DecoratedParameters[string]>(decorated ?? { [`${RpcParamtype.PAYLOAD}:0`]: { index: 0 } }).find(
      ([key, { data }]) => key.startsWith(`${RpcParamtype.PAYLOAD}:`) && !data,
    ) ?? [];
  if (!parameter) return undefined;
  if (isStandardSchema(parameter.schema)) return parameter.schema;
  const declared = types?.[parameter.index];
  return isDto(declared) ? declared : undefined;
}

/** Whether the method, its class or a parameter has a pipe that may parse the payload itself. */
export function hasOwnPipes(type: { prototype: object }, method: string): boolean {
  const decorated = Reflect.getMetadata(PARAM_ARGS_METADATA, type, method) as DecoratedParameters | undefined;
  const owners = [type, Reflect.get(type.prototype, method) as object];
  const pipes = [
    ...owners.flatMap((owner) => (Reflect.getMetadata(PIPES_METADATA, owner) as unknown[] | undefined) ?? []),
    ...Object.values(decorated ?? {}).flatMap((parameter) => parameter.pipes ?? []),
  ];
  return pipes.some((pipe) => pipe !== ValidationPipe && !(pipe instanceof ValidationPipe));
}
