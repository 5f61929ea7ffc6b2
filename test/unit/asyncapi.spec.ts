import 'reflect-metadata';
import { describe, expect, it } from '@jest/globals';
import { Parser } from '@asyncapi/parser';
import Ajv from 'ajv';
import addFormats from 'ajv-formats';
import { type } from 'arktype';
import { Type } from 'class-transformer';
import * as cv from 'class-validator';
import { JSONSchema } from 'class-validator-jsonschema';
import * as fc from 'fast-check';
import * as v from 'valibot';
import { z } from 'zod';
import { describeApp } from '../../lib/asyncapi/describe-app.js';
import { defineMessage } from '../../lib/contract/index.js';
import { checkIncoming } from '../../lib/nest/validation/contract-check.js';
import { resolveHandlers } from '../../lib/options/resolve-options.js';
import { Line, Order, Tree } from './validation/dtos.js';
import { clone, mutated, validPayloads } from './validation/payloads.js';

const info = { title: 'Shop', version: '1.0.0' };

function documentOf(handlers: Record<string, any>, sends: any[] = []): Promise<any> {
  const declared = Object.entries(handlers).map(([name, { patterns, ...options }]) => ({ name, options, patterns }));
  const { queues, problems } = resolveHandlers(declared, { url: 'amqp://localhost' });
  expect(problems).toEqual([]);
  return describeApp({ ...info, sends }, queues, ({ name }) => (name === 'plain' ? Line : undefined));
}

/** Whether the JSON Schema that the document gives for `schema` accepts a value. */
async function jsonSchemaOf(schema: any) {
  const { components } = await documentOf({}, [defineMessage({ exchange: 'e', routingKey: 'm', schema })]);
  expect(components.messages.m.description).toBeUndefined();
  const ajv = addFormats(new Ajv({ strict: false }));
  return ajv.compile({ allOf: [components.messages.m.payload], components });
}

const accepts = (schema: any, payload: unknown) =>
  new Promise((resolve) => resolve(checkIncoming(schema, clone(payload)))).then(
    () => true,
    () => false,
  );

const ZodTree = z.object({
  id: z.number().int(),
  at: z.coerce.date().optional(),
  owner: z.object({ name: z.string() }).meta({ id: 'a/b' }).optional(),
  get children() {
    return z.array(ZodTree).optional();
  },
});
const ValibotTree: any = v.object({
  id: v.pipe(
    v.number(),
    v.check((id) => id > 0),
  ),
  children: v.optional(v.array(v.lazy(() => ValibotTree))),
});
const ArkTree = type({ id: type('number').narrow((id) => id > 0), 'children?': 'this[]' });

describe('the AsyncAPI document', () => {
  const Created = defineMessage({ exchange: 'orders', routingKey: 'order.created', schema: Order });
  const Quote = defineMessage({ exchange: '', routingKey: 'quotes', schema: ZodTree, reply: ValibotTree });
  const Grown = defineMessage({ exchange: { name: 'trees', type: 'fanout' }, routingKey: 'grown', schema: ArkTree });
  const app = () =>
    documentOf(
      {
        bill: { queue: 'billing', message: Created },
        audit: {
          queue: 'audit',
          exchange: 'orders',
          routingKey: ['order.#', '*.paid'],
          dlx: { exchange: 'x', queue: 'lost' },
        },
        quote: { message: Quote },
        plain: { queue: 'lines' },
        many: { queue: 'many', batch: { size: 5, type: Tree } },
        drop: { message: Grown, broadcast: true },
        stock: { queue: 'cats', exchange: 'cats', patterns: { kind: 'message', keys: ['{"cmd":"sum"}'] } },
      },
      [Created, Quote, Grown],
    );

  it('is accepted by @asyncapi/parser', async () => {
    const { document, diagnostics } = await new Parser().parse(JSON.stringify(await app()));
    expect(diagnostics.filter(({ severity }) => severity < 2).map(({ message, path }) => [message, path])).toEqual([]);
    expect(document?.operations().filterByReceive()).toHaveLength(8);
    expect(document?.operations().filterBySend()).toHaveLength(3);
  });

  it('has bindings, replies, dead-letter queues and payloads', async () => {
    const { channels, operations, components } = await app();
    expect(operations.bill).toMatchObject({ action: 'receive', 'x-queue': 'billing' });
    expect(operations.bill.channel).toEqual(operations['send.order.created'].channel);
    expect(channels['orders.order.created']).toMatchObject({
      address: 'order.created',
      bindings: { amqp: { is: 'routingKey', exchange: { name: 'orders', type: 'topic' } } },
    });
    expect(operations.audit.bindings.amqp.cc).toEqual(['order.#']);
    expect(channels.billing['x-dead-letter-queue']).toBe('billing.dead');
    expect(Object.keys(channels.lost.messages)).toEqual(['audit']);
    expect(operations.quote.reply.messages).toEqual([{ $ref: '#/channels/replies/messages/quotes.reply' }]);
    expect(components.messages.plain.payload).toEqual({ $ref: '#/components/schemas/Line' });
    expect(components.messages.many.payload).toEqual({ $ref: '#/components/schemas/Tree' });
    expect(components.schemas.Line).toEqual({
      type: 'object',
      properties: { sku: { type: 'string' }, quantity: { type: 'integer', minimum: 1 } },
      required: ['sku'],
    });
  });

  it('has the delivery modes, the exchange types and the broadcast queue that the broker will see', async () => {
    const { channels, operations } = await app();
    const modeOf = (name) => operations[name].bindings.amqp.deliveryMode;
    expect([modeOf('send.order.created'), modeOf('send.quotes')]).toEqual([2, 1]);
    expect(channels['broadcast.drop'].bindings.amqp.queue).toMatchObject({ durable: true, exclusive: false });

    const listed: any = await describeApp({ ...info, sends: [Created] }, [], () => undefined, [
      { name: 'orders', type: 'direct' },
    ]);
    expect(listed.channels['orders.order.created'].bindings.amqp.exchange.type).toBe('direct');
  });

  it('is the same each time', async () => {
    expect(await app()).toEqual(await app());
  });

  it('says why a payload has no schema', async () => {
    const schema = { '~standard': { version: 1, vendor: 'other', validate: (value) => ({ value }) } } as const;
    const { components } = await documentOf({ any: { queue: 'q' } }, [
      defineMessage({ exchange: 'e', routingKey: 'm', schema }),
    ]);
    expect(components.messages.any.description).toMatch(/no contract, DTO or schema/);
    expect(components.messages.m.description).toMatch(/this other schema does not implement Standard JSON Schema/);
  });

  it('refuses wrong options', async () => {
    await expect(describeApp({ title: 'a', send: [] } as any, [], () => undefined)).rejects.toThrow(
      /send is not an option[^]*version is undefined/,
    );
  });
});

describe('a generated JSON Schema', () => {
  it.each([...validPayloads].map(([dto, valid]) => ({ name: dto.name, dto, valid })))(
    'accepts whatever $name accepts',
    async ({ dto, valid }) => {
      const passes = await jsonSchemaOf(dto);
      let accepted = 0;
      for (const payload of await fc.sample(mutated(valid), { seed: 7, numRuns: 200 })) {
        // class-transformer drops such keys unread, also from a Map.
        const isDropped = (key) => key in Object.prototype || key === 'prototype';
        const json = JSON.parse(JSON.stringify(payload), (key, value) => (isDropped(key) ? undefined : value));
        if (!(await accepts(dto, json))) continue;
        accepted++;
        expect({ json, errors: passes(json) ? null : passes.errors }).toEqual({ json, errors: null });
      }
      expect(accepted).toBeGreaterThan(20);
    },
  );

  enum Level {
    Low,
    High,
  }

  it.each<[string, PropertyDecorator[], unknown, unknown]>([
    ['a numeric enum', [cv.IsEnum(Level)], 1, 2],
    ['null in a list of choices', [cv.IsIn(['a', null])], null, 'b'],
    ['null for an optional field', [cv.IsOptional(), cv.IsInt()], null, 'a'],
    ['a number that is not empty', [cv.IsNotEmpty()], 5, ''],
    ['a time with no fraction or zone', [cv.IsDateString()], '2020-01-01T10:00', 5],
    ['a URL with no protocol', [cv.IsUrl()], 'example.com', 5],
    ['an address with an umlaut', [cv.IsEmail()], 'jörg@example.com', 5],
    ['a pattern with flags', [cv.Matches(/^a$/i)], 'A', 5],
    ['a pattern', [cv.Matches(/^a$/)], 'a', 'A'],
    ['a decimal string', [cv.IsNumberString()], '1.5', 1.5],
    ['an IPv6 address', [cv.IsIP()], '::1', 5],
    ['text that looks like a pattern', [cv.Contains('a+(')], 'a+(', 5],
    ['equal objects in a unique list', [cv.ArrayUnique()], [{}, {}], 5],
    ['bounds', [cv.Length(2, 3)], 'abc', 'abcd'],
    ['each member', [cv.IsArray(), cv.Min(1, { each: true })], [1], [0]],
    ['a nested DTO', [cv.ValidateNested(), Type(() => Line)], { sku: 'a' }, { sku: 1 }],
  ])('follows the DTO for %s', async (_name, decorators, good, bad) => {
    class Dto {}
    for (const decorate of decorators) decorate(Dto.prototype, 'value');
    const passes = await jsonSchemaOf(Dto);
    expect([await accepts(Dto, { value: good }), passes({ value: good })]).toEqual([true, true]);
    expect([await accepts(Dto, { value: bad }), passes({ value: bad })]).toEqual([false, false]);
  });

  it.each([ZodTree, ValibotTree, ArkTree])('keeps the references of recursive Standard Schema %#', async (schema) => {
    const passes = await jsonSchemaOf(schema);
    expect(passes({ id: 1, children: [{ id: 2, children: [] }] })).toBe(true);
    expect(passes({ id: 1, children: [{ id: 'a' }] })).toBe(false);
  });

  it('keeps apart two DTOs of one name, and has what @JSONSchema says', async () => {
    const sends = [cv.IsInt(), cv.IsString()].map((rule, at) => {
      class Dto {
        @JSONSchema({ description: 'The id' }) @rule id;
      }
      return defineMessage({ exchange: 'e', routingKey: `m${at}`, schema: Dto });
    });
    const { schemas } = (await documentOf({}, sends)).components;
    expect(schemas.Dto.properties.id).toEqual({ type: 'integer', description: 'The id' });
    expect(schemas.Dto_2.properties.id.type).toBe('string');
  });
});
