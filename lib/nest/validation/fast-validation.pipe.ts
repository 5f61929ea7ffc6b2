import { Injectable, Optional, ValidationPipe } from '@nestjs/common';
import type { ArgumentMetadata, ValidationPipeOptions } from '@nestjs/common';
import { plainToInstance, TransformationType } from 'class-transformer';
import { validate } from 'class-validator';
import { InstanceBuilder } from './instance-builder.js';
import { LinearTransformer } from './linear-transformer.js';
import { isPlainData, isPlainObject } from './plain-data.js';
import type { PlainObject } from './plain-data.js';
import { RuleRunner } from './rule-runner.js';
import { seesDecorators, withDefaults } from './transformer-metadata.js';
import type { Class } from './transformer-metadata.js';
import { indexUniqueLists } from './unique-lists.js';
import { widthViolation } from './wide-objects.js';

/** The stock pipe's steps that receive the built instance. Early releases of Nest 11 have only `validate`. */
const INSTANCE_HOOKS: readonly string[] = ['closeArrayGaps', 'findNestedBinaryValues', 'validate'];

/** The steps that a plan stands in for. A subclass that overrides one gets the stock path. */
const REPLACED_HOOKS: readonly string[] = [
  ...INSTANCE_HOOKS,
  'isBinary',
  'isPrimitive',
  'loadTransformer',
  'loadValidator',
  'stripProtoKeys',
  'toEmptyIfNil',
  'toNestedBinaryError',
];

interface Planner {
  readonly builder: InstanceBuilder;
  readonly runner: RuleRunner;
}

class StandIn {}

/**
 * Nest's `ValidationPipe`, with the same options, results and exceptions, which reads each DTO's decorators once
 * instead of once per payload.
 */
@Injectable()
export class FastValidationPipe extends ValidationPipe {
  private readonly hasOtherPackages: boolean;
  /** Made on first use, after a subclass's constructor has run; `null` where no plan can be trusted. */
  private planner: Planner | null | undefined;

  constructor(@Optional() options?: ValidationPipeOptions) {
    super(options);
    this.hasOtherPackages =
      !provides(options?.validatorPackage, 'validate', validate) ||
      !provides(options?.transformerPackage, 'plainToInstance', plainToInstance);
  }

  override transform(value: unknown, metadata: ArgumentMetadata): ReturnType<ValidationPipe['transform']> {
    return this.getPlanner() ? Promise.resolve(this.check(value, metadata)) : this.transformAsStock(value, metadata);
  }

  /**
   * As `transform`, but returns the result itself when the payload is accepted without waiting for anything, and a
   * promise otherwise. It never throws: every failure is a rejected promise.
   */
  check(value: unknown, metadata: ArgumentMetadata): unknown {
    try {
      const planner = this.getPlanner();
      return planner ? this.followPlan(planner, value, metadata) : this.transform(value, metadata);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private followPlan({ builder, runner }: Planner, value: unknown, given: ArgumentMetadata): unknown {
    const metadata = this.expectedType ? { ...given, metatype: this.expectedType } : given;
    const type = metadata.metatype as Class | undefined;
    if (!type || !this.toValidate(metadata)) {
      return this.isTransformEnabled ? this.transformPrimitive(value, metadata) : value;
    }
    if (typeof type !== 'function' || !this.admit(value)) return this.transformAsStock(value, metadata);

    const { instance, isIrregular } = builder.build(type, value);
    if (instance.constructor !== type) return this.transformAsStock(value, metadata);

    const verdict = !isIrregular && runner.accepts(instance);
    if (verdict === true) return this.toResult(instance, value);
    return Promise.resolve(verdict).then(async (isAccepted) => {
      if (!isAccepted) await this.judgeAsStock(instance, metadata);
      return this.toResult(instance, value);
    });
  }

  private async transformAsStock(value: unknown, metadata: ArgumentMetadata): Promise<unknown> {
    const isValidated = this.toValidate({ ...metadata, metatype: this.expectedType ?? metadata.metatype });
    const violation = isValidated && widthViolation(value);
    if (violation) throw await this.exceptionFactory([violation]);
    indexUniqueLists();
    return super.transform(value, metadata);
  }

  /** Whether a plan can read the payload, once Nest has stripped it of `__proto__` and its like. */
  private admit(value: unknown): value is PlainObject {
    if (!isPlainObject(value)) return false;
    if (isPlainData(value)) return true;
    this.stripProtoKeys(value);
    return isPlainData(value);
  }

  /**
   * Rejects as the installed `ValidationPipe` does for this instance. That pipe builds an empty stand-in, and its
   * later steps get the instance in its place. Building the payload again would run each `@Transform` twice, and
   * class-transformer takes quadratic time in the number of an object's keys.
   */
  private async judgeAsStock(instance: object, metadata: ArgumentMetadata): Promise<void> {
    const view = Object.create(this) as PlainObject;
    view.expectedType = StandIn;
    view.toValidate = (): boolean => true;
    view.exceptionFactory = this.exceptionFactory.bind(this);
    for (const name of INSTANCE_HOOKS) {
      const hook = Reflect.get(this, name) as (...args: unknown[]) => unknown;
      view[name] = (subject: unknown, ...rest: unknown[]): unknown =>
        hook.call(this, subject instanceof StandIn ? instance : subject, ...rest);
    }
    await super.transform.call(view, {}, metadata);
  }

  private toResult(instance: object, value: PlainObject): unknown {
    if (this.isTransformEnabled) return instance;
    // The stock pipe returns the payload itself unless it was given a validator option. It sets one of its own.
    if (Object.keys(this.validatorOptions).length <= 1) return value;
    const transformer = new LinearTransformer(TransformationType.CLASS_TO_PLAIN, withDefaults(this.transformOptions));
    return transformer.transform(undefined, instance, undefined);
  }

  private getPlanner(): Planner | null {
    if (this.planner === undefined) {
      // An override of `transform` may change the options from one call to the next.
      const isCustomised =
        this.hasOtherPackages ||
        !seesDecorators() ||
        this.transform !== FastValidationPipe.prototype.transform ||
        REPLACED_HOOKS.some((name) => Reflect.get(this, name) !== Reflect.get(ValidationPipe.prototype, name));
      this.planner = isCustomised
        ? null
        : { builder: new InstanceBuilder(this.transformOptions), runner: new RuleRunner(this.validatorOptions) };
    }
    return this.planner;
  }
}

/** Whether a package given as an option is the one that plans are read from. */
function provides(given: object | undefined, name: string, expected: unknown): boolean {
  return !given || Reflect.get(given, name) === expected;
}
