import * as fc from 'fast-check';
import * as dto from './dtos.js';

const shape = (required: object, optional: object = {}): fc.Arbitrary<any> =>
  fc.record({ ...required, ...optional } as any, { requiredKeys: Object.keys(required), noNullPrototype: true });
const list = (item: fc.Arbitrary<unknown>, minLength = 0) => fc.array(item, { minLength, maxLength: 3 });
const word = fc.constantFrom('ab', 'cde', ' fg ', 'hijk');
const count = fc.integer({ min: 1, max: 9 });

const customerFields = [{ name: word }, { email: fc.constantFrom('a@example.com', null) }] as const;
const customer = shape(...customerFields);
const line = shape({ sku: word }, { quantity: count });
const orderFields = { amount: count, customer, items: list(line, 1) };
const orderExtras = { tags: list(word), extra: shape({ deep: list(shape({ word })) }) };
const ruled = shape({ even: count.map((n) => n * 2) }, { triples: list(count.map((n) => n * 3)) });
const tree = (depth: number): fc.Arbitrary<unknown> =>
  shape({ id: count }, depth > 0 ? { children: list(tree(depth - 1)) } : {});

/** For each DTO, payloads that are valid under the default options. */
export const validPayloads = new Map<new () => object, fc.Arbitrary<any>>([
  [dto.Order, shape({ id: word, ...orderFields }, orderExtras)],
  [
    dto.RushOrder,
    fc.oneof(
      shape({ id: word, ...orderFields, delivery: fc.constant('post'), address: word, desk: word }),
      shape({ id: word, ...orderFields, delivery: fc.constant('pickup'), desk: word }),
    ),
  ],
  [dto.OrderPatch, shape({}, { ...orderFields, ...orderExtras })],
  [dto.Contact, shape({ id: word, items: orderFields.items, ...customerFields[0] }, customerFields[1])],
  [
    dto.Converted,
    shape(
      { at: fc.constantFrom('2020-02-02T00:00:00Z', 5), sizes: list(count.map(String)), label: count, flag: count },
      {
        code: word,
        count: count.map(String),
        unique: list(line),
        shout: word,
        note: fc.constantFrom('', 'x'),
        either: line,
      },
    ),
  ],
  [dto.Ruled, ruled],
  [dto.Signup, shape({ login: word, ruled }, { aliases: list(word) })],
  [dto.Tree, tree(3)],
  [dto.Grouped, shape({ secret: word, id: count, active: fc.boolean() })],
  [dto.Shadowed, shape({ name: word }, { computed: count, alias: word, describe: word, greet: word })],
  [
    dto.Loose,
    shape(
      { last: count },
      { untyped: shape({ word }), patch: fc.oneof(shape({ amount: count }), shape({ word })), grid: list(list(line)) },
    ),
  ],
  [
    dto.Delegating,
    shape({
      renamed: shape({ full_name: word, password: word }),
      owner: shape({ pet: shape({ kind: fc.constant('cat'), lives: fc.constant(9) }) }),
      stock: shape({ lines: shape({ a: line, b: line }) }),
      bytes: word,
    }),
  ],
  [dto.Irregular, shape({ first: count }, { later: count, sparse: count })],
]);

const key = fc.constantFrom(
  ...'__proto__ constructor prototype toString hasOwnProperty then length 0 7 inherited binary junk name'.split(' '),
);
const junk = fc.oneof(
  fc.constantFrom(null, undefined, true, false, 0, -1, 1.5, 13, '', '7', 'taken', 'too long a word'),
  fc
    .constantFrom('{}', '[]', '[null]', '[[]]', '[{}]', '["taken"]', '{"2":1}', '{"__proto__":{"polluted":1}}')
    .map((text) => JSON.parse(text)),
  fc.jsonValue({ maxDepth: 2 }),
);
const edit = fc.record({
  kind: fc.constantFrom('replace', 'remove', 'add'),
  place: fc.nat(),
  member: fc.nat(),
  key,
  junk,
});

/** A deep copy that keeps `undefined` and an own `__proto__` key. */
export function clone(value: any): any {
  if (Array.isArray(value)) return value.map(clone);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, clone(member)]));
}

function containersOf(value: any): any[] {
  return typeof value === 'object' && value !== null ? [value, ...Object.values(value).flatMap(containersOf)] : [];
}

/** Payloads with up to three members replaced, removed or added, at any depth. */
export function mutated(valid: fc.Arbitrary<unknown>) {
  return fc.tuple(valid, fc.array(edit, { maxLength: 3 })).map(([original, edits]) => {
    const payload = clone(original);
    for (const { kind, place, member, key, junk } of edits) {
      const containers = containersOf(payload);
      const container = containers[place % containers.length];
      const keys = Object.keys(container);
      const added = Array.isArray(container) ? container.length : key;
      const name = kind === 'add' ? added : (keys[member % keys.length] ?? added);
      if (kind === 'remove' && !Array.isArray(container)) delete container[name];
      else
        Object.defineProperty(container, name, {
          value: clone(junk),
          enumerable: true,
          writable: true,
          configurable: true,
        });
    }
    return payload;
  });
}
