import { TransformationType } from 'class-transformer';
import type { TypeMetadata } from 'class-transformer';
import { getMetadataStorage, ValidationTypes } from 'class-validator';
import { defined } from '../common/schema.js';
import type { DtoClass } from '../contract/define-message.js';
import { storage } from '../contract/transformer-storage.js';
import type { JsonSchema, Reference } from './document.js';
import { ruleSchema } from './rule-schema.js';
import type { DtoConverter, Rule } from './rule-schema.js';
import type { Section } from './section.js';

const { PLAIN_TO_CLASS } = TransformationType;
const COERCED: readonly unknown[] = [String, Number, Boolean, Date, Buffer];
const LIST: JsonSchema = { type: 'array' };

interface Property {
  readonly schema: JsonSchema;
  readonly refusesAbsence: boolean;
}

/** Describes the JSON that DTOs accept under the default options. Where it cannot be exact, it accepts more. */
export class DtoSchemas {
  constructor(
    private readonly convert: DtoConverter,
    private readonly schemas: Section<JsonSchema>,
  ) {}

  refTo(type: DtoClass): Reference {
    return this.schemas.ref(this.schemas.add(type, type.name, () => this.describe(type)));
  }

  private describe(type: DtoClass): JsonSchema {
    const validation = getMetadataStorage();
    const rules = validation.groupByPropertyName(validation.getTargetValidationMetadatas(type, '', false, false));
    const defaults = new type() as Record<string, unknown>;
    const properties = new Map(
      Object.entries(rules)
        .filter(([name]) => isRead(type, name))
        .map(([name, own]) => [name, this.property(type, name, own)]),
    );
    const wireName = (name: string): string => storage.findExposeMetadata(type, name)?.options.name ?? name;
    // This pass through the converter adds what its `@JSONSchema` decorators say.
    const [annotated] = Object.values(
      this.convert(
        [...properties.keys()].map((propertyName) => ({ target: type, propertyName, type: 'described' })),
        { additionalConverters: { described: ({ propertyName }: Rule) => properties.get(propertyName)?.schema } },
      ),
    );
    const required = [...properties].filter(([name, one]) => one.refusesAbsence && defaults[name] === undefined);
    return {
      ...annotated,
      type: 'object',
      properties: Object.fromEntries(
        Object.entries(annotated?.properties ?? {}).map(([name, schema]) => [wireName(name), schema]),
      ),
      required: required.length ? required.map(([name]) => wireName(name)) : undefined,
    };
  }

  private property(type: DtoClass, name: string, rules: readonly Rule[]): Property {
    const ofKind = (...kinds: string[]): Rule[] => rules.filter((rule) => kinds.includes(rule.type));
    const typed = storage.findTypeMetadata(type, name);
    const memberType = staticType(typed);
    const isMap = typed?.reflectedType === Map;
    const isTransformed = storage.findTransformMetadatas(type, name, PLAIN_TO_CLASS).length > 0;
    const checks = ofKind(ValidationTypes.CUSTOM_VALIDATION, ValidationTypes.IS_DEFINED).map((rule) => ({
      rule,
      ...(rule.validateIf || isMap ? { schema: {}, isExact: false } : ruleSchema(rule, this.convert)),
    }));
    const merged = (each: boolean): JsonSchema =>
      Object.assign({}, ...checks.filter(({ rule }) => rule.each === each).map(({ schema }) => schema)) as JsonSchema;

    let schema = merged(false);
    if (ofKind(ValidationTypes.NESTED_VALIDATION).length) {
      const member = this.nested(typed, memberType);
      // class-validator descends into lists at any depth, whatever the property's type.
      if (isMap) schema = anyOf({ type: 'object', additionalProperties: anyOf(member, LIST) }, LIST);
      else if (schema.type === 'object') schema = member;
      else schema = oneOrList(schema, member, anyOf(member, LIST));
    } else if (Object.keys(merged(true)).length) {
      schema = oneOrList(schema, merged(true), merged(true));
    }

    const conditions = ofKind(ValidationTypes.CONDITIONAL_VALIDATION);
    if (conditions.some((rule) => rule.name !== 'isOptional')) {
      schema = anyOf(schema, { description: 'Anything, where the condition for checking it does not hold.' });
    } else if (isTransformed || COERCED.includes(memberType)) {
      schema = anyOf(schema, { description: 'Anything that the receiver converts to a valid value.' });
    } else if (conditions.length) {
      schema = anyOf(schema, { type: 'null' });
    }
    const inexact = checks.filter(({ isExact }) => !isExact).map(({ rule }) => rule.name || 'a custom rule');
    const isFilled = isTransformed && storage.findExposeMetadata(type, name) !== undefined;
    return {
      schema: {
        ...schema,
        ...defined({ description: inexact.length ? `Must pass ${inexact.join(', ')}.` : undefined }),
      },
      refusesAbsence: !conditions.length && !isFilled && checks.some((check) => Object.keys(check.schema).length > 0),
    };
  }

  private nested(typed: TypeMetadata | undefined, memberType: unknown): JsonSchema {
    const subTypes = typed?.options?.discriminator?.subTypes.map(({ value }) => value) ?? [];
    return anyOf(
      ...[...subTypes, memberType].map((type) =>
        typeof type === 'function' && type !== Object ? { ...this.refTo(type as DtoClass) } : { type: 'object' },
      ),
    );
  }
}

/** Whether class-transformer takes this property from the payload. */
function isRead(type: DtoClass, name: string): boolean {
  const accessor = Object.getOwnPropertyDescriptor(type.prototype, name);
  return (
    (!accessor || accessor.set !== undefined) &&
    !storage.getExcludedProperties(type, PLAIN_TO_CLASS).includes(name) &&
    (storage.getStrategy(type) !== 'excludeAll' || storage.findExposeMetadata(type, name) !== undefined)
  );
}

/** Undefined where `@Type` picks a class by looking at the payload. */
function staticType(typed: TypeMetadata | undefined): unknown {
  if (!typed?.typeFunction) return typed?.reflectedType;
  return typed.typeFunction.length === 0 ? typed.typeFunction() : undefined;
}

/** A rule for each member judges a value that is no list as one member. */
function oneOrList(own: JsonSchema, one: JsonSchema, items: JsonSchema): JsonSchema {
  return own.type === 'array' ? { ...own, items } : anyOf(one, { ...LIST, items });
}

function anyOf(...schemas: JsonSchema[]): JsonSchema {
  const choices = schemas.flatMap((schema) => (schema.anyOf as JsonSchema[] | undefined) ?? schema);
  return choices.length === 1 ? (choices[0] as JsonSchema) : { anyOf: choices };
}
