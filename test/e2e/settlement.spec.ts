import { describe, expect, it } from '@jest/globals';
import { PermanentError, TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

const fail = (error) => () => Promise.reject(error);

/** A worker on a new queue, seen through a proxy that records what it sends. */
async function watched(options, body) {
  const broker = await openBroker();
  const proxy = await openProxy();
  const queue = broker.name();
  broker.expectWaits([options.backoffMs ?? []].flat());
  const worker = await startWorker(handler({ queue, ...options }, body), { url: proxy.url });
  const wire = () =>
    proxy
      .sent('publish', 'ack', 'nack', 'reject')
      .filter(({ routingKey = '' }) => !/\.(notes|waits)$/.test(routingKey))
      .map(({ connection, channel, ...frame }) => frame);
  const send = (payload, properties = {}) => broker.publish('', queue, payload, properties);
  return { broker, proxy, queue, wire, send, ...worker };
}

describe('what crosses the wire', () => {
  it('acks when the handler returns', async () => {
    const { send, wire } = await watched({}, () => {});
    await send({});
    await waitFor(() => wire().length);
    expect(wire()).toEqual([{ method: 'ack', tag: 1, multiple: false }]);
  });

  it('nacks at a step of 0, and copies where that was already a redelivery', async () => {
    const seen = [];
    const { send, wire, queue } = await watched({ backoffMs: 0 }, (_, { attempt, redelivered }) => {
      seen.push([attempt, redelivered]);
      if (attempt < 3) throw new TransientError('not yet');
    });
    await send({});
    await waitFor(() => seen.length === 3 && wire().some(({ tag }) => tag === 3));
    expect(seen).toEqual([
      [1, false],
      [2, true],
      [3, false],
    ]);
    expect(wire().slice(0, 2)).toEqual([
      { method: 'nack', tag: 1, multiple: false, requeue: true },
      { method: 'publish', exchange: '', routingKey: queue },
    ]);
  });

  it('copies to a wait queue on another connection, then acks, and frees the slot for five minutes', async () => {
    const options = { prefetch: 1, backoffMs: [300_000] };
    const { broker, proxy, send, wire, queue, events } = await watched(
      options,
      ({ bad }) => bad && fail(new Error('down'))(),
    );
    await send(
      { bad: true },
      { messageId: 'm1', expiration: '60000', persistent: false, CC: ['nowhere'], headers: { mine: 1 } },
    );
    await send({ bad: false });
    await waitFor(() => events.handled.length);
    expect(wire().slice(0, 2)).toEqual([
      { method: 'publish', exchange: '', routingKey: `${queue}.wait.300000` },
      { method: 'ack', tag: 1, multiple: false },
    ]);
    expect(proxy.sent('publish')[0].connection).not.toBe(proxy.sent('ack')[0].connection);
    const [{ properties }] = await broker.take(`${queue}.wait.300000`);
    expect(properties).toMatchObject({ messageId: 'm1', deliveryMode: 2, expiration: undefined });
    expect(properties.headers).toMatchObject({ mine: 1, 'x-warren-attempts': 1, 'x-warren-error': 'Error: down' });
    expect(properties.headers).not.toHaveProperty('CC');
  });

  it('rejects on a permanent error, and logs the reason with the id', async () => {
    const { broker, send, wire, queue, logs } = await watched({}, fail(new PermanentError('no such customer')));
    await send({ id: 7 }, { messageId: 'm7' });
    const [dead] = await broker.take(`${queue}.dead`);
    expect(json(dead)).toEqual({ id: 7 });
    expect(dead.properties.headers['x-death']).toMatchObject([{ reason: 'rejected', queue }]);
    expect(wire()).toEqual([{ method: 'reject', tag: 1, requeue: false }]);
    expect(logs).toContainEqual(expect.stringMatching(`queue=${queue} messageId=m7 attempt=1 .*no such customer`));
  });

  it('with annotate, copies the dead letter with its story, then acks', async () => {
    const options = { annotate: true, name: 'charge', maxRetries: 1 };
    const { broker, send, wire, queue } = await watched(
      options,
      fail(new TransientError('timed out', { cause: new Error('eof') })),
    );
    await send({});
    const [{ properties }] = await broker.take(`${queue}.dead`);
    expect(properties.headers).toMatchObject({
      'x-warren-error': 'TransientError: timed out, caused by Error: eof',
      'x-warren-attempts': 2,
      'x-warren-handler': 'charge',
      'x-warren-dead-at': expect.stringMatching(/^\d{4}-.*Z$/),
    });
    await waitFor(() => wire().length === 3);
    expect(wire().map(({ method }) => method)).toEqual(['nack', 'publish', 'ack']);
  });

  it('waits out retryAfterMs in the longest step of the ladder that fits', async () => {
    const { send, wire, queue } = await watched({}, fail(new TransientError('slow down', { retryAfterMs: 7_000 })));
    await send({});
    await waitFor(() => wire().length);
    expect(wire()[0].routingKey).toBe(`${queue}.wait.5000`);
  });

  it('covers a finished prefix with one ack, and acks singly behind a running handler', async () => {
    const [first, last] = [latch(), latch()];
    let started = 0;
    const { broker, queue, wire } = await watched(
      { prefetch: 10 },
      ({ n }) => (started++, n === 4 ? last.opened : first.opened),
    );
    await broker.publishAll(
      '',
      queue,
      range(7).map((n) => ({ n })),
    );
    await waitFor(() => started === 7);
    first.open();
    await waitFor(() => wire().length === 3);
    expect(wire()).toEqual([
      { method: 'ack', tag: 4, multiple: true },
      { method: 'ack', tag: 6, multiple: false },
      { method: 'ack', tag: 7, multiple: false },
    ]);
    last.open();
    await waitFor(() => wire().length === 4);
    expect(wire()[3]).toEqual({ method: 'ack', tag: 5, multiple: false });
  });

  it.each([
    ['acks and returns', (channel, message) => channel.ack(message), 'ack'],
    [
      'acks twice and throws',
      (channel, message) => (channel.ack(message), channel.ack(message, true), fail(new Error('late'))()),
      'ack',
    ],
    ['nacks without requeue', (channel, message) => channel.nack(message, false, false), 'reject'],
  ])('settles once for a handler that %s by hand', async (_, byHand, method) => {
    const body = ({ manual }, context) => manual && byHand(context.getChannelRef(), context.getMessage());
    const { send, wire, proxy } = await watched({ prefetch: 1 }, body);
    await send({ manual: true });
    await send({ manual: false });
    await waitFor(() => wire().some(({ tag }) => tag === 2));
    expect(wire().map((frame) => [frame.method, frame.tag])).toEqual([
      [method, 1],
      ['ack', 2],
    ]);
    expect(new Set(proxy.settlements().map(({ channel }) => channel)).size).toBe(1);
  });
});

describe('retries', () => {
  it('runs a failing handler maxRetries + 1 times at its gaps, in its own queue alone', async () => {
    const broker = await openBroker();
    const [queue, neighbour, exchange] = [broker.name(), broker.name(), broker.name('x')];
    broker.expectWaits([2_000]);
    const [calls, good, neighbourSaw] = [[], [], []];
    const binding = { exchange, routingKey: 'order.*' };
    await startWorker([
      handler({ queue, ...binding, prefetch: 1, maxRetries: 3, backoffMs: [100, 500, 2_000] }, ({ bad }, delivery) => {
        if (!bad) return void good.push(calls.length);
        calls.push({ at: Date.now(), attempt: delivery.attempt, origin: [delivery.exchange, delivery.routingKey] });
        throw new Error('always');
      }),
      handler({ queue: neighbour, ...binding }, (payload) => void neighbourSaw.push(payload)),
    ]);
    await broker.publishAll(exchange, 'order.created', [{ bad: true }, { bad: false }]);
    await broker.take(`${queue}.dead`);

    expect(calls.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4]);
    for (const [at, step] of [100, 500, 2_000].entries())
      expect(calls[at + 1].at - calls[at].at).toBeGreaterThanOrEqual(step - 2);
    expect(calls.map(({ origin }) => origin)).toEqual(range(4).map(() => [exchange, 'order.created']));
    expect(good).toEqual([1]);
    expect(neighbourSaw).toEqual([{ bad: true }, { bad: false }]);
    expect(await broker.count(`${queue}.dead`)).toBe(0);
  });

  it.each([0, 1, 4, 25])('makes exactly %i retries with no back-off', async (maxRetries) => {
    let calls = 0;
    const { broker, send, queue } = await watched(
      { maxRetries, backoffMs: [0] },
      () => (calls++, fail(new Error('no'))()),
    );
    await send({});
    await broker.take(`${queue}.dead`);
    expect(calls).toBe(maxRetries + 1);
  });

  it.each([false, true])(
    'gives a dead letter that any tool replays a fresh budget and its first key (annotate: %s)',
    async (annotate) => {
      const broker = await openBroker();
      const [queue, exchange] = [broker.name(), broker.name('x')];
      const attempts = [];
      const options = { queue, exchange, routingKey: 'a.b', annotate, maxRetries: 2, backoffMs: [100] };
      await startWorker(handler(options, (_, { attempt }) => (attempts.push(attempt), fail(new Error('no'))())));
      await broker.publish(exchange, 'a.b', {});
      const [dead] = await broker.take(`${queue}.dead`);
      await broker.publish('', queue, dead.content, dead.properties);
      await broker.take(`${queue}.dead`);
      expect(attempts).toEqual([1, 2, 3, 1, 2, 3]);
    },
  );

  it('ignores counts that a publisher made up or passed along from another queue', async () => {
    const seen = [];
    const { send } = await watched({}, (_, { attempt, deliveryCount }) => void seen.push([attempt, deliveryCount]));
    await send({}, { headers: { 'x-delivery-count': 50, 'x-warren-queue': 'other', 'x-warren-attempts': 5 } });
    await waitFor(() => seen.length);
    expect(seen).toEqual([[1, 0]]);
  });

  it('lets classify overrule the built-in rules', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const classify = (error) => (error.code === '23505' ? 'permanent' : undefined);
    const { events } = await startWorker(
      handler({ queue }, fail(Object.assign(new Error('duplicate key'), { code: '23505' }))),
      { classify },
    );
    await broker.publish('', queue, {});
    await broker.take(`${queue}.dead`);
    expect(events.retry).toEqual([]);
  });

  it('waits in the process, and rejects in the end, where a copy can never be encoded', async () => {
    const attempts = [];
    const options = { maxRetries: 2, backoffMs: [100], annotate: true };
    const { broker, send, queue, wire } = await watched(
      options,
      (_, { attempt }) => (attempts.push(attempt), fail(new Error('no'))()),
    );
    await send({}, { headers: { big: 'x'.repeat(65_480) } });
    const [dead] = await broker.take(`${queue}.dead`);
    expect(attempts).toEqual([1, 2, 3]);
    expect(dead.properties.headers.big).toHaveLength(65_480);
    expect(wire()).toEqual([{ method: 'reject', tag: 1, requeue: false }]);
  });
});
