import type { ExposeMetadata, TransformationType, TransformFnParams, TypeMetadata } from 'class-transformer';
// class-transformer does not export its storage. Node loads its cjs/ build for `import` and for `require` alike.
// @ts-expect-error The package has no declarations beside that build.
import { defaultMetadataStorage } from 'class-transformer/cjs/storage.js';

export type Transform = (params: TransformFnParams) => unknown;

/** What is read of class-transformer's `MetadataStorage`. Each `target` is a class. */
interface TransformerStorage {
  _typeMetadatas: unknown;
  getMetadata(metadatas: unknown, target: object): TypeMetadata[];
  getStrategy(target: object): string;
  getExposedMetadatas(target: object): unknown[];
  getExcludedMetadatas(target: object): unknown[];
  getExcludedProperties(target: object, direction: TransformationType): string[];
  findExposeMetadata(target: object, key: string): ExposeMetadata | undefined;
  findTypeMetadata(target: object, key: string): TypeMetadata | undefined;
  findTransformMetadatas(
    target: object,
    key: string,
    direction: TransformationType,
  ): { transformFn: Transform; options?: { groups?: string[] } }[];
}

export const storage = defaultMetadataStorage as TransformerStorage;
