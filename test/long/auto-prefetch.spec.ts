import { setTimeout as work } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

const healthOf = ({ server }, queue) => server.health().queues[queue];

describe("prefetch: 'auto'", () => {
  it.each([
    [10, 58, 85],
    [100, 130, 210],
  ])(
    'settles for 50 handlers of 50 ms and a round trip of %i ms, and changes rarely',
    async (roundTripMs, least, most) => {
      const broker = await openBroker();
      const proxy = await openProxy(brokerUrl, { delayMs: roundTripMs / 2 });
      const queue = broker.name();
      const worker = await startWorker(
        handler({ queue, concurrency: 50 }, () => work(50)),
        { url: proxy.url },
      );
      await worker.server.pause();
      await broker.publishAll('', queue, range(3_000));
      const framesBefore = proxy.sent('consume', 'cancel').length;
      worker.server.resume();
      await waitFor(() => worker.events.handled.length > 2_000);
      expect(healthOf(worker, queue).prefetch).toBeGreaterThanOrEqual(least);
      expect(healthOf(worker, queue).prefetch).toBeLessThanOrEqual(most);
      const frames = proxy.sent('consume', 'cancel').slice(framesBefore);
      expect(frames.filter((frame) => frame.queue === queue).length).toBeLessThanOrEqual(4);
      expect(frames.filter(({ method }) => method === 'cancel')).toEqual([]);
    },
  );

  it('does not let a slow replica hoard', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const slow = await startWorker(handler({ queue, concurrency: 10 }, () => work(200)));
    const fast = await startWorker(handler({ queue, concurrency: 10 }, () => {}));
    let mostHeld = 0;
    slow.server.on('handled', () => (mostHeld = Math.max(mostHeld, healthOf(slow, queue).held)));
    await broker.publishAll('', queue, range(20_000));
    await waitFor(() => slow.events.handled.length + fast.events.handled.length === 20_000);
    expect(mostHeld).toBeLessThanOrEqual(15);
    expect(healthOf(fast, queue).prefetch).toBeGreaterThan(50);
  });

  it('shrinks, and hands back what it holds, when an instant handler turns slow', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const [stuck, attempts, done] = [latch(), new Set(), []];
    const worker = await startWorker(
      handler({ queue, concurrency: 4 }, async (n, { attempt }) => {
        attempts.add(attempt);
        if (n >= 10_000) await stuck.opened;
        done.push(n);
      }),
    );
    await worker.server.pause();
    await broker.publishAll('', queue, range(14_000));
    worker.server.resume();
    await waitFor(() => healthOf(worker, queue).prefetch > 100);
    await waitFor(
      () => done.length === 10_000 && healthOf(worker, queue).prefetch <= 6 && healthOf(worker, queue).held < 60,
    );
    stuck.open();
    await waitFor(() => done.length >= 14_000);
    expect([new Set(done).size, attempts]).toEqual([14_000, new Set([1])]);
  });

  it.each(['quorum', 'classic'])(
    'turns large bodies away from a window that grew on small ones, on a %s queue, and loses none',
    async (queueType) => {
      const [small, large] = [20_000, 500];
      const broker = await openBroker();
      const proxy = await openProxy(brokerUrl, { delayMs: 5 });
      const queue = broker.name();
      const [stuck, attempts, done] = [latch(), new Set(), []];
      let [largeTaken, widest] = [0, 0];
      const decode = (body) => void (body.length > 1_000 && largeTaken++);
      const worker = await startWorker(
        handler({ queue, queueType }, async ({ n, padding }, { attempt }) => {
          attempts.add(attempt);
          if (padding) await stuck.opened;
          else widest = Math.max(widest, healthOf(worker, queue).prefetch);
          done.push(n);
        }),
        { url: proxy.url, codec: { decode } },
      );
      await worker.server.pause();
      const padding = 'x'.repeat(2 ** 19);
      const payloads = range(small + large).map((n) => (n < small ? { n } : { n, padding }));
      await broker.publishAll('', queue, payloads);
      worker.server.resume();
      await waitFor(() => done.length === small && largeTaken > 0 && healthOf(worker, queue).prefetch < 100);
      await waitFor(() => healthOf(worker, queue).held < 200);
      expect(widest).toBeGreaterThan(large);
      // 128 make 64 MiB, and the narrow window lets in some more.
      expect(largeTaken).toBeLessThan(250);

      stuck.open();
      await waitFor(() => done.length >= small + large);
      expect([done.length, new Set(done).size, attempts]).toEqual([small + large, small + large, new Set([1])]);
    },
  );

  it('holds fewer messages when they are large', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const worker = await startWorker(handler({ queue, queueType: 'classic' }, () => {}));
    await broker.publishAll('', queue, range(45).fill(Buffer.alloc(4 * 2 ** 20) as any), () => ({
      contentType: 'image/png',
    }));
    await waitFor(() => worker.events.handled.length === 45 && healthOf(worker, queue).prefetch <= 24);
  });
});
