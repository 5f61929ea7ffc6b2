import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { ValidationPipe } from '@nestjs/common';
import { Exclude, Expose, Type } from 'class-transformer';
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import { Allow, ArrayUnique, IsInt, IsString, ValidateNested } from 'class-validator';
import { PermanentError } from '../../lib/common/errors.js';
import { checkIncoming } from '../../lib/nest/validation/contract-check.js';
import { FastValidationPipe } from '../../lib/nest/validation/fast-validation.pipe.js';
import { HandlerValidator } from '../../lib/nest/validation/handler-validator.js';
import { Line, Loose } from './validation/dtos.js';
import { bodyOf, outcomeOf } from './validation/outcome.js';

const wide = (count: number, more = {}) => ({
  ...Object.fromEntries(Array.from({ length: count }, (_, at) => [`k${at}`, at])),
  ...more,
});

class Renamed {
  @Expose({ name: 'full_name' }) @IsString() name: string;
  @Exclude() k7: number;
}

@Exclude()
class Closed {
  @Expose() @IsInt() k500: number;
  @Expose() @IsInt() k1: number;
}

class Holder {
  @ValidateNested() @Type(() => Renamed) members: Renamed[];
}

afterEach(() => {
  jest.restoreAllMocks();
});

describe('an object with very many keys', () => {
  /** class-transformer's time grows with the square of the most keys that it is shown at once. */
  function watchWidth() {
    const getKeys = jest.spyOn(TransformOperationExecutor.prototype, 'getKeys');
    return () => Math.max(0, ...getKeys.mock.calls.map(([, object]: any[]) => Object.keys(object).length));
  }

  it.each([
    ['a DTO with a plan', Line, { transform: true }, () => wide(12_000, { sku: 'a' })],
    ['a DTO with @Expose', Renamed, { transform: true }, () => wide(12_000, { full_name: 'a' })],
    ['a list of nested DTOs', Holder, { transform: true }, () => ({ members: [wide(12_000, { full_name: 'a' })] })],
    ['an untyped member', Renamed, { transform: true }, () => ({ full_name: 'a', extra: [wide(12_000)] })],
    ['transform groups', Line, { transformOptions: { groups: ['a'] } }, () => wide(12_000, { sku: 'a' })],
    ['a result made plain again', Line, { stopAtFirstError: true }, () => wide(12_000, { sku: 'a' })],
  ])('is accepted in linear time for %s', async (_name, type, options, payload) => {
    const widest = watchWidth();
    const result = await new FastValidationPipe(options).transform(payload(), bodyOf(type));
    expect(JSON.stringify(result)).toContain('"k11999":11999');
    expect(widest()).toBeLessThanOrEqual(256);
  });

  it.each([Renamed, Closed])('is built as class-transformer builds it, for %p', async (type) => {
    const run = (pipe) => outcomeOf(pipe.transform({ name: 'b', ...wide(700, { full_name: 'a' }) }, bodyOf(type)));
    const outcome = await run(new FastValidationPipe({ transform: true }));
    expect(outcome.accepted).toBe(true);
    expect(outcome).toEqual(await run(new ValidationPipe({ transform: true })));
  });

  class Customised extends FastValidationPipe {
    override transform(value: any, metadata: any) {
      return super.transform(value, metadata);
    }
  }

  it.each([
    ['a list', new FastValidationPipe(), () => [wide(12_000)]],
    ['a date beside it', new FastValidationPipe(), () => wide(12_000, { at: new Date() })],
    ['a subclass', new Customised(), () => ({ list: Array.from({ length: 6 }, () => wide(2_000)) })],
  ])("is refused before it reaches Nest's own pipe: %s", async (_name, pipe, payload) => {
    const widest = watchWidth();
    const { response } = await pipe.transform(payload(), bodyOf(Loose)).catch((error) => error);
    expect(response.message).toEqual([expect.stringContaining('may have 10000 keys in all')]);
    expect(widest()).toBe(0);
  });

  it('is refused unread where a list stands for a DTO', () => {
    expect(() => checkIncoming(Line, [wide(80_000)])).toThrow('it is a list, where one Line object was expected');
  });
});

describe('a bigint', () => {
  const id = 1152921504606846977n;

  class Ids {
    @Allow() plain: unknown;
    @Allow() implicit: number;
    @Allow() @Type(() => Number) numbers: unknown[];
    @IsString() @Type(() => String) text: string;
  }
  class ExposedIds extends Ids {
    @Expose() other: unknown;
  }

  it.each([Ids, ExposedIds])('is never rounded by %p', (type) => {
    const payload = { plain: { deep: [id] }, implicit: id, numbers: [id, 2n ** 60n], text: id };
    expect(checkIncoming(type, payload, { transformOptions: { enableImplicitConversion: true } })).toMatchObject({
      plain: { deep: [id] },
      implicit: id,
      numbers: [id, 2 ** 60],
      text: '1152921504606846977',
    });
  });

  it('is refused by a rule for numbers, and not rounded to pass it', async () => {
    class Counted {
      @Type(() => Number) @IsInt() id: number;
    }
    await expect(checkIncoming(Counted, { id })).rejects.toThrow(PermanentError);
  });
});

describe('a long list under @ArrayUnique', () => {
  const LENGTH = 2_000;

  /** Each path gets a new class, which no other has prepared. */
  function listsDto() {
    class Lists {
      @ArrayUnique() ids: unknown[];
      @ArrayUnique((line) => line.sku) lines: unknown[];
    }
    return Lists;
  }

  const stockPipe = new ValidationPipe({ transform: true });
  const paths = {
    'the default pipe': (schema, payload) => checkIncoming(schema, payload),
    'a payload that the default pipe passes on': (schema, payload) =>
      checkIncoming(schema, { ...payload, at: new Date() }),
    "the app's stock pipe": (schema, payload) =>
      new HandlerValidator({ validate: true, message: { schema } } as any).payload(payload, stockPipe),
  };

  it.each(Object.keys(paths))('is judged as before, and not searched for each item, by %s', async (path) => {
    const schema = listsDto();
    const unique = Array.from({ length: LENGTH }, (_, at) => at);
    const accepts = async (ids, skus) =>
      (await outcomeOf(Promise.resolve(paths[path](schema, { ids, lines: skus.map((sku) => ({ sku })) })))).accepted;
    const { indexOf } = Array.prototype;
    let searches = 0;
    Array.prototype.indexOf = function (...args) {
      if (this.length >= LENGTH) searches++;
      return indexOf.apply(this, args);
    };
    try {
      expect(await accepts([...unique, '1'], unique)).toBe(true);
      expect(await accepts([...unique, 1], unique)).toBe(false);
      expect(await accepts(unique, [...unique, -0])).toBe(false);
      expect(await accepts([...unique, NaN], unique)).toBe(false);
    } finally {
      Array.prototype.indexOf = indexOf;
    }
    expect(searches).toBe(0);
  });
});
