import { describe, expect, it } from '@jest/globals';
import { MemoryDedupeStore, PermanentError } from '../../lib/index.js';
import { compile, handler, startWorker } from '../support/app.js';
import { openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

async function startReplica(exchange, options = {}, body: any = () => {}) {
  const [seen, gaps, dropped] = [[], [], []];
  const record = (payload, delivery) => (seen.push(payload), body(payload, delivery));
  const cache = handler({ name: 'cache', exchange, broadcast: true, maxRetries: 2, backoffMs: 10 }, record);
  const worker = await startWorker(cache, options);
  worker.server.on('broadcastGap', (event) => gaps.push(event));
  worker.server.on('dropped', (event) => dropped.push(event));
  return { ...worker, seen, gaps, dropped, queue: Object.keys(worker.server.health().queues)[0] };
}

describe('broadcast', () => {
  it("gives every replica every message whatever the module's defaults, and leaves nothing behind", async () => {
    const broker = await openBroker();
    const exchange = broker.name('x');
    const options = { dedupeStore: new MemoryDedupeStore(), defaults: { queue: 'never.used', dedupe: true, dlx: 'x' } };
    const replicas = await Promise.all(range(3).map(() => startReplica(exchange, options)));
    await broker.publishAll(exchange, 'drop', range(20), (n) => ({ messageId: `m${n}` }));
    await waitFor(() => replicas.every(({ events }) => events.handled.length === 20));
    for (const { seen, server, app, queue } of replicas) {
      expect(seen.sort((a, b) => a - b)).toEqual(range(20));
      expect(server.definitions().queues).toEqual([]);
      await app.close();
      for (const suffix of ['', '.dead', '.suspect', '.notes'])
        expect(await broker.info(queue + suffix)).toBeUndefined();
    }
  });

  it('retries in the process, and reports a final failure', async () => {
    const broker = await openBroker();
    const exchange = broker.name('x');
    const healthy = await startReplica(exchange);
    const failing = await startReplica(exchange, {}, (n) =>
      Promise.reject(n ? new PermanentError('no') : new Error('busy')),
    );
    await broker.publishAll(exchange, 'drop', [0, 1]);
    await waitFor(() => failing.dropped.length === 2 && healthy.seen.length === 2);
    expect([failing.seen.sort(), healthy.seen.sort()]).toEqual([
      [0, 0, 0, 1],
      [0, 1],
    ]);
    expect(failing.logs.join()).toContain('PermanentError: no');
    expect(await broker.info(`${failing.queue}.wait.10`)).toBeUndefined();
  });

  it('misses nothing across a cut, and says so when its queue was gone', async () => {
    const broker = await openBroker();
    const exchange = broker.name('x');
    const proxy = await openProxy();
    const { seen, gaps, queue, server } = await startReplica(exchange, { url: proxy.url });
    const during = async (work) => {
      proxy.refuse();
      await waitFor(() => server.health().queues[queue].state === 'recovering');
      await work();
      proxy.accept();
      await waitFor(() => server.health().status === 'up');
    };
    await during(() => broker.publish(exchange, 'drop', 1));
    await waitFor(() => seen.length);
    expect(gaps).toEqual([]);

    await during(async () => (await broker.channel()).deleteQueue(queue));
    expect(gaps).toEqual([{ queue, handler: 'cache' }]);
    await broker.publish(exchange, 'drop', 2);
    await waitFor(() => seen.includes(2));
  });

  it('works through subscribe, whose close deletes the queue', async () => {
    const broker = await openBroker();
    const exchange = broker.name('x');
    const { server, events } = await startWorker([]);
    const subscriptions = await Promise.all(
      range(2).map(() => server.subscribe({ exchange, broadcast: true }, () => {})),
    );
    await broker.publish(exchange, 'drop', {});
    await waitFor(() => events.handled.length === 2);
    for (const subscription of subscriptions) {
      await subscription.close();
      expect(await broker.info(subscription.queue)).toBeUndefined();
    }
  });

  it('is refused with declare: false', async () => {
    const cache = handler({ exchange: 'x', broadcast: true }, () => {});
    await expect(compile(cache, { declare: false })).rejects.toThrow('broadcast cannot be used with declare: false');
  });
});
