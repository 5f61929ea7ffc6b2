import { TransformationType } from 'class-transformer';
import type { ClassTransformOptions } from 'class-transformer';
import { convertBigint, LinearTransformer } from './linear-transformer.js';
import { holdsPromiseOrGap } from './plain-data.js';
import type { PlainObject } from './plain-data.js';
import { isDescribedByFields, readField, UNDECLARED, withDefaults } from './transformer-metadata.js';
import type { Class, Field } from './transformer-metadata.js';

const MODELLED_OPTIONS: readonly string[] = ['enableImplicitConversion', 'exposeDefaultValues', 'exposeUnsetFields'];

export interface Build {
  instance: object;
  /** A `@Transform`, or class-transformer itself, made a value that only the stock pipe can judge. */
  isIrregular: boolean;
}

/** Gives what `plainToInstance` gives for plain data. A class or an option that it does not model is delegated. */
export class InstanceBuilder {
  private readonly options: ClassTransformOptions;
  private readonly isEnabled: boolean;
  /** The declared keys seen so far, by class; `null` for a class left to class-transformer. */
  private readonly plans = new WeakMap<Class, Map<string, Field> | null>();

  constructor(options: ClassTransformOptions | undefined) {
    this.options = withDefaults(options);
    this.isEnabled = Object.entries(options ?? {}).every(
      ([name, value]) => MODELLED_OPTIONS.includes(name) || value === undefined || value === false,
    );
  }

  /** `source` must satisfy `isPlainData`. Throws what a constructor, a setter or a `@Transform` throws. */
  build(type: Class, source: PlainObject): Build {
    const build: Build = { instance: source, isIrregular: false };
    build.instance = this.convert(source, type, build) as object;
    return build;
  }

  private convert(value: unknown, type: unknown, build: Build): unknown {
    if (value === null || value === undefined) return value;
    if (Array.isArray(value)) return this.convertItems(value, type, build);
    if (typeof value === 'bigint') return convertBigint(value, type);
    if (!type) return typeof value === 'object' ? this.copy(value as PlainObject, build) : value;
    // eslint-disable-next-line @typescript-eslint/no-base-to-string -- class-transformer coerces objects too.
    if (type === String) return String(value);
    if (type === Number) return Number(value);
    if (type === Boolean) return Boolean(value);
    if (type === Date) return new Date(value as string);
    if (type === Buffer || typeof type !== 'function') return this.delegate(value, type, build);
    return typeof value === 'object' ? this.instantiate(value as PlainObject, type as Class, build) : value;
  }

  private convertItems(items: unknown[], type: unknown, build: Build): unknown[] {
    const converted: unknown[] = [];
    for (const item of items) converted.push(this.convert(item, type, build));
    return converted;
  }

  /** A property with `@Type` that is declared as a `Set` or another collection gets that collection. */
  private collect(items: unknown[], type: unknown, collectionType: Class, build: Build): unknown {
    const collection = new collectionType();
    const converted = this.convertItems(items, type, build);
    if (collection instanceof Set) for (const item of converted) collection.add(item);
    else if ('push' in collection) for (const item of converted) (collection as unknown[]).push(item);
    else return converted;
    return collection;
  }

  private copy(source: PlainObject, build: Build): PlainObject {
    const copy: PlainObject = {};
    for (const key of Object.keys(source)) {
      if (key in Object.prototype) continue;
      const value = this.convert(source[key], undefined, build);
      if (value !== undefined || this.options.exposeUnsetFields) copy[key] = value;
    }
    return copy;
  }

  private instantiate(source: PlainObject, type: Class, build: Build): unknown {
    const fields = this.planOf(type);
    if (fields === null) return this.delegate(source, type, build);
    const instance = new type() as PlainObject;
    if (instance.constructor !== type) return this.delegate(source, type, build);
    for (const key of Object.keys(source)) {
      let field = fields.get(key);
      if (field === undefined) {
        field = readField(type, key);
        // Senders choose the other keys, so keeping those would take memory without bound.
        if (field !== UNDECLARED) fields.set(key, field);
      }
      this.assign(instance, source, key, field, build);
    }
    return instance;
  }

  private assign(instance: PlainObject, source: PlainObject, key: string, field: Field, build: Build): void {
    const { options } = this;
    const { typeMetadata } = field;
    const given = source[key];
    let type: unknown;
    if (typeMetadata?.typeFunction) {
      type = typeMetadata.typeFunction({ newObject: instance, object: source, property: key });
    } else if (typeMetadata) {
      type = typeMetadata.reflectedType;
    } else if (options.enableImplicitConversion) {
      type = field.designType;
    }
    if (field.isReadOnly) return;
    let value = instance[key];
    if (value instanceof Function) return;

    if (given !== undefined || !options.exposeDefaultValues) {
      const declared = typeMetadata?.reflectedType as Class | undefined;
      value =
        declared && declared !== Array && Array.isArray(given)
          ? this.collect(given, type, declared, build)
          : this.convert(given, type, build);
      for (const transform of field.transforms) {
        value = transform({ value, key, obj: source, type: TransformationType.PLAIN_TO_CLASS, options });
        build.isIrregular ||= holdsPromiseOrGap(value);
      }
    }
    if (value !== undefined || options.exposeUnsetFields) instance[key] = value;
  }

  private delegate(value: unknown, type: unknown, build: Build): unknown {
    const transformer = new LinearTransformer(TransformationType.PLAIN_TO_CLASS, this.options);
    const converted = transformer.transform(undefined, value, type);
    build.isIrregular ||= holdsPromiseOrGap(converted);
    return converted;
  }

  private planOf(type: Class): Map<string, Field> | null {
    let plan = this.plans.get(type);
    if (plan === undefined) {
      plan = this.isEnabled && isDescribedByFields(type) ? new Map<string, Field>() : null;
      this.plans.set(type, plan);
    }
    return plan;
  }
}
