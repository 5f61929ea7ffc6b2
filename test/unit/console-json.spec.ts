import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { indented } from '../../console-page/json-tokens.js';

describe("the console's indenting of JSON", () => {
  it('gives what JSON.stringify gives, however the text was spaced', async () => {
    const property = fc.property(
      fc.jsonValue({ maxDepth: 5, stringUnit: 'binary-ascii' }),
      fc.nat(4),
      (value, spaces) => {
        expect(indented(JSON.stringify(value, null, spaces))).toBe(JSON.stringify(value, null, 2));
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });

  it('keeps what parsing would change', () => {
    expect(indented('{"a":9007199254740993,"a":1.0e2,"b":"\\u0041"}')).toBe(
      '{\n  "a": 9007199254740993,\n  "a": 1.0e2,\n  "b": "\\u0041"\n}',
    );
  });

  it('grows in step with deep nesting', () => {
    expect(indented('['.repeat(20_000) + ']'.repeat(20_000)).length).toBeLessThan(60 * 40_000);
  });
});
