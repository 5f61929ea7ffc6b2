// `@ArrayUnique()` calls `indexOf` for each item, so a list of a megabyte blocks the event loop for many seconds. Its
// identifier function is out of reach in a closure, so the rule stays, and gets a list whose `indexOf` is a look-up.
import { ARRAY_UNIQUE, getMetadataStorage } from 'class-validator';
import type { MetadataStorage, ValidatorConstraintInterface } from 'class-validator';

type Constraint = ReturnType<MetadataStorage['getTargetValidatorConstraints']>[number];

/** Below this length a search costs less than an index. */
const INDEXED_FROM = 100;

const indexes = new WeakMap<object, Map<unknown, number>>();
let constraintsSeen = 0;

/** For a list that no longer changes. Its `map` gives a list of this class too. */
class IndexedList extends Array<unknown> {
  override indexOf(item: unknown, from?: number): number {
    if (from !== undefined) return super.indexOf(item, from);
    let index = indexes.get(this);
    if (!index) {
      indexes.set(this, (index = new Map<unknown, number>()));
      for (let at = this.length - 1; at >= 0; at--) if (at in this) index.set(this[at], at);
    }
    return Number.isNaN(item) ? -1 : (index.get(item) ?? -1);
  }
}

/** Makes each `@ArrayUnique()` that is declared by now take linear time, in any pipe. No verdict changes. */
export function indexUniqueLists(): void {
  const constraints: unknown = Reflect.get(getMetadataStorage(), 'constraintMetadatas');
  if (!(constraints instanceof Map) || constraints.size === constraintsSeen) return;
  const added = [...(constraints as Map<unknown, Constraint[]>).values()].slice(constraintsSeen).flat();
  constraintsSeen = constraints.size;
  for (const { name, target } of added) {
    if (name === ARRAY_UNIQUE) indexListsFor(target.prototype as ValidatorConstraintInterface);
  }
}

/** Each use of the decorator has a class of its own, whose prototype this is. */
function indexListsFor(rule: ValidatorConstraintInterface): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called with its `this`
  const { validate } = rule;
  rule.validate = function (value: unknown, args) {
    const isLong = Array.isArray(value) && value.length >= INDEXED_FROM;
    return validate.call(this, isLong ? Object.setPrototypeOf(value.slice(), IndexedList.prototype) : value, args);
  };
}
