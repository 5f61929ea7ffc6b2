import { describe, expect, it } from '@jest/globals';
import { PermanentError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

async function behindProxy(options, body, moduleOptions = {}) {
  const broker = await openBroker();
  const proxy = await openProxy();
  const queue = broker.name();
  const worker = await startWorker(handler({ queue, ...options }, body), { url: proxy.url, ...moduleOptions });
  const state = () => worker.server.health().queues[queue].state;
  return { ...worker, broker, proxy, queue, state, send: (payload = {}) => broker.publish('', queue, payload) };
}

/** A handler that stays open until the test lets it go. */
function holding() {
  const runs = [];
  const body = (_, delivery) => {
    const { opened, open } = latch();
    runs.push({ delivery, finish: open, fail: () => open(Promise.reject(new Error('late'))) });
    return opened;
  };
  return { runs, body };
}

describe('a lost connection', () => {
  it.each(['finish', 'fail'])(
    "drops a late outcome (%s): nothing is sent for the new channel's tag 1",
    async (ending) => {
      const { runs, body } = holding();
      const { proxy, send } = await behindProxy({ prefetch: 1, backoffMs: 100 }, body);
      await send();
      await waitFor(() => runs.length === 1);
      proxy.cut();
      await waitFor(() => runs.length === 2);
      expect(runs.map(({ delivery }) => [delivery.getMessage().fields.deliveryTag, delivery.signal.aborted])).toEqual([
        [1, true],
        [1, false],
      ]);
      runs[0][ending]();
      runs[1].delivery.getChannelRef().reject(runs[1].delivery.getMessage(), false);
      runs[1].finish();
      await waitFor(() => proxy.settlements().length);
      expect(
        proxy.sent('ack', 'nack', 'reject', 'publish').filter(({ routingKey = '' }) => !routingKey.endsWith('.notes')),
      ).toMatchObject([{ method: 'reject', tag: 1 }]);
    },
  );

  it.each(['quorum', 'classic'])('is held against no message, however often (%s)', async (queueType) => {
    const { runs, body } = holding();
    const { broker, proxy, queue, events } = await behindProxy({ queueType }, body);
    await broker.publishAll('', queue, [{ same: 1 }, { same: 1 }]);
    for (const cuts of range(4)) {
      await waitFor(() => runs.length === 2 * (cuts + 1));
      proxy.cut();
    }
    await waitFor(() => runs.length === 10);
    for (const { finish } of runs) finish();
    await waitFor(() => events.handled.length === 2);
    expect(runs.map(({ delivery }) => delivery.attempt)).toEqual(range(10).map(() => 1));
    expect(proxy.sent('publish')).toEqual([]);
    await waitFor(async () => (await broker.info(queue)).consumerCount === 1 && proxy.connections === 2);
  });

  it('shows in status, events and health until it is back', async () => {
    const { server, proxy, state } = await behindProxy({}, () => {});
    const [statuses, changes] = [[], []];
    server.status.subscribe((status) => statuses.push(status));
    for (const name of ['connect', 'disconnect'] as const)
      server.on(name, ({ connection }) => changes.push(`${name} ${connection}`));
    proxy.refuse();
    await waitFor(() => changes.length === 2);
    expect([server.health().status, server.health().publishing, state()]).toEqual([
      'down',
      'disconnected',
      'recovering',
    ]);
    proxy.accept();
    await waitFor(() => server.health().status === 'up');
    expect(statuses).toEqual(['connected', 'disconnected', 'connected']);
    expect(changes.sort()).toEqual(['connect consume', 'connect publish', 'disconnect consume', 'disconnect publish']);
  });

  it('is noticed by missed heartbeats, and the next URL takes over', async () => {
    const [broker, first, second] = [await openBroker(), await openProxy(), await openProxy()];
    const queue = broker.name();
    const { events } = await startWorker(
      handler({ queue }, () => {}),
      { url: [first.url, second.url], heartbeatSeconds: 1 },
    );
    first.freeze();
    await broker.publish('', queue, {});
    await waitFor(() => events.handled.length && second.settlements().length);
    expect(first.settlements()).toEqual([]);
  });
});

describe('a closed channel or a deleted queue', () => {
  it('comes back after the broker closes the channel', async () => {
    const body = (_, delivery) => delivery.redelivered || delivery.getChannelRef().checkQueue('test.missing');
    const { send, events, logs } = await behindProxy({}, body);
    await send();
    await waitFor(() => events.handled.length);
    expect(logs).toContainEqual(expect.stringMatching(/interrupted and will resume.*NOT_FOUND/));
  });

  it('is unhealthy, then declared and bound again, and consumed on a new channel', async () => {
    const exchange = (await openBroker()).name('x');
    const { broker, proxy, queue, server, events, state } = await behindProxy({ exchange }, () => {});
    proxy.setDelay(20);
    await (await broker.channel()).deleteQueue(queue);
    await waitFor(() => server.health().status === 'down');
    proxy.setDelay(0);
    await waitFor(() => state() === 'consuming');
    await broker.publish(exchange, 'any', {});
    await waitFor(() => proxy.settlements().length);
    expect(events.handled).toHaveLength(1);
    expect(server.health().queues[queue].lastError.reason).toContain('cancelled the consumer');
  });

  it.each([false, true])(
    'keeps a failed message although the wait and dead queues were deleted (annotate: %s)',
    async (annotate) => {
      const fail = ({ permanent }) => Promise.reject(permanent ? new PermanentError('no') : new Error('no'));
      const { broker, queue, send } = await behindProxy({ annotate, maxRetries: 1, backoffMs: 100 }, fail);
      await send({ n: 0 });
      await broker.take(`${queue}.dead`);
      for (const payload of [{ n: 1 }, { permanent: true }]) {
        const channel = await broker.channel();
        for (const name of [`${queue}.wait.100`, `${queue}.dead`]) await channel.deleteQueue(name);
        await send(payload);
        await waitFor(() => broker.count(`${queue}.dead`));
        expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([payload]);
      }
    },
  );
});

it('aborts a handler that never resolves, frees its slot, and bounds its attempts', async () => {
  const { runs, body } = holding();
  const options = { prefetch: 1, timeoutMs: 100, maxRetries: 1 };
  const { broker, queue, send, events } = await behindProxy(
    options,
    (payload, delivery) => payload.hang && body(payload, delivery),
  );
  await send({ hang: true });
  await send({ hang: false });
  await broker.take(`${queue}.dead`);
  expect(runs.map(({ delivery }) => delivery.signal.reason.message)).toEqual(
    range(2).map(() => 'the handler ran past its timeoutMs of 100'),
  );
  expect(events).toMatchObject({ handled: [{}], retry: [{ delayMs: 1_000 }], deadLetter: [{ attempt: 2 }] });
});
