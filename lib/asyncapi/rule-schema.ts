import type { MetadataStorage } from 'class-validator';
import type { JsonSchema } from './document.js';

export type Rule = ReturnType<MetadataStorage['getTargetValidationMetadatas']>[number];

/** `validationMetadataArrayToSchemas` of class-validator-jsonschema, which gives a schema for each class. */
export type DtoConverter = (rules: Partial<Rule>[], options?: object) => Record<string, JsonSchema>;

export interface RuleSchema {
  /** Accepts at least what the rule accepts. */
  readonly schema: JsonSchema;
  /** Whether it says all that the rule does. */
  readonly isExact: boolean;
}

const CONVERTED_EXACTLY = new Set(
  `isBoolean isNumber isInt isString isArray isObject isPositive isNegative min max minLength maxLength isLength
   isUuid arrayNotEmpty arrayMinSize arrayMaxSize isDefined`.split(/\s+/),
);

class Subject {}

/**
 * The converter's schema for many rules refuses values that class-validator accepts: a time with no fraction, a URL
 * with no protocol, a member of a numeric enum. Of such a schema only the type is kept.
 */
export function ruleSchema({ name = '', constraints = [] }: Rule, convert: DtoConverter): RuleSchema {
  const first: unknown = constraints[0];
  switch (name) {
    case 'isEnum':
      return enumOf(Object.values(first as object));
    case 'isIn':
      return enumOf(first as unknown[]);
    case 'equals':
      return enumOf([first]);
    case 'isNotEmpty':
      return { schema: { not: { enum: ['', null] } }, isExact: true };
    case 'isDate':
    case 'isDateString':
    case 'isIso8601':
      return { schema: { type: 'string' }, isExact: false };
    case 'notEquals':
    case 'isNotIn':
    case 'minDate':
    case 'maxDate':
      return { schema: {}, isExact: false };
  }
  const rule = { target: Subject, propertyName: 'value', type: name, constraints };
  const schema = (convert([rule]).Subject?.properties as Record<string, JsonSchema>).value ?? {};
  const isExact = CONVERTED_EXACTLY.has(name) || (name === 'matches' && isPortable(first));
  return { schema: isExact ? schema : schema.type ? { type: schema.type } : {}, isExact };
}

function enumOf(values: unknown[]): RuleSchema {
  const isExact = values.every((value) => value === null || ['string', 'number', 'boolean'].includes(typeof value));
  if (!isExact || values.length === 0) return { schema: {}, isExact: false };
  const type = values.every((value) => typeof value === 'string') ? { type: 'string' } : undefined;
  return { schema: { ...type, enum: [...new Set(values)] }, isExact };
}

/** JSON Schema's patterns have no flags, and are read in Unicode mode. */
function isPortable(pattern: unknown): boolean {
  if (!(pattern instanceof RegExp) || /[imsv]/.test(pattern.flags)) return false;
  try {
    return Boolean(new RegExp(pattern.source, 'u'));
  } catch {
    return false;
  }
}
