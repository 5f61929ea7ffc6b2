import { describe, expect, it } from '@jest/globals';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { context, propagation, trace } from '@opentelemetry/api';
import { firstValueFrom } from 'rxjs';
import { z } from 'zod';
import { defineMessage, MemoryDedupeStore, RmqModule, RmqServer, TransientError } from '../../lib/index.js';
import { RmqTestKit } from '../../lib/testing/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { registerTracing } from '../support/tracing.js';
import { latch, waitFor } from '../support/wait.js';

async function setUp(options = {}, metadata = {}) {
  const broker = await openBroker();
  return { broker, queue: broker.name(), exchange: broker.name('x'), ...(await startWorker([], options, metadata)) };
}

describe('subscribe', () => {
  it('retries, dedupes and passes global interceptors, as a method does', async () => {
    const steps = [];
    const useValue = { intercept: (_context, next) => (steps.push('interceptor'), next.handle()) };
    const { queue, exchange, server, publisher, events } = await setUp(
      { dedupeStore: new MemoryDedupeStore(), defaults: { dedupe: true } },
      { providers: [{ provide: APP_INTERCEPTOR, useValue }] },
    );
    await server.subscribe({ queue, exchange, routingKey: 'a.*' }, ({ n }, { attempt, routingKey }) => {
      steps.push(`${n} ${routingKey} ${attempt}`);
      if (attempt === 1) throw new TransientError();
    });
    await publisher.publish(exchange, 'a.b', { n: 1 }, { messageId: 'one' });
    await waitFor(() => events.handled.length);
    await publisher.publish(exchange, 'a.b', { n: 1 }, { messageId: 'one' });
    await waitFor(() => events.duplicate.length);
    expect(steps).toEqual(['interceptor', '1 a.b 1', 'interceptor', '1 a.b 2']);
    expect(events.handled).toMatchObject([{ handler: queue }]);
  });

  it.each([[undefined], [{ size: 2 }]])("gives a contract's output, with batch: %j", async (batch) => {
    const { broker, queue, exchange, server, events } = await setUp();
    const message = defineMessage({ exchange, routingKey: 'a', schema: z.number().transform((n) => n * 2) });
    const seen = [];
    await server.subscribe({ queue, message, batch }, (payload) => void seen.push(payload));
    await broker.publishAll(exchange, 'a', [1, {}]);
    await waitFor(() => seen.length && events.deadLetter.length);
    expect(seen).toEqual([batch ? [2] : 2]);
  });

  it('answers by a contract, and never with a reply that breaks it', async () => {
    const { queue, server, client } = await setUp();
    const message = defineMessage({
      exchange: '',
      routingKey: queue,
      schema: z.number(),
      reply: z.number().positive(),
    });
    await server.subscribe({ message }, (n) => n - 1);
    const call = (n) => firstValueFrom(client.to({ queue }).send(queue, n));
    expect(await call(3)).toBe(2);
    await expect(call(0)).rejects.toMatchObject({ message: expect.stringContaining('reply breaks its contract') });
  });

  it('drains on close, keeps later messages, and can be made again', async () => {
    const { broker, queue, server, events } = await setUp();
    const [entered, finish] = [latch(), latch()];
    const first = await server.subscribe({ queue }, () => (entered.open(), finish.opened));
    await broker.publish('', queue, { n: 1 });
    await entered.opened;
    const closing = first.close().then(() => events.handled.length);
    const seen = [];
    const again = server.subscribe({ queue }, ({ n }) => void seen.push(n));
    await waitFor(() => server.health().queues[queue].state === 'stopped');
    await broker.publish('', queue, { n: 2 });
    finish.open();
    expect(await closing).toBe(1);

    const second = await again;
    await first.close();
    await waitFor(() => seen.length);
    expect([seen, Object.keys(server.health().queues)]).toEqual([[2], [queue]]);
    await second.close();
    expect(server.health().queues).toEqual({});
  });

  it('can be awaited in onModuleInit, and runs only once the app is ready', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    let during;
    const useFactory = (server) => ({
      async onModuleInit() {
        await server.subscribe({ queue }, () => {});
        await broker.publish('', queue, {});
        during = await broker.info(queue);
      },
    });
    const { events } = await startWorker([], {}, { providers: [{ provide: 't', inject: [RmqServer], useFactory }] });
    await waitFor(() => events.handled.length);
    expect(during.consumerCount).toBe(0);
  });

  it('starts paused while the server is', async () => {
    const { broker, queue, server, events } = await setUp();
    await server.pause();
    await server.subscribe({ queue }, () => {});
    await broker.publish('', queue, {});
    expect([server.health().queues[queue].state, events.handled]).toEqual(['paused', []]);
    server.resume();
    await waitFor(() => events.handled.length);
  });

  it('rejects what cannot work, and leaves the app as it was', async () => {
    const broker = await openBroker();
    const [taken, queue, exchange] = [broker.name(), broker.name(), broker.name('x')];
    await (await broker.channel()).assertExchange(exchange, 'fanout');
    const { server, app } = await startWorker(handler({ name: 'charge', queue: taken }, () => {}));
    for (const [options, problem] of [
      [{}, 'queue is undefined'],
      [{ queue, prefetch: 0 }, 'prefetch is 0'],
      [{ queue, dedupe: true }, 'no dedupeStore'],
      [{ queue: taken }, 'is served by charge already'],
      [{ queue, exchange: { name: exchange, type: 'topic' } }, 'exists as a fanout exchange'],
      [queue, 'takes options and a function'],
    ] as any) {
      await expect(server.subscribe(options, () => {})).rejects.toThrow(problem);
    }
    expect([server.health().status, Object.keys(server.health().queues)]).toEqual(['up', [taken]]);
    await app.close();
    await expect(server.subscribe({ queue }, () => {})).rejects.toThrow('the app is shutting down');
  });

  it('shows in the definitions, and lets a message be checked without running it', async () => {
    const { queue, exchange, server, events } = await setUp();
    const message = defineMessage({ exchange, routingKey: 'a', schema: z.object({ n: z.number() }) });
    await server.subscribe({ queue, message }, () => {});
    const check = (body) =>
      server.catalog.checkMessage(queue, { body: Buffer.from(body), properties: {}, exchange, routingKey: 'a' });
    expect(server.definitions().queues).toContainEqual(expect.objectContaining({ name: queue }));
    expect(await Promise.all(['{"n":1}', '{"n":"x"}', '{'].map(check))).toEqual([
      [],
      [expect.stringContaining('n: ')],
      [expect.stringContaining('JSON')],
    ]);
    expect(events.handled).toEqual([]);
  });

  it("continues the publisher's trace", async () => {
    registerTracing();
    cleanUp(() => [trace, context, propagation].forEach((api) => api.disable()));
    const { broker, queue, server } = await setUp();
    const traceId = 'ab'.repeat(16);
    const seen = latch();
    await server.subscribe({ queue }, () => seen.open(trace.getActiveSpan()?.spanContext().traceId));
    await broker.publish('', queue, {}, { headers: { traceparent: `00-${traceId}-${'cd'.repeat(8)}-01` } });
    expect(await seen.opened).toBe(traceId);
  });

  it('runs in the kit, and under declare: false on what another process has declared', async () => {
    const kit = new RmqTestKit();
    cleanUp(() => kit.close());
    const start = async (options) => {
      const imports = [RmqModule.forRoot({ url: 'amqp://unused', ...options })];
      return (await kit.startWorker(Test.createTestingModule({ imports }), (app) => app.useLogger(false))).get(
        RmqServer,
      );
    };
    const [api, worker] = [await start({ consume: false }), await start({ declare: false })];
    const options = { queue: 'tenant.1', exchange: 'tenants', backoffMs: 1_000 };
    const failsOnce = (_, { attempt }) => attempt > 1 || Promise.reject(new TransientError());
    await expect(worker.subscribe(options, failsOnce)).rejects.toThrow("the queue 'tenant.1'");

    await api.subscribe(options, failsOnce);
    await kit.declare(api.definitions());
    await worker.subscribe(options, failsOnce);
    const fate = await kit.deliver('tenants', 'a', {});
    expect(fate).toMatchObject({ outcome: 'acked', attempts: [{ result: 'retry' }, { result: 'handled' }] });
  });
});
