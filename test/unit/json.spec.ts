import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { decodeBody, encodeBody } from '../../lib/wire/body.js';
import { parseJson, stringifyJson } from '../../lib/wire/json.js';
import { keyText } from '../../lib/wire/key-text.js';

const seeded = { seed: 11, numRuns: 200 };
const rules = { maxBodyBytes: 2 ** 24, maxDepth: 64 };
const decode = (text) => decodeBody(Buffer.from(text), {}, rules);
const past53Bits = fc.tuple(fc.bigInt(2n ** 53n, 2n ** 1100n), fc.constantFrom(1n, -1n)).map(([n, sign]) => n * sign);

describe('an integer past 2^53', () => {
  it('arrives as a bigint, wherever it stands, and is published as it came', async () => {
    const property = fc.property(past53Bits, fc.constantFrom('#', '[1,#]', '{"a":{"b":[#]},"c":0.5}'), (n, shape) => {
      const text = shape.replace('#', String(n));
      expect(encodeBody(decode(text)).body.toString()).toBe(text);
      expect(decode(`{"id":${n}}`)).toEqual({ id: n });
    });
    await fc.assert(property, seeded);
  });

  it('leaves every other value as JSON.parse reads it', async () => {
    const text = '[9007199254740991,-9007199254740991,1e21,1.5e300,9007199254740993.5,"9007199254740993",-0]';
    expect(decode(text)).toEqual(JSON.parse(text));
    const beside = fc.property(fc.json(), (json) => {
      fc.pre(!/\d{16}/.test(json));
      expect(parseJson(`[9007199254740993,${json}]`)).toEqual([9007199254740993n, JSON.parse(json)]);
    });
    await fc.assert(beside, seeded);
  });

  it('is told from the digits in strings, names, fractions and exponents', () => {
    const rest = String.raw`{"9007199254740993":"\\","b":"\":9007199254740993,","c":[0.90071992547409931,1e-0000000000000001]}`;
    expect(decode(`[${rest},-9007199254740993.00]`)).toEqual([JSON.parse(rest), -9007199254740993n]);
  });

  it('changes nothing about repeated keys and __proto__', () => {
    const value: any = decode('{"id":9007199254740993,"a":1,"a":null,"__proto__":{"admin":true}}');
    expect([value.a, value.admin, Object.keys(value)]).toEqual([null, undefined, ['id', 'a', '__proto__']]);
  });

  it('is written beside dates, gaps and toJSON as JSON.stringify writes them', () => {
    const rest = { at: new Date(0), gap: undefined, list: [undefined, NaN], own: { toJSON: () => 'x' } };
    expect(stringifyJson({ id: 5n, ...rest })).toBe(JSON.stringify({ id: 5, ...rest }));
    const cycle: any = { id: 5n };
    cycle.self = cycle;
    expect(() => stringifyJson(cycle)).toThrow('circular');
  });

  it('is refused past a stated length', () => {
    expect(() => decode('9'.repeat(1_000_000))).toThrow('the body has an integer of over 4096 digits');
  });
});

it('finds the same nesting in a large text as in a small one', async () => {
  const depthOf = (value) =>
    typeof value === 'object' && value ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;
  const padding = ' '.repeat(2 ** 21);
  const property = fc.property(fc.json({ depthSize: 'large', maxDepth: 6 }), fc.nat(4), (text, levels) => {
    for (const sized of [text, text + padding]) {
      const parse = () => parseJson(sized, levels);
      if (depthOf(JSON.parse(text)) > levels) expect(parse).toThrow(`nests deeper than ${levels} levels`);
      else parse();
    }
  });
  await fc.assert(property, { ...seeded, numRuns: 40 });
  expect(() => decode('['.repeat(4_000_000))).toThrow('the body nests deeper than 64');
});

describe('a key', () => {
  it('is the text of a string, a number or a bigint', () => {
    const keys = ['Köln', 0, 12.5, 2 ** 53 - 1, 1152921504606846977n, '\udcff'].map(keyText);
    expect(keys).toEqual(['Köln', '0', '12.5', '9007199254740991', '1152921504606846977', '\udcff']);
  });

  it('is not trusted where it is empty, or where several values decode to it', () => {
    const changed = [Buffer.of(0xff).toString(), Number('1152921504606846977'), Number('0.12345678901234567891')];
    for (const value of [undefined, null, '', NaN, Infinity, ...changed]) expect(keyText(value)).toBeUndefined();
  });

  it('is refused where it is of another type', () => {
    for (const value of [{}, [1], true]) expect(() => keyText(value)).toThrow('is not a key');
  });
});
