import { PARAM_ARGS_METADATA } from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { isStandardSchema } from '../../contract/define-message.js';
import type { MessageSchema } from '../../contract/define-message.js';
import { isDto } from './handler-validator.js';

type DecoratedParameters = Record<string, { index: number; data?: unknown; schema?: unknown }>;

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
