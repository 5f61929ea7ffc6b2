import type { ClassTransformOptions, TransformationType } from 'class-transformer';
// @ts-expect-error class-transformer does not export this class, and has no declarations beside its cjs/ build.
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import type { PlainObject } from './plain-data.js';

/** What is used of the class behind `plainToInstance` and `instanceToPlain`. */
interface Executor {
  transform(source: unknown, value: unknown, type: unknown, ...rest: unknown[]): unknown;
  getKeys(type: unknown, object: object, isMap: boolean): string[];
}

const Base = TransformOperationExecutor as new (
  direction: TransformationType,
  options: ClassTransformOptions,
) => Executor;

const KEYS_AT_ONCE = 256;

/** class-transformer, in time that is linear in an object's keys, and with no rounding of a `bigint`. */
export class LinearTransformer extends Base {
  override transform(source: unknown, value: unknown, type: unknown, ...rest: unknown[]): unknown {
    return typeof value === 'bigint' ? convertBigint(value, type) : super.transform(source, value, type, ...rest);
  }

  /** The original looks for repeats by comparing each key with every other, so it gets a few keys at a time. */
  override getKeys(type: unknown, object: object, isMap: boolean): string[] {
    const keys = isMap || object instanceof Map ? [] : Object.keys(object);
    if (keys.length <= KEYS_AT_ONCE) return super.getKeys(type, object, isMap);
    const exposed = super.getKeys(type, {}, false);
    const kept = new Set<string>();
    for (let from = 0; from < keys.length; from += KEYS_AT_ONCE) {
      const some = Object.create(null) as PlainObject;
      for (const key of keys.slice(from, from + KEYS_AT_ONCE)) some[key] = true;
      for (const key of super.getKeys(type, some, false)) kept.add(key);
    }
    const takesOnlyExposed = kept.size === exposed.length;
    return takesOnlyExposed ? exposed : [...new Set([...keys.filter((key) => kept.has(key)), ...exposed])];
  }
}

/** One that no `number` or `Date` can hold stays as it is, for the property's rules to judge. */
export function convertBigint(value: bigint, type: unknown): unknown {
  if (type === String) return String(value);
  if (type === Boolean) return Boolean(value);
  const number = Number(value);
  if (!Number.isFinite(number) || BigInt(number) !== value) return value;
  return type === Number ? number : type === Date ? new Date(number) : value;
}
