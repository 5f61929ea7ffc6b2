import { describe, expect, it } from '@jest/globals';
import { context, metrics, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace';
import { lastValueFrom } from 'rxjs';
import { DeferError, MemoryDedupeStore, PermanentError, RmqDeadLetters, TransientError } from '../../lib/index.js';
import { startOpenTelemetry } from '../../lib/telemetry/open-telemetry.js';
import { Reporter } from '../../lib/telemetry/reporter.js';
import { handler, recordingLogger, startWorker } from '../support/app.js';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { registerTracing } from '../support/tracing.js';
import { range, waitFor } from '../support/wait.js';

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function registerSdk() {
  const exporter = new InMemorySpanExporter();
  const reader = new Reader();
  registerTracing(new SimpleSpanProcessor({ exporter }));
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  cleanUp(() => [trace, metrics, context, propagation].forEach((api) => api.disable()));
  return {
    spans: (prefix = '') => exporter.getFinishedSpans().filter(({ name }) => name.startsWith(prefix)),
    async points(name): Promise<any[]> {
      const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
      return all.find(({ descriptor }) => descriptor.name === name)?.dataPoints ?? [];
    },
  };
}

async function traced(options, body, moduleOptions = {}) {
  const sdk = registerSdk();
  const broker = await openBroker();
  const [queue, exchange] = [broker.name(), broker.name()];
  broker.expectWaits([20]);
  const worker = await startWorker(handler({ name: 'h', queue, exchange, ...options }, body), moduleOptions);
  return { ...sdk, ...worker, broker, queue, exchange };
}

const TRACE_ID = 'ab'.repeat(16);
const TRACEPARENT = `00-${TRACE_ID}-${'cd'.repeat(8)}-01`;

describe('OpenTelemetry', () => {
  it('is switched on only by a registered SDK', async () => {
    const reporter = new Reporter(recordingLogger().logger);
    const state = () => [!!reporter.instrumentation, reporter.hasListeners('retry')];
    await startOpenTelemetry(reporter, { address: new URL(brokerUrl) });
    expect(state()).toEqual([false, false]);
    registerSdk();
    await startOpenTelemetry(reporter, { address: new URL(brokerUrl) });
    expect(state()).toEqual([true, true]);
  });

  it('ends the span of a handler that hangs, and marks a call that is answered with an error', async () => {
    const { client, spans, queue } = await traced({ timeoutMs: 30 }, () => new Promise(() => {}));
    await expect(lastValueFrom(client.to({ queue }).send('any', {}))).rejects.toMatchObject({ status: 'error' });
    await waitFor(() => spans().length === 2);
    const failed = { code: SpanStatusCode.ERROR, message: expect.stringContaining('timeoutMs') };
    expect(spans().map(({ status }) => status)).toEqual([failed, failed]);
  });

  it('keeps one trace from the publish through every retry and a replay', async () => {
    let runs = 0;
    const { publisher, module, broker, spans, points, queue, exchange } = await traced(
      { maxRetries: 2, backoffMs: [0, 20] },
      async () => {
        await Promise.resolve();
        if (++runs <= 3) throw new TransientError('postgres://app:hunter2@db is down');
        trace.getTracer('app').startSpan('query').end();
      },
    );
    await trace.getTracer('app').startActiveSpan('request', async (span) => {
      await publisher.publish(exchange, 'order.7', {}, { messageId: 'm1' });
      span.end();
    });
    await waitFor(() => broker.count(`${queue}.dead`));
    await module.get(RmqDeadLetters).replay(queue);
    await waitFor(() => spans('process').length === 4);

    const [[request], [send], processes, [query]] = ['request', 'send', 'process', 'query'].map(spans);
    expect(new Set(spans().map((span) => span.spanContext().traceId)).size).toBe(1);
    expect([send.name, send.kind]).toEqual([`send ${exchange}`, SpanKind.PRODUCER]);
    expect(send.parentSpanContext.spanId).toBe(request.spanContext().spanId);
    expect(processes.map((span) => span.parentSpanContext.spanId)).toEqual(Array(4).fill(send.spanContext().spanId));
    expect(processes.map(({ attributes }) => attributes['warren.attempt'])).toEqual([1, 2, 3, 1]);
    expect(processes.map(({ status }) => status.code === SpanStatusCode.ERROR)).toEqual([true, true, true, false]);
    expect(query.parentSpanContext.spanId).toBe(processes[3].spanContext().spanId);
    expect([processes[2].name, processes[2].kind]).toEqual([`process ${queue}`, SpanKind.CONSUMER]);
    expect(processes[2].attributes).toMatchObject({
      'messaging.system': 'rabbitmq',
      'messaging.operation.type': 'process',
      'messaging.destination.name': `${exchange}:order.7:${queue}`,
      'messaging.rabbitmq.destination.routing_key': 'order.7',
      'messaging.message.id': 'm1',
      'server.port': Number(new URL(brokerUrl).port || 5672),
      'error.type': 'TransientError',
    });
    const recorded = JSON.stringify(spans().map(({ attributes, status, events }) => [attributes, status, events]));
    expect(recorded).toContain('app:***@db');
    expect(recorded).not.toContain('hunter2');

    const labels = { 'messaging.destination.template': queue, 'warren.handler': 'h', 'error.type': 'TransientError' };
    expect(await points('warren.retries')).toMatchObject([{ value: 2, attributes: labels }]);
    expect(await points('warren.dead_letters')).toMatchObject([{ value: 1, attributes: labels }]);
    expect(await points('messaging.client.consumed.messages')).toMatchObject([{ value: 4 }]);
    expect((await points('messaging.process.duration')).map(({ value }) => value.count)).toEqual([3, 1]);
  });

  it('links a batch to each of its messages', async () => {
    const { publisher, spans, exchange } = await traced({ batch: { size: 3, waitMs: 10_000 } }, () => {});
    await Promise.all(range(3).map((n) => publisher.publish(exchange, 'k', { n })));
    const batch = await waitFor(() => spans('process')[0]);
    expect(batch.parentSpanContext).toBeUndefined();
    expect(batch.attributes['messaging.batch.message_count']).toBe(3);
    expect(batch.links.map((link) => link.context.spanId)).toEqual(spans('send').map((s) => s.spanContext().spanId));
  });

  it("continues another client's trace or the caller's own, and otherwise starts one", async () => {
    const { publisher, broker, spans, exchange } = await traced({ prefetch: 1 }, () => {});
    await broker.publish(exchange, 'k', {}, { headers: { traceparent: Buffer.from(TRACEPARENT) } });
    await publisher.publish(exchange, 'k', {}, { headers: { traceparent: TRACEPARENT } });
    await broker.publish(exchange, 'k', {}, { headers: { traceparent: 7, baggage: [{}] } });
    await waitFor(() => spans('process').length === 3);
    expect(spans('process').map((span) => span.parentSpanContext?.traceId)).toEqual([TRACE_ID, TRACE_ID, undefined]);
    expect(spans('send')[0].links[0].context.traceId).toBe(TRACE_ID);
  });

  it('keeps keys, ids, reply addresses and endless exchanges out of labels and span names', async () => {
    const { publisher, spans, points, exchange, events } = await traced({}, () => {});
    for (const n of range(20)) {
      await publisher.publish(exchange, `user.${n}`, {}, { correlationId: `c${n}` });
      await publisher.publish('', `${exchange}.reply.${n}`, {}).catch(() => {});
    }
    await waitFor(() => events.handled.length === 20);
    expect(new Set(spans().map(({ name }) => name)).size).toBe(3);
    expect(await points('messaging.process.duration')).toHaveLength(1);
    expect(await points('messaging.client.sent.messages')).toMatchObject([
      { value: 20, attributes: { 'messaging.destination.template': exchange } },
      { value: 20, attributes: { 'messaging.destination.template': 'amq.default', 'error.type': 'unroutable' } },
    ]);

    const invalid = { expiration: 'soon' };
    await Promise.allSettled(range(150).map((n) => publisher.publish(`${exchange}.${n}`, 'k', {}, invalid)));
    expect(await points('messaging.client.operation.duration')).toHaveLength(101);
  });

  it("keeps the random end of a broadcast queue's name out of labels and span names", async () => {
    const { spans, points } = registerSdk();
    const broker = await openBroker();
    const exchange = broker.name('x');
    const fail = () => Promise.reject(new PermanentError('no'));
    await Promise.all(range(2).map(() => startWorker(handler({ name: 'h', exchange, broadcast: true }, fail))));
    await broker.publish(exchange, 'drop', {});
    await waitFor(async () => (await points('warren.dropped')).reduce((sum, { value }) => sum + value, 0) === 2);
    expect(spans().map(({ name }) => name)).toEqual(Array(2).fill('process warren.broadcast.h'));
    for (const metric of ['warren.dropped', 'messaging.process.duration']) {
      const queues = (await points(metric)).map(({ attributes }) => attributes['messaging.destination.template']);
      expect(queues).toEqual(['warren.broadcast.h']);
    }
  });

  it('counts as sent only what has left the process', async () => {
    const { publisher, client, points, exchange } = await traced({}, () => {}, {
      maxPendingPublishes: 1,
      maxBodyBytes: 99,
    });
    await Promise.allSettled(range(3).map((n) => publisher.publish(exchange, 'k', n)));
    await Promise.allSettled([
      publisher.publish(exchange, 'k', 'x'.repeat(100)),
      publisher.publish(exchange, 'k', {}, { expiration: 'soon' }),
      lastValueFrom(client.to({ exchange }).send('k', 'x'.repeat(100))),
    ]);
    expect(await points('messaging.client.sent.messages')).toMatchObject([{ value: 1 }]);
    const durations = await points('messaging.client.operation.duration');
    const errors = durations.map(({ attributes }) => attributes['error.type']);
    expect(errors.sort()).toEqual(['invalid', 'overloaded', 'too-large', undefined]);
  });

  it('counts a deferral, and marks no span or metric as failed for it', async () => {
    let runs = 0;
    const body = () => (++runs > 1 ? undefined : Promise.reject(new DeferError('not yet', { retryAfterMs: 100 })));
    const { publisher, spans, points, exchange } = await traced({}, body);
    await publisher.publish(exchange, 'k', {});
    await waitFor(() => spans('process').length === 2);
    expect(spans('process').map(({ status }) => status.code)).toEqual([SpanStatusCode.UNSET, SpanStatusCode.UNSET]);
    expect(await points('warren.deferred')).toMatchObject([{ value: 1 }]);
    expect(await points('warren.retries')).toEqual([]);
    expect((await points('messaging.process.duration')).map(({ value }) => value.count)).toEqual([2]);
  });

  it('keeps the trace through a delay', async () => {
    const delayQueue = (await openBroker()).name();
    const { publisher, spans, exchange } = await traced({}, () => {}, { delayQueue });
    await publisher.publish(exchange, 'k', {}, { delayMs: 100 });
    const processed = await waitFor(() => spans('process')[0]);
    expect(spans('send').map((span) => span.spanContext().spanId)).toEqual([processed.parentSpanContext.spanId]);
  });

  it('counts duplicates, and traces a call that fails', async () => {
    const body = ({ bad }) => bad && Promise.reject(new PermanentError('no'));
    const dedupeStore = new MemoryDedupeStore();
    const { publisher, client, spans, points, queue, events } = await traced({ dedupe: true, prefetch: 1 }, body, {
      dedupeStore,
    });
    for (const n of range(2)) await publisher.publish('', queue, { n }, { messageId: 'same' });
    await waitFor(() => events.duplicate.length);
    expect(await points('warren.duplicates')).toMatchObject([{ value: 1 }]);

    await new Promise((error) => client.to({ queue }).send('ask', { bad: true }).subscribe({ error }));
    await waitFor(() => events.requestFailed.length && spans('send').length === 3);
    expect(await points('warren.failed_requests')).toMatchObject([{ value: 1 }]);
    expect(spans('process')[2].parentSpanContext.spanId).toBe(spans('send')[2].spanContext().spanId);
  });
});
