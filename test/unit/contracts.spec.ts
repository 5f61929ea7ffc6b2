import 'reflect-metadata';
import { describe, expect, it } from '@jest/globals';
import { type } from 'arktype';
import { Type } from 'class-transformer';
import { IsDate } from 'class-validator';
import { build } from 'esbuild';
import * as v from 'valibot';
import { z } from 'zod';
import { PermanentError } from '../../lib/common/errors.js';
import { defineMessage } from '../../lib/contract/index.js';
import { checkIncoming, checkOutgoing } from '../../lib/nest/validation/contract-check.js';
import { Line, OrderPatch } from './validation/dtos.js';

const failureOf = (check: () => unknown): Promise<any> =>
  new Promise((resolve) => resolve(check())).then(
    () => undefined,
    (error) => error,
  );

describe('defineMessage', () => {
  const good = { exchange: 'orders', routingKey: 'order.created', schema: Line };

  it.each([
    [undefined, /got undefined; give it \{ exchange, routingKey, schema \}/],
    [{ ...good, schema: undefined }, /schema is undefined; set it to a DTO class or a Standard Schema.*import cycle/],
    [{ ...good, schema: { type: 'object' } }, /schema is \{ type: 'object' \}/],
    [{ ...good, schema: () => Line }, /schema is \[Function/],
    [{ ...good, reply: 'text' }, /reply is 'text'/],
    [{ ...good, routingkey: 'a' }, /routingkey is not an option/],
    [{ ...good, exchange: { name: 'a', type: 'topics' } }, /exchange.type is 'topics'/],
    [{ ...good, routingKey: 'order.*' }, /a pattern; set it to the one key/],
    [{ ...good, exchange: '', routingKey: '' }, /set it to the name of a queue/],
  ])('refuses %j', (definition, message) => {
    expect(() => defineMessage(definition as any)).toThrow(message);
  });

  it('takes a star as a plain key of a direct exchange', () => {
    const exchange = { name: 'a', type: 'direct' } as const;
    expect(defineMessage({ ...good, exchange, routingKey: '*' }).routingKey).toBe('*');
  });

  it('loads no other package from its own entry point', async () => {
    const { metafile } = await build({
      entryPoints: ['lib/contract/index.ts'],
      bundle: true,
      write: false,
      metafile: true,
      platform: 'node',
    });
    const files = Object.keys(metafile.inputs);
    expect(files).toContain('lib/contract/define-message.ts');
    expect(files.filter((file) => !file.startsWith('lib/'))).toEqual([]);
  });
});

describe('a payload under a schema', () => {
  it.each([
    ['zod', z.object({ lines: z.array(z.object({ n: z.string().transform(Number) })) })],
    ['valibot', v.object({ lines: v.array(v.object({ n: v.pipe(v.string(), v.transform(Number)) })) })],
    ['arktype', type({ lines: type({ n: 'string.numeric.parse' }).array() })],
  ])('of %s gives its output at once, or the path of its issue', async (_name, schema) => {
    const input = { lines: [{ n: '1' }] };
    expect(checkOutgoing(schema, input)).toBeUndefined();
    expect(input).toEqual({ lines: [{ n: '1' }] });
    expect(checkIncoming(schema, input)).toEqual({ lines: [{ n: 1 }] });

    const error = await failureOf(() => checkIncoming(schema, { lines: [{ n: '1' }, { n: 2n ** 60n }] }));
    expect(error).toBeInstanceOf(PermanentError);
    expect(error.message).toMatch(/^the payload is not valid: lines\.1\.n: .*string/);
  });

  it('is judged as its receiver will see it', async () => {
    class Dated {
      @Type(() => Date) @IsDate() at: Date;
    }
    const payload = { at: new Date(0) };
    expect(checkOutgoing(Dated, payload)).toBeUndefined();
    expect(checkOutgoing(z.object({ at: z.coerce.date() }), payload)).toBeUndefined();
    expect(() => checkOutgoing(z.object({ at: z.date() }), payload)).toThrow('at: ');
    expect(() => checkOutgoing(z.object({ n: z.number() }), { n: 1, toJSON: () => ({}) })).toThrow('n: ');
    expect(checkOutgoing(z.object({ id: z.literal(2n ** 60n + 1n) }), { id: 2n ** 60n + 1n })).toBeUndefined();
  });

  it("waits for an async schema, and passes on that schema's own failure", async () => {
    const outage = new Error('database down');
    const schema = v.pipeAsync(
      v.string(),
      v.checkAsync(async (name) => (name === 'down' ? Promise.reject(outage) : name !== 'taken'), 'is taken'),
    );
    await expect(checkIncoming(schema, 'free')).resolves.toBe('free');
    await expect(checkOutgoing(schema, 'taken')).rejects.toThrow('payload: is taken');
    await expect(checkIncoming(schema, 'down')).rejects.toBe(outage);
  });

  it.each([[[]], [5], [true], ['text']])('is no DTO when it is %j, though each field is optional', async (payload) => {
    expect(await failureOf(() => checkIncoming(OrderPatch, payload))).toBeInstanceOf(PermanentError);
  });

  it("gets a short reason on one line, whatever a sender's keys hold", async () => {
    const payload = Object.fromEntries(Array.from({ length: 50 }, (_, at) => [`\n${'k'.repeat(900)}${at}`, 1]));
    const { message } = await failureOf(() => checkIncoming(z.record(z.string(), z.string()), payload));
    expect(message).toMatch(/^[ -~]{1,3000}; and more$/);
  });
});

it.each([
  ['Zod', z.object({ id: z.string().optional() })],
  ['Valibot', v.object({ id: v.optional(v.string()) })],
  ['ArkType', type({ 'id?': 'string' })],
])('does not let bytes pass for an object of %s whose fields are all optional', (_name, schema) => {
  expect(() => checkIncoming(schema, Buffer.of(8, 150, 1))).toThrow('the payload is bytes, where an object');
});

it('gives bytes to a schema that takes them', () => {
  const bytes = Buffer.of(8, 150, 1);
  for (const schema of [z.instanceof(Buffer), z.unknown()]) expect(checkIncoming(schema, bytes)).toBe(bytes);
});
