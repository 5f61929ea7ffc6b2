import { describe, expect, it } from '@jest/globals';
import { DeferError, MemoryRateLimitStore, PermanentError, TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

it('makes retryAfterMs up of several steps, and is never early', async () => {
  const broker = await openBroker();
  const proxy = await openProxy();
  const queue = broker.name();
  const runs = [];
  await startWorker(
    handler({ queue }, (_, { attempt }) => {
      runs.push({ attempt, at: Date.now() });
      if (attempt === 1) throw new TransientError('later', { retryAfterMs: 1_900 });
    }),
    { url: proxy.url },
  );
  await broker.publish('', queue, {});
  await waitFor(() => runs.length === 2);
  expect(runs[1].attempt).toBe(2);
  expect(runs[1].at - runs[0].at).toBeGreaterThanOrEqual(1_899);
  expect(proxy.sent('publish')[0].routingKey).toBe(`${queue}.wait.1000`);
});

describe('DeferError', () => {
  const later = () => new DeferError('not paid yet', { retryAfterMs: 100 });

  it.each([
    ['a plain queue', {}],
    ['an ordered queue', { orderBy: () => 'a' }],
    ['a queue with a brake', { brake: { failures: 1 } }],
    ['a batch', { batch: { size: 1 }, validate: false }],
  ])('spends no attempt, logs nothing and is no failure on %s', async (_, options) => {
    const broker = await openBroker();
    const queue = broker.name();
    const [attempts, deferred] = [[], []];
    const { server, events, logs } = await startWorker(
      handler({ queue, maxRetries: 0, ...options }, (_, { attempt }) => {
        if (attempts.push(attempt) < 4) throw new Error('wrapped', { cause: later() });
      }),
    );
    server.on('deferred', ({ delayMs }) => deferred.push(delayMs));
    const linesBefore = logs.length;
    await broker.publish('', queue, {});
    await waitFor(() => events.handled.length);
    expect([attempts, deferred, events.retry]).toEqual([[1, 1, 1, 1], [100, 100, 100], []]);
    expect(logs.slice(linesBefore).filter((line) => line.includes(queue))).toEqual([]);
    expect(server.health().queues[queue]).toMatchObject({ state: 'consuming', lastError: undefined });
  });

  it('ends in the dead letters after maxDeferMs, also with retries and a new process in between', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    let runs = 0;
    const controller = handler({ queue, maxDeferMs: 600, backoffMs: 100 }, () => {
      throw ++runs === 2 ? new Error('a failure between two deferrals') : later();
    });
    const first = await startWorker(controller);
    await broker.publish('', queue, { n: 1 });
    await waitFor(() => runs >= 1);
    await first.app.close();
    const { events } = await startWorker(controller);
    expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([{ n: 1 }]);
    expect(runs).toBeLessThanOrEqual(8);
    expect([...first.events.deadLetter, ...events.deadLetter][0].reason).toMatch(/maxDeferMs of 600.*not paid yet/);
  });
});

describe('rateLimit', () => {
  it('is shared by replicas, spends no attempt and leaves the backlog in the broker', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const rateLimitStore = new MemoryRateLimitStore();
    const [starts, attempts] = [[], new Set()];
    let mostHeld = 0;
    const controller = handler({ queue, rateLimit: { max: 10, perMs: 500 } }, (_, { attempt }) => {
      starts.push(performance.now());
      attempts.add(attempt);
      for (const { server } of workers) mostHeld = Math.max(mostHeld, server.health().queues[queue].held);
    });
    const workers = await Promise.all(range(3).map(() => startWorker(controller, { rateLimitStore })));
    await broker.publishAll('', queue, range(200));
    await waitFor(() => starts.length >= 40);
    // Twelve starts would be needed for a window that holds more than eleven.
    for (const [at, start] of starts.slice(12).entries()) expect(start - starts[at]).toBeGreaterThan(500);
    expect([attempts, workers.flatMap(({ events }) => events.retry)]).toEqual([new Set([1]), []]);
    expect(mostHeld).toBeLessThanOrEqual(14);
    expect(await broker.count(queue)).toBeGreaterThan(100);
  });

  it('lets no busy key starve the rest', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const done = [];
    await startWorker(
      handler({ queue, rateLimit: { max: 5, perMs: 1_000, key: ({ tenant }) => tenant } }, ({ tenant }) => {
        done.push(tenant);
      }),
      { rateLimitStore: new MemoryRateLimitStore() },
    );
    await broker.publishAll('', queue, [...range(300).map(() => ({ tenant: 'busy' })), { tenant: 'quiet' }]);
    await waitFor(() => done.includes('quiet') && done.length >= 8);
    expect(done.indexOf('quiet')).toBeLessThan(60);
  });

  it('keeps the order of a key, waits out a store that is down, and hands back what waits at a stop', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const [store, done] = [new MemoryRateLimitStore(), []];
    let calls = 0;
    const rateLimitStore = {
      reserve: (...args: any[]) => (++calls < 3 ? Promise.reject(new Error('away')) : (store as any).reserve(...args)),
    };
    const controller = handler({ queue, orderBy: () => 'a', rateLimit: { max: 50, perMs: 1_000 } }, (n) => {
      done.push(n);
    });
    const first = await startWorker(controller, { rateLimitStore });
    await broker.publishAll('', queue, range(30));
    await waitFor(() => done.length >= 5);
    await first.app.close();
    await startWorker(controller, { rateLimitStore });
    await waitFor(() => done.length >= 30);
    expect(done).toEqual(range(30));
    expect(first.logs).toContainEqual(expect.stringContaining('the rate limit store failed'));
  });
});

it('tells a handler of its last attempt and its correlation id, and a listener of the message', async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const seen = [];
  const { events } = await startWorker(
    handler({ queue, maxRetries: 1 }, (_, { isLastAttempt, correlationId }) => {
      seen.push([isLastAttempt, correlationId]);
      throw isLastAttempt ? new PermanentError('no') : new Error('not yet');
    }),
  );
  await broker.publish('', queue, { n: 1 }, { correlationId: 'c1', headers: { mine: 'x' } });
  await waitFor(() => events.deadLetter.length);
  expect(seen).toEqual([
    [false, 'c1'],
    [true, 'c1'],
  ]);
  const message = { payload: { n: 1 }, headers: { mine: 'x' }, properties: { correlationId: 'c1' } };
  expect([...events.retry, ...events.deadLetter]).toMatchObject([{ message }, { message }]);
});
