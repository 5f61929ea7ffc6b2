import { beforeEach, describe, expect, it } from '@jest/globals';
import { Controller, StandardSchemaValidationPipe, ValidationPipe } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { type } from 'arktype';
import { Transform } from 'class-transformer';
import { IsInt, Min } from 'class-validator';
import { Pool } from 'pg';
import { firstValueFrom } from 'rxjs';
import * as v from 'valibot';
import { z } from 'zod';
import { defineMessage, FastValidationPipe, RmqHandler, RmqModule, RmqOutbox } from '../../lib/index.js';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { RmqTestKit } from '../../lib/testing/index.js';
import { compile, handler, startWorker } from '../support/app.js';
import { json, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';

// Each schema doubles `n`, so a second transformation shows.
class Doubled {
  @Transform(({ value }) => value * 2, { toClassOnly: true }) @IsInt() @Min(1) n: number;
}
const double = (n: number) => n * 2;
const zodDoubled = z.object({ n: z.number().min(1).transform(double) });
const schemas: [string, any][] = [
  ['class-validator', Doubled],
  ['zod', zodDoubled],
  ['valibot', v.object({ n: v.pipe(v.number(), v.minValue(1), v.transform(double)) })],
  ['arktype', type({ n: type('number >= 1').pipe(double) })],
];
const INVALID = { code: 'invalid', mayHaveArrived: false, message: expect.stringContaining('not valid: n: ') };

let broker, queue: string, exchange: string, seen: any[];
const record = (payload) => void seen.push(payload);
const contractOf = (schema, reply?) => defineMessage({ exchange, routingKey: 'made', schema, reply });
const received = (count: number) => waitFor(() => seen.length >= count && seen);
const reasonIn = async (events) => (await waitFor(() => events.deadLetter[0])).reason;

beforeEach(async () => {
  broker = await openBroker();
  [queue, exchange, seen] = [broker.name(), broker.name('x'), []];
});

describe.each(schemas)('a contract of %s', (_name, schema) => {
  it('carries the input as plain JSON, and gives a handler and a subscriber the output', async () => {
    const message = contractOf(schema);
    const { publisher, server, events } = await startWorker(handler({ queue, message }, record));
    await server.subscribe({ name: 'late', queue: broker.name(), message }, record);
    const [tap, channel] = [broker.name(), await broker.channel()];
    await channel.assertQueue(tap);
    await channel.bindQueue(tap, exchange, '#');

    await expect(publisher.publish(message, { n: -1 })).rejects.toMatchObject(INVALID);
    await publisher.publish(message, { n: 1 });
    expect(await received(2)).toEqual([{ n: 2 }, { n: 2 }]);
    expect(seen[0] instanceof Doubled).toBe(schema === Doubled);
    expect((await broker.take(tap)).map(json)).toEqual([{ n: 1 }]);

    await broker.publish(exchange, 'made', { n: -1 });
    await waitFor(() => events.deadLetter.length === 2);
    expect(await reasonIn(events)).toContain('not valid: n: ');
    expect(seen).toHaveLength(2);
  });

  it('types a call, and checks both its request and its reply', async () => {
    const message = contractOf(schema, schema);
    const { client, events } = await startWorker(handler({ queue, message }, ({ n }) => ({ n: 5 - n })));
    const call = (n) => firstValueFrom(client.send(message, { n }));
    expect(await call(1)).toEqual({ n: 6 });
    await expect(call(-1)).rejects.toMatchObject(INVALID);
    await expect(call(9)).rejects.toMatchObject({ status: 'error', message: expect.stringContaining('n: ') });
    await waitFor(() => events.requestFailed.length === 1);
  });
});

describe('a handler with a contract', () => {
  it.each([
    ['that transforms', () => new ValidationPipe({ transform: true, whitelist: true })],
    ['that does not transform', () => new ValidationPipe({ whitelist: true })],
    ['that is fast', () => new FastValidationPipe({ transform: true, whitelist: true })],
  ])("gets one instance, made with the options of the app's pipe %s", async (_name, pipe) => {
    const message = contractOf(Doubled);
    const controllers = [
      handler({ queue, message }, record, Doubled),
      handler({ queue: broker.name(), message }, record),
      handler({ queue: broker.name(), message, batch: { size: 1 } }, ([member]) => record(member), Array),
    ];
    await startWorker(controllers, {}, { configure: (app) => app.useGlobalPipes(pipe()) });
    await broker.publish(exchange, 'made', { n: 1, isAdmin: true });
    expect(await received(3)).toStrictEqual(Array(3).fill(Object.assign(new Doubled(), { n: 2 })));
  });

  it('is guarded by it though it takes one field, or no payload', async () => {
    const [message, other] = [contractOf(zodDoubled), broker.name()];
    @Controller()
    class Partial {
      @RmqHandler({ queue, message }) field(@Payload('n') n: any) {
        record(n);
      }
      @RmqHandler({ queue: other, message }) none(@Ctx() _delivery: any) {
        record('none');
      }
    }
    const { events } = await startWorker(Partial);
    await broker.publishAll(exchange, 'made', [{ n: -1 }, { n: 1 }]);
    await waitFor(() => events.deadLetter.length === 2);
    expect((await received(2)).sort()).toEqual([2, 'none']);
  });

  it('gets a batch without its invalid member', async () => {
    const options = { queue, message: contractOf(zodDoubled), batch: { size: 2, waitMs: 20_000 } };
    const { events } = await startWorker(handler(options, record, Array));
    await broker.publishAll(exchange, 'made', [{ n: 1 }, { n: -1 }, { n: 2 }]);
    expect(await received(1)).toEqual([[{ n: 2 }, { n: 4 }]]);
    expect(await reasonIn(events)).toContain('n: ');
  });

  it('gets an integer past 2^53 whole', async () => {
    const message = contractOf(z.object({ id: z.coerce.bigint() }));
    const { publisher } = await startWorker(handler({ queue, message }, record));
    await publisher.publish(message, { id: 1152921504606846977n });
    expect((await received(1))[0].id).toBe(1152921504606846977n);
  });
});

describe('@Payload({ schema })', () => {
  it.each([
    ['no pipe', []],
    ['a pipe for DTOs only', [new ValidationPipe({ transform: true })]],
    ["Nest's pipe for schemas", [new StandardSchemaValidationPipe()]],
  ])('is validated and transformed once with %s', async (_name, pipes) => {
    @Controller()
    class Orders {
      @RmqHandler({ queue }) handle(@Payload({ schema: zodDoubled }) payload: unknown) {
        record(payload);
      }
    }
    const { events } = await startWorker(Orders, {}, { configure: (app) => app.useGlobalPipes(...pipes) });
    await broker.publishAll('', queue, [{ n: -1 }, { n: 1 }]);
    expect(await reasonIn(events)).toContain('n: Too small');
    expect(await received(1)).toEqual([{ n: 2 }]);
  });
});

it("refuses a very wide payload before the app's own ValidationPipe gets it", async () => {
  const configure = (app) => app.useGlobalPipes(new ValidationPipe());
  const { events } = await startWorker(handler({ queue }, record, Doubled), {}, { configure });
  const wide = Object.fromEntries(Array.from({ length: 12_000 }, (_, at) => [`k${at}`, 0]));
  await broker.publish('', queue, [wide]);
  expect(await reasonIn(events)).toContain('10000 keys in all');
});

it('sends a contract through the outbox, which stores no invalid payload', async () => {
  const pool = new Pool({ connectionString: process.env.POSTGRES_URL });
  const table = queue.replaceAll('.', '_');
  cleanUp(() => pool.query(`DROP TABLE IF EXISTS ${table}`).finally(() => pool.end()));
  const message = contractOf(zodDoubled);
  const { module, events } = await startWorker(handler({ queue, message }, record), {
    outbox: new PostgresOutbox(pool, { table }),
  });

  const tx = await pool.connect();
  try {
    await tx.query('BEGIN');
    await expect(module.get(RmqOutbox).publish(tx, message, { n: -1 }, { key: 'a' })).rejects.toMatchObject(INVALID);
    await module.get(RmqOutbox).publish(tx, message, { n: 1 }, { key: 'a' });
    await tx.query('COMMIT');
  } finally {
    tx.release();
  }
  expect(await received(1)).toEqual([{ n: 2 }]);
  expect(events.deadLetter).toEqual([]);
});

it('delivers a contract through the kit, which refuses an invalid payload', async () => {
  const message = contractOf(zodDoubled);
  const kit = new RmqTestKit();
  cleanUp(() => kit.close());
  const imports = [RmqModule.forRoot({ url: 'amqp://localhost' })];
  await kit.startWorker(Test.createTestingModule({ imports, controllers: [handler({ queue, message }, record)] }));
  expect(await kit.deliver(message, { n: 1 })).toMatchObject({ outcome: 'acked' });
  await expect(kit.deliver(message, { n: -1 })).rejects.toThrow('not valid: n: ');
  expect(seen).toEqual([{ n: 2 }]);
});

it('describes an app that has not started, from contracts, DTOs and schemas', async () => {
  @Controller()
  class Orders {
    @RmqHandler({ queue: 'a', message: contractOf(zodDoubled) }) contract() {}
    @RmqHandler({ queue: 'b' }) dto(@Ctx() _delivery: unknown, @Payload() _order: Doubled) {}
    @RmqHandler({ queue: 'c' }) undecorated(_order: Doubled) {}
    @RmqHandler({ queue: 'd' }) schema(@Payload({ schema: zodDoubled }) _order: unknown) {}
    @RmqHandler({ queue: 'e' }) field(@Payload('order') _order: Doubled) {}
  }
  const { server } = await compile(Orders);
  const { components } = await server.asyncApi({ title: 'Orders', version: '1' });
  expect(Object.entries(components.messages).map(([id, { payload }]) => [id, payload?.$ref])).toEqual([
    ['made', '#/components/schemas/made'],
    ['Orders.dto', '#/components/schemas/Doubled'],
    ['Orders.undecorated', '#/components/schemas/Doubled'],
    ['Orders.schema', '#/components/schemas/made'],
    ['Orders.field', undefined],
  ]);
});
