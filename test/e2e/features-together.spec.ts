import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { ValidationPipe } from '@nestjs/common';
import { IsInt } from 'class-validator';
import { TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, json, openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

const healthOf = ({ server }, queue) => server.health().queues[queue];
const MiB = 2 ** 20;

it('bounds a batch that hangs, and dead-letters only the member that does', async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const [sizes, done] = [[], []];
  const options = { queue, batch: { size: 4, waitMs: 60_000 }, validate: false, timeoutMs: 200, maxRetries: 1 };
  await startWorker(
    handler(
      options,
      (batch) => {
        if (!batch.includes(2)) return void done.push(...batch);
        sizes.push(batch.length);
        return new Promise(() => {});
      },
      Array,
    ),
  );
  await broker.publishAll('', queue, range(4));
  expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([2]);
  expect([sizes, done.sort()]).toEqual([
    [4, 1, 1],
    [0, 1, 3],
  ]);
});

it('spends attempts on a run that keeps closing its own channel', async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const { events } = await startWorker(
    handler({ queue, maxRetries: 0 }, (_, delivery) => delivery.getChannelRef().checkQueue('test.missing')),
  );
  await broker.publish('', queue, {});
  await broker.take(`${queue}.dead`);
  expect(events.deadLetter).toMatchObject([{ reason: expect.stringContaining('its channel closed while it ran') }]);
});

describe('the brake', () => {
  it('gets past 100 messages that always fail in a few rounds, and dead-letters none of them', async () => {
    const broker = await openBroker();
    const proxy = await openProxy();
    const queue = broker.name();
    const good = new Set();
    const worker = await startWorker(
      handler({ queue, brake: { probeMs: 300 } }, (n) =>
        n < 100 ? Promise.reject(new Error('no')) : void good.add(n),
      ),
      { url: proxy.url },
    );
    await broker.publishAll('', queue, range(1_100));
    // One probe in each interval would take half a minute.
    await waitFor(() => good.size === 1_000, 20_000);
    expect(worker.events.deadLetter).toEqual([]);
  });

  it('runs every probe of a batch handler with a global pipe, over a slow link', async () => {
    class Item {
      @IsInt() n: number;
    }
    const broker = await openBroker();
    const proxy = await openProxy(brokerUrl, { delayMs: 20 });
    const queue = broker.name();
    const [probes, done] = [[], []];
    let isDown = true;
    const options = { queue, batch: { size: 3, waitMs: 60_000, type: Item }, brake: { failures: 1, probeMs: 10 } };
    const worker = await startWorker(
      handler(
        options,
        (batch) => {
          if (healthOf(worker, queue).state === 'braked') probes.push(batch.length);
          if (isDown) throw new Error('down');
          done.push(...batch);
        },
        Array,
      ),
      { url: proxy.url },
      { configure: (app) => app.useGlobalPipes(new ValidationPipe()) },
    );
    await broker.publishAll(
      '',
      queue,
      range(3).map((n) => ({ n })),
    );
    await waitFor(() => probes.length >= 4);
    isDown = false;
    await waitFor(() => done.length === 3);
    expect(new Set(probes)).toEqual(new Set([1]));
  });
});

describe('the cap on bytes', () => {
  const big = (n) => gzipSync(JSON.stringify({ n, key: n, padding: 'x'.repeat(4 * MiB) }));

  it.each([
    ['plain', {}],
    ['ordered', { orderBy: ({ key }) => key }],
  ])('counts what bodies inflate to, on a %s queue', async (_, options) => {
    const broker = await openBroker();
    const queue = broker.name();
    const stuck = latch();
    let [running, peak] = [0, 0];
    const worker = await startWorker(
      handler({ queue, ...options }, async () => {
        peak = Math.max(peak, ++running);
        await stuck.opened;
        running--;
      }),
    );
    await broker.publishAll('', queue, range(30).map(big), () => ({ contentEncoding: 'gzip' }));
    await waitFor(() => healthOf(worker, queue).held === 30 && running >= 16);
    stuck.open();
    await waitFor(() => worker.events.handled.length === 30);
    expect(peak).toBeLessThanOrEqual(17);
  });

  it('narrows the window of an ordered queue for large bodies, keeps the order, and widens it again', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const [done, windows] = [[], new Set()];
    const stuck = latch();
    const worker = await startWorker(
      handler({ queue, queueType: 'classic', orderBy: () => 'a' }, async ({ n }) => {
        if (n === 0) await stuck.opened;
        windows.add(healthOf(worker, queue).prefetch);
        done.push(n);
      }),
    );
    const padding = 'x'.repeat(2 * MiB);
    await broker.publishAll(
      '',
      queue,
      range(400).map((n) => (n < 45 ? { n, padding } : { n })),
    );
    await waitFor(() => healthOf(worker, queue).held > 40);
    stuck.open();
    await waitFor(() => done.length >= 400);
    expect([done, [...windows]]).toEqual([range(400), [256, 15]]);
    expect(healthOf(worker, queue).prefetch).toBe(256);
  });
});

it('brings retries back into a queue with a length limit as it has room', async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const [stuck, done] = [latch(), new Set()];
  const options = { queue, queueArguments: { 'x-max-length': 10 }, prefetch: 5, backoffMs: 100 };
  const { events } = await startWorker(
    handler(options, async (n, { attempt }) => {
      if (attempt === 1) throw new TransientError('later', { retryAfterMs: 1_000 });
      await stuck.opened;
      done.add(n);
    }),
  );
  await broker.publish('', queue, 0);
  await waitFor(() => events.retry.length && broker.info(`${queue}.wait.1000`));
  const headers = { 'x-warren-queue': queue, 'x-warren-attempts': 1 };
  await broker.publishAll('', `${queue}.wait.1000`, range(300).slice(1), () => ({ headers }));
  await waitFor(async () => (await broker.count(`${queue}.due`)) > 200);
  stuck.open();
  await waitFor(() => done.size === 300);
});
