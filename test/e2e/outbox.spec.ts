import { describe, expect, it, jest } from '@jest/globals';
import { context, metrics, propagation, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { z } from 'zod';
import { defineMessage, RmqOutbox } from '../../lib/index.js';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { startProxy } from '../../scripts/services/proxy.js';
import { compile, startWorker } from '../support/app.js';
import { json, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { begin, inTransaction, useSchema } from '../support/database.js';
import { outboxScene, startOutbox } from '../support/outbox.js';
import { registerTracing } from '../support/tracing.js';
import { range, waitFor } from '../support/wait.js';

const database = useSchema();
const scene = (options?) => outboxScene(database, options);

describe('adding to the outbox', () => {
  it('refuses at once a message that could never be sent', async () => {
    const { add, states, outbox, pool } = await scene({ module: { maxBodyBytes: 1_000 } });
    for (const [payload, options, problem] of [
      ['x'.repeat(1_001), {}, /over the limit/],
      [{}, { messageID: 'a' }, /messageID is not an option/],
      [{}, { key: { id: 1 } }, /key is \{ id: 1 \}/],
      [{}, { key: null }, /key is null/],
      [{}, { headers: { at: new Date() } }, /AMQP cannot carry/],
      [{}, { delayMs: -1 }, /delayMs/],
    ] as any) {
      await expect(add(payload, options)).rejects.toMatchObject({
        name: 'PublishError',
        message: expect.stringMatching(problem),
      });
    }
    await expect((outbox as any).publish('orders', 'created', {})).rejects.toThrow(/takes a transaction first/);
    const client = await pool.connect();
    await expect(outbox.publish(client, '', 'q', {}).finally(() => client.release())).rejects.toThrow(/BEGIN has run/);
    expect(await states()).toEqual([]);
  });

  it('checks a contract, keeps the order of calls, and has the relay declare its exchange', async () => {
    const { outbox, pool, broker, queue, take, replica } = await scene({ relay: false });
    const schema = z.object({ n: z.number() }).refine(({ n }) => new Promise((pass) => setTimeout(pass, 20 - n, true)));
    const Counted = defineMessage({ exchange: broker.name(), routingKey: 'counted', schema });
    const add = (payloads, options) =>
      inTransaction(pool, (tx) =>
        Promise.all(payloads.map((payload) => outbox.publish(tx, Counted, payload, options))),
      );
    await expect(add([{ n: 'one' }], {})).rejects.toThrow(/not valid/);
    const payloads = range(10).map((n) => ({ n }));
    await add(payloads, { key: 7 });
    expect(await broker.count(queue)).toBe(0);

    await replica();
    await waitFor(async () => (await broker.channel()).bindQueue(queue, Counted.exchange, '#').catch(() => false));
    await waitFor(async () => (await outbox.retry(), await broker.count(queue)));
    expect(await take(10)).toEqual(payloads);
  });

  it("carries the caller's trace and hook headers, and shows its figures as metrics", async () => {
    class Reader extends MetricReader {
      async onForceFlush() {}
      async onShutdown() {}
    }
    const reader = new Reader();
    registerTracing();
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
    cleanUp(() => [trace, metrics, context, propagation].forEach((api) => api.disable()));
    const { add, broker, queue, replica, server } = await scene({
      relay: false,
      module: { headers: () => ({ a: 1 }) },
    });
    const span = trace.getTracer('test').startSpan('request');
    await context.with(trace.setSpan(context.active(), span), () => add({}));

    await waitFor(() => server.health().outbox.oldestAgeMs > 0);
    expect(server.health()).toMatchObject({ status: 'up', outbox: { state: 'off', backlog: 1, parked: 0 } });
    const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
    const gauge = (name) => all.find(({ descriptor }) => descriptor.name === name).dataPoints[0].value;
    expect([gauge('warren.outbox.backlog'), gauge('warren.outbox.parked')]).toEqual([1, 0]);
    expect(gauge('warren.outbox.age')).toBeGreaterThan(0);

    await replica({ module: { headers: () => ({ a: 2, b: 2 }) } });
    const [{ properties }] = await broker.take(queue);
    expect(properties.headers).toEqual({ a: 1, traceparent: expect.stringContaining(span.spanContext().traceId) });
  });

  it('sends a delayed message when it is due, holding up nothing meanwhile', async () => {
    const { add, take, outbox, pool } = await scene();
    const [start, options] = [Date.now(), { key: 'k', delayMs: 400 }];
    const cancelled = await add({ n: 0 }, { key: 'k', deliverAt: new Date(start + 3_600_000) });
    await inTransaction(pool, async (tx) => {
      await outbox.cancel(tx, cancelled);
      throw new Error('undo');
    }).catch(() => {});
    await add({ n: 1 }, { key: 'k', deliverAt: new Date(0) });
    const sent = await add({ n: 2 }, options);
    expect(await take(2)).toEqual([{ n: 1 }, { n: 2 }]);
    expect(Date.now() - start).toBeGreaterThanOrEqual(400);
    await waitFor(async () => (await outbox.stats()).backlog === 0);
    expect(await outbox.stats()).toEqual({ backlog: 0, oldestAgeMs: 0, delayed: 1, parked: 0 });
    expect(await inTransaction(pool, (tx) => outbox.cancel(tx, sent))).toBe(false);
  });

  it('says what is missing', async () => {
    const { module } = await startWorker([]);
    await expect(module.get(RmqOutbox).publish({}, '', 'q', {})).rejects.toThrow(/option outbox: new PostgresOutbox/);
    const { add, server } = await scene({ createTable: false });
    await expect(add({})).rejects.toThrow(/does not exist\. Create it/);
    await waitFor(() => server.health().outbox.state === 'unreachable');
    expect(() => new PostgresOutbox(database.admin, { relays: false } as any)).toThrow(/relays is not an option/);
  });
});

describe("the outbox's table", () => {
  it('is created inside a transaction that holds the only connection, even after a rollback', async () => {
    const { queue, take } = await scene();
    const pool = database.newPool({ max: 1 });
    const { module } = await compile([], { outbox: new PostgresOutbox(pool, { table: database.newTable() }) });
    cleanUp(() => module.close());
    for (const end of ['ROLLBACK', 'COMMIT']) {
      const open = await begin(pool);
      await module.get(RmqOutbox).publish(open.tx, '', queue, { end });
      await open.end(end);
    }
    await module.init();
    expect(await take()).toEqual([{ end: 'COMMIT' }]);
  });

  it("is the same whatever a transaction's search path is", async () => {
    const { queue, take, pool } = await scene();
    const { outbox } = await startOutbox(pool, {});
    await inTransaction(pool, async (tx) => {
      await tx.query('SET LOCAL search_path = pg_temp');
      await outbox.publish(tx, '', queue, 1);
    });
    expect(await take()).toEqual([1]);
  });

  it('comes back after it was dropped', async () => {
    const { add, take, table } = await scene();
    await add(1);
    await take();
    await database.rows(`DROP TABLE ${table}`);
    await waitFor(() => add(2).catch(() => false));
    expect(await take()).toEqual([2]);
  });
});

describe('the relay', () => {
  it('loses and parks nothing through an outage of the broker, and asks the database little', async () => {
    const proxy = await openProxy();
    const { add, broker, queue, server, states, pool } = await scene({ module: { url: proxy.url } });
    proxy.refuse();
    await waitFor(() => server.health().publishing === 'disconnected');
    for (const n of range(5)) await add(n, { key: 'k' });
    const [queries, start] = [jest.spyOn(pool, 'query'), performance.now()];
    await waitFor(() => server.health().outbox.backlog === 5 && queries.mock.calls.length >= 3);
    expect(queries.mock.calls.length - 1).toBeLessThanOrEqual((performance.now() - start) / 500);
    expect(await states()).toEqual(range(5).map(() => 'ready'));
    proxy.accept();
    expect((await broker.take(queue, 5)).map(json)).toEqual(range(5));
  });

  it('starts without the broker or the database, and sends once both are there', async () => {
    const { add, take, table } = await scene({ relay: false });
    await add(1);
    const [toBroker, toDatabase] = [await openProxy(), await startProxy(database.url)];
    cleanUp(() => toDatabase.stop());
    for (const proxy of [toBroker, toDatabase]) proxy.refuse();
    const module = { url: toBroker.url, waitForBroker: false, consume: false };
    const { server, logs } = await startOutbox(database.newPool({ connectionString: toDatabase.url }), {
      table,
      module,
    });
    await waitFor(() => server.health().outbox.state === 'unreachable');
    for (const proxy of [toBroker, toDatabase]) proxy.accept();
    expect(await take()).toEqual([1]);
    expect(logs.join()).toMatch(/outbox cannot use its database.*has its database again/);
  });

  it('repeats nothing when it is closed in the middle of a backlog, and leaves the pool free', async () => {
    const { outbox, pool, queue, broker, replica, states } = await scene({ relay: false });
    await inTransaction(pool, (tx) =>
      Promise.all(range(3_000).map((n) => outbox.publish(tx, '', queue, n, { key: n % 5 }))),
    );
    const { app } = await replica();
    await waitFor(() => broker.count(queue));
    await app.close();
    expect((await broker.count(queue)) + (await states()).length).toBe(3_000);
    await waitFor(() => pool.idleCount === pool.totalCount);
  });

  it('sends large bodies a few at a time', async () => {
    const { outbox, pool, queue, broker } = await scene();
    const bodies = range(5).map((n) => Buffer.alloc(n === 2 ? 5e6 : 1.5e6, n));
    await inTransaction(pool, (tx) =>
      Promise.all(bodies.map((body) => outbox.publish(tx, '', queue, body, { key: 1 }))),
    );
    const messages = await broker.take(queue, 5);
    expect(messages.map(({ content }, at) => content.equals(bodies[at]))).toEqual(bodies.map(() => true));
  });
});
