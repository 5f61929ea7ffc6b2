import type { ValidationArguments, ValidatorOptions } from 'class-validator';
import type { PlainObject } from './plain-data.js';
import { planRules } from './rule-plan.js';
import type { PropertyPlan, Rule, RulePlan } from './rule-plan.js';
import type { Class } from './transformer-metadata.js';

interface Run {
  /** The answers of async rules. */
  pending: PromiseLike<unknown>[] | undefined;
  /** Each object that lost keys to the whitelist, with its properties as they were. */
  stripped: [object: PlainObject, properties: PropertyDescriptorMap][] | undefined;
}

/** Calls an instance's constraints in class-validator's order and with its arguments, but builds no error. */
export class RuleRunner {
  private readonly plans = new WeakMap<Class, RulePlan>();

  constructor(private readonly options: ValidatorOptions) {}

  /**
   * `true` means that class-validator would find no error, and the whitelist has been applied. After `false` the
   * instance is as it was given, for class-validator to judge. Throws, or rejects with, what a rule does.
   */
  accepts(instance: object): boolean | Promise<boolean> {
    const run: Run = { pending: undefined, stripped: undefined };
    let hasPassed = false;
    try {
      hasPassed = this.acceptsObject(instance as PlainObject, run);
    } finally {
      // Nobody waits for these answers now, and a rejection among them must not go unhandled.
      if (!hasPassed && run.pending) void Promise.allSettled(run.pending);
    }
    if (!hasPassed) return refuse(run);
    return run.pending ? Promise.all(run.pending).then((answers) => answers.every(Boolean) || refuse(run)) : true;
  }

  private acceptsObject(object: PlainObject, run: Run): boolean {
    const type: unknown = object.constructor;
    if (typeof type !== 'function') return false;
    const plan = this.planOf(type as Class);
    if (plan.properties.length === 0 && this.options.forbidUnknownValues !== false) return false;
    if (this.options.whitelist && !this.applyWhitelist(object, plan, run)) return false;
    for (const property of plan.properties) {
      if (!this.acceptsProperty(object, plan, property, run)) return false;
    }
    return true;
  }

  private applyWhitelist(object: PlainObject, plan: RulePlan, run: Run): boolean {
    let isSaved = false;
    for (const key of Object.keys(object)) {
      if (plan.metadataByProperty[key]?.length) continue;
      if (this.options.forbidNonWhitelisted) return false;
      if (!isSaved) (run.stripped ??= []).push([object, Object.getOwnPropertyDescriptors(object)]);
      isSaved = true;
      delete object[key];
    }
    return true;
  }

  private acceptsProperty(object: PlainObject, plan: RulePlan, property: PropertyPlan, run: Run): boolean {
    const value = object[property.name];
    let applies = true;
    for (const condition of property.conditions) if (!condition(object, value)) applies = false;
    if (!applies) return true;

    for (const rule of property.presenceRules) {
      if (!passes(rule, object, plan.className, property.name, value, run)) return false;
    }
    if (this.skips(value)) return true;
    for (const rule of property.rules) {
      if (!passes(rule, object, plan.className, property.name, value, run)) return false;
    }
    return property.descents === 0 || this.acceptsNested(value, property.descents, run);
  }

  private acceptsNested(value: unknown, descents: number, run: Run): boolean {
    if (value === undefined || this.skips(value)) return true;
    if (!(value instanceof Object) || ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return false;
    const members = membersOf(value);
    for (let descent = 0; descent < descents; descent++) {
      if (members) {
        for (const member of members) if (!this.acceptsNested(member, descents, run)) return false;
      } else if (!this.acceptsObject(value as PlainObject, run)) {
        return false;
      }
    }
    return true;
  }

  private skips(value: unknown): boolean {
    if (value !== undefined && value !== null) return false;
    const { skipMissingProperties, skipNullProperties, skipUndefinedProperties } = this.options;
    return skipMissingProperties === true || (value === null ? skipNullProperties : skipUndefinedProperties) === true;
  }

  private planOf(type: Class): RulePlan {
    let plan = this.plans.get(type);
    if (plan === undefined) this.plans.set(type, (plan = planRules(type, this.options)));
    return plan;
  }
}

function passes(rule: Rule, object: object, targetName: string, property: string, value: unknown, run: Run): boolean {
  if (rule.condition && !rule.condition(object, value)) return true;
  const args: ValidationArguments = { targetName, property, object, value, constraints: rule.constraints };
  const members = rule.each ? membersOf(value) : undefined;
  if (!members) return ask(rule, value, args, run);
  for (const member of members) if (!ask(rule, member, args, run)) return false;
  return true;
}

/** An answer that is still to come counts as a pass for now. */
function ask(rule: Rule, value: unknown, args: ValidationArguments, run: Run): boolean {
  const validator = rule.isStateless ? (rule.validator ??= rule.constraint.instance) : rule.constraint.instance;
  const answer: unknown = validator.validate(value, args);
  if (typeof answer === 'object' && typeof (answer as PlainObject | null)?.then === 'function') {
    (run.pending ??= []).push(answer as PromiseLike<unknown>);
  }
  return Boolean(answer);
}

function membersOf(value: unknown): unknown[] | undefined {
  if (Array.isArray(value)) return value as unknown[];
  return value instanceof Set || value instanceof Map ? [...(value.values() as Iterable<unknown>)] : undefined;
}

/** Restores the keys that the whitelist removed, in their order, so that class-validator sees the payload as it came. */
function refuse(run: Run): false {
  for (const [object, properties] of run.stripped?.reverse() ?? []) {
    for (const key of Object.keys(object)) Reflect.deleteProperty(object, key);
    Object.defineProperties(object, properties);
  }
  return false;
}
