import { getMetadataStorage, ValidationTypes } from 'class-validator';
import type { MetadataStorage, ValidatorConstraintInterface, ValidatorOptions } from 'class-validator';
import type { Class } from './transformer-metadata.js';
import { indexUniqueLists } from './unique-lists.js';

type Metadata = ReturnType<MetadataStorage['getTargetValidationMetadatas']>[number];
type Constraint = ReturnType<MetadataStorage['getTargetValidatorConstraints']>[number];
type Condition = (object: object, value: unknown) => unknown;

/** One decorator, with the constraint that class-validator registered for it. */
export interface Rule {
  readonly each: boolean;
  readonly constraints: unknown[];
  /** The decorator's own `validateIf` option, which class-validator has from 0.15. */
  readonly condition: Condition | undefined;
  readonly constraint: Constraint;
  /** Whether the constraint's instance may be kept. The app's own classes come from its container on every use. */
  readonly isStateless: boolean;
  validator: ValidatorConstraintInterface | undefined;
}

export interface PropertyPlan {
  readonly name: string;
  /** From `@IsOptional` and `@ValidateIf`. */
  readonly conditions: readonly Condition[];
  /** From `@IsDefined`, which the options that skip missing values do not skip. */
  readonly presenceRules: readonly Rule[];
  readonly rules: readonly Rule[];
  /** class-validator descends once for each `@ValidateNested`. */
  readonly descents: number;
}

export interface RulePlan {
  readonly className: string;
  readonly properties: readonly PropertyPlan[];
  /** class-validator's own grouping, by which it tells whether a key is on the whitelist. */
  readonly metadataByProperty: Readonly<Record<string, readonly unknown[]>>;
}

/** Reads what class-validator would look up for every instance of a class. */
export function planRules(type: Class, options: ValidatorOptions): RulePlan {
  indexUniqueLists();
  const storage = getMetadataStorage();
  const { always = false, strictGroups = false, groups } = options;
  const metadataByProperty = storage.groupByPropertyName(
    storage.getTargetValidationMetadatas(type, type.name, always, strictGroups, groups),
  );
  const properties = Object.entries(metadataByProperty).map(([name, metadatas]): PropertyPlan => {
    const ofKind = (kind: string): Metadata[] => metadatas.filter((metadata) => metadata.type === kind);
    return {
      name,
      conditions: ofKind(ValidationTypes.CONDITIONAL_VALIDATION).map(({ constraints }) => constraints[0] as Condition),
      presenceRules: ofKind(ValidationTypes.IS_DEFINED).flatMap(toRules),
      rules: ofKind(ValidationTypes.CUSTOM_VALIDATION).flatMap(toRules),
      descents: ofKind(ValidationTypes.NESTED_VALIDATION).length,
    };
  });
  return { className: type.name, properties, metadataByProperty };
}

function toRules(metadata: Metadata): Rule[] {
  return getMetadataStorage()
    .getTargetValidatorConstraints(metadata.constraintCls)
    .map((constraint) => ({
      each: metadata.each,
      constraints: metadata.constraints,
      condition: metadata.validateIf,
      constraint,
      // `registerDecorator` wraps a validator object, as every built-in rule has, in a class of this name.
      isStateless: constraint.target.name === 'CustomConstraint' && constraint.name === metadata.name,
      validator: undefined,
    }));
}
