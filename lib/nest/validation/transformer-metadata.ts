import { TransformationType, Type } from 'class-transformer';
import type { ClassTransformOptions, TypeMetadata } from 'class-transformer';
// @ts-expect-error class-transformer does not export these, and has no declarations beside its cjs/ build.
import { defaultOptions } from 'class-transformer/cjs/constants/default-options.constant.js';
import { storage } from '../../contract/transformer-storage.js';
import type { Transform } from '../../contract/transformer-storage.js';

export type Class = new () => object;

/** What class-transformer does with one key of one class. */
export interface Field {
  /** From `@Type`. */
  readonly typeMetadata: TypeMetadata | undefined;
  /** The type that the compiler recorded. */
  readonly designType: unknown;
  /** From `@Transform`, in the order in which they run. */
  readonly transforms: readonly Transform[];
  /** The class itself has a method, or a getter without a setter, of this name. */
  readonly isReadOnly: boolean;
}

/** Shared by every key that a class says nothing about. */
export const UNDECLARED: Field = { typeMetadata: undefined, designType: undefined, transforms: [], isReadOnly: false };

export function readField(type: Class, key: string): Field {
  const prototype = type.prototype as object;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, key);
  const typeMetadata = storage.findTypeMetadata(type, key);
  const designType: unknown = Reflect.getMetadata('design:type', prototype, key);
  const transforms = storage
    .findTransformMetadatas(type, key, TransformationType.PLAIN_TO_CLASS)
    .filter(({ options }) => !options?.groups?.length)
    .map(({ transformFn }) => transformFn);
  if (!descriptor && !typeMetadata && !designType && transforms.length === 0) return UNDECLARED;
  return { typeMetadata, designType, transforms, isReadOnly: descriptor !== undefined && !descriptor.set };
}

/** Whether `Field`s say all that there is to say about building this class. */
export function isDescribedByFields(type: Class): boolean {
  const isCollection = [Array, Map].some((base) => type === base || type.prototype instanceof base);
  return (
    !isCollection &&
    storage.getStrategy(type) === 'none' &&
    storage.getExposedMetadatas(type).length === 0 &&
    storage.getExcludedMetadatas(type).length === 0 &&
    storage
      .getMetadata(storage._typeMetadatas, type)
      .every(({ options, reflectedType }) => !options?.discriminator && reflectedType !== Map)
  );
}

export function withDefaults(options: ClassTransformOptions | undefined): ClassTransformOptions {
  return { ...(defaultOptions as ClassTransformOptions), ...options };
}

/**
 * Whether the decorators write to the storage that is read here. A bundler can give them class-transformer's ESM
 * build, which has a storage of its own; reading the empty one would leave nested objects unvalidated.
 */
export function seesDecorators(): boolean {
  class Probe {}
  Type(() => Probe)(Probe.prototype, 'probe');
  return storage.findTypeMetadata(Probe, 'probe') !== undefined;
}
