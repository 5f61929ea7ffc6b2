import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { ValidationPipe } from '@nestjs/common';
import type { ValidationPipeOptions } from '@nestjs/common';
import { Validator } from 'class-validator';
import * as fc from 'fast-check';
import { FastValidationPipe } from '../../lib/nest/validation/fast-validation.pipe.js';
import { InstanceBuilder } from '../../lib/nest/validation/instance-builder.js';
import { calls, Delegating, Irregular, Signup } from './validation/dtos.js';
import { bodyOf, fingerprint, outcomeOf } from './validation/outcome.js';
import { clone, mutated, validPayloads } from './validation/payloads.js';

const seed = 20_240_611;
const rawErrors = { exceptionFactory: (errors: unknown) => errors, validationError: { target: true, value: true } };
const optionSets: Record<string, ValidationPipeOptions> = {
  'no options': {},
  transform: { transform: true },
  whitelist: { transform: true, whitelist: true, ...rawErrors },
  'whitelist without transform': { whitelist: true },
  forbidding: { transform: true, whitelist: true, forbidNonWhitelisted: true, forbidUnknownValues: true },
  'skipping missing values': { transform: true, skipMissingProperties: true, stopAtFirstError: true },
  'skipping null': { transform: true, skipNullProperties: true, strictGroups: true, errorHttpStatusCode: 422 },
  'skipping undefined': { transform: true, skipUndefinedProperties: true, exceptionFactory: (errors) => errors },
  groups: { transform: true, groups: ['admin'], transformOptions: { groups: ['admin'] } },
  'groups with always': { transform: true, groups: ['other'], always: true },
  'implicit conversion': { transform: true, transformOptions: { enableImplicitConversion: true } },
  'default values': { transform: true, transformOptions: { exposeDefaultValues: true, exposeUnsetFields: false } },
};

async function observe(pipe: ValidationPipe, type: unknown, payload: unknown) {
  const input = clone(payload);
  calls.length = 0;
  const outcome = await outcomeOf(pipe.transform(input, bodyOf(type)));
  // Rules run again to word a failure. Transforms never do.
  const seen = calls.filter((call) => outcome.accepted || call.startsWith('transform'));
  return { ...outcome, calls: seen, input: fingerprint(input) };
}

afterEach(() => {
  jest.restoreAllMocks();
});

describe('FastValidationPipe against ValidationPipe', () => {
  it.each(Object.entries(optionSets))('gives the same outcome with %s', async (_name, options) => {
    const stock = new ValidationPipe(options);
    const fast = new FastValidationPipe(options);
    const validations = jest.spyOn(Validator.prototype, 'validate');
    const served = { byPlan: 0, refused: 0 };

    for (const [type, valid] of validPayloads) {
      const property = fc.property(mutated(valid), async (payload) => {
        const expected = await observe(stock, type, payload);
        validations.mockClear();
        expect(await observe(fast, type, payload)).toEqual(expected);
        if (!expected.accepted) served.refused++;
        else if (validations.mock.calls.length === 0) served.byPlan++;
      });
      await fc.assert(property, { seed, numRuns: 50 });
    }

    expect(served.byPlan).toBeGreaterThan(100);
    expect(served.refused).toBeGreaterThan(10);
    expect(({} as any).polluted).toBeUndefined();
  });

  it('gives the same outcome for payloads that are no object, and for types that are no DTO', async () => {
    const types = fc.constantFrom<unknown>(...validPayloads.keys(), undefined, Object, String, Number, Array);
    const property = fc.property(
      types,
      fc.option(fc.jsonValue(), { nil: undefined }),
      fc.boolean(),
      async (type, payload, transform) => {
        const expected = await observe(new ValidationPipe({ transform }), type, payload);
        expect(await observe(new FastValidationPipe({ transform }), type, payload)).toEqual(expected);
      },
    );
    await fc.assert(property, { seed, numRuns: 200 });
  });
});

describe('a plan', () => {
  const covered = [...validPayloads].filter(([type]) => type !== Irregular);

  it.each(covered.map(([type, valid]) => ({ name: type.name, type, valid })))(
    'serves every valid $name itself',
    async ({ type, valid }) => {
      const validations = jest.spyOn(Validator.prototype, 'validate');
      const builds = jest.spyOn(InstanceBuilder.prototype as any, 'delegate');

      for (const whitelist of [false, true]) {
        const pipe = new FastValidationPipe({ transform: true, whitelist });
        for (const payload of await fc.sample(valid, { seed, numRuns: 30 })) {
          const result = pipe.check(payload, bodyOf(type));
          expect(result instanceof Promise).toBe(type === Signup);
          expect(await result).toBeInstanceOf(type);
        }
      }

      expect(validations).not.toHaveBeenCalled();
      const builtByStock = new Set(builds.mock.calls.map(([, built]: any[]) => built.name));
      expect([...builtByStock]).toEqual(type === Delegating ? ['Renamed', 'Owner', 'Stock', 'Buffer'] : []);
    },
  );
});
