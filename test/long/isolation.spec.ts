import { describe, expect, it } from '@jest/globals';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { supervise } from '../support/processes.js';
import { latch, range, waitFor } from '../support/wait.js';

const timeout = 180_000;
const reasonOf = ({ properties }) => properties.headers['x-warren-error'];

it.each([
  ['an ordered queue', { ordered: true }],
  ['an ordered classic queue', { ordered: true, queueType: 'classic' }],
  ['a plain queue', {}],
])(
  'finds a body that kills the process in its codec, alone, on %s',
  async (_, options) => {
    const broker = await openBroker();
    const queue = broker.name();
    const fleet = await supervise({ handlers: [{ queue, ...options }] });
    const good = range(20).map((n) => ({ n, key: n % 2 }));
    await broker.publishAll('', queue, good.toSpliced(10, 0, { crashInCodec: true } as any));
    await waitFor(
      async () => new Set(fleet.numbers('finished')).size === 20 && (await broker.count(`${queue}.dead`)),
      100_000,
    );
    expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([{ crashInCodec: true }]);
    expect(await broker.count(`${queue}.dead`)).toBe(0);
    expect(fleet.crashes).toBeLessThanOrEqual(6);
  },
  timeout,
);

it(
  'finds a slow killer by its count, says so, and lets another queue go on meanwhile',
  async () => {
    const broker = await openBroker();
    const [queue, other] = [broker.name(), broker.name()];
    const fleet = await supervise({ handlers: [{ queue, queueType: 'classic' }, { queue: other }] });
    await broker.publish('', queue, { n: 0, waitMs: 5_000, crash: true });
    await waitFor(() => fleet.crashes === 4 && fleet.numbers('started').length === 5, 100_000);
    await broker.publish('', other, { n: 1 });
    await waitFor(() => fleet.numbers('finished').includes(1));
    expect(fleet.crashes).toBe(4);
    await waitFor(() => broker.count(`${queue}.dead`), 100_000);
    expect(reasonOf((await broker.take(`${queue}.dead`))[0])).toContain('found by its count');
    expect(fleet.crashes).toBeLessThanOrEqual(10);
  },
  timeout,
);

it('shows a trial in health and events, and holds other queues for only part of a long one', async () => {
  const broker = await openBroker();
  const [queue, other] = [broker.name(), broker.name()];
  const [end, trials] = [latch(), []];
  const { server, events } = await startWorker([
    handler({ queue }, () => end.opened),
    handler({ queue: other }, () => {}),
  ]);
  server.on('trial', ({ messageId, isOn }) => trials.push([messageId, isOn]));
  const headers = { 'x-warren-queue': queue, 'x-warren-interruptions': 4 };
  await broker.publish('', `${queue}.suspect`, {}, { messageId: 'm1', headers });
  await waitFor(() => server.health().queues[queue].inFlight);
  expect(server.health().queues).toMatchObject({ [queue]: { trial: true }, [other]: { trial: true } });
  await broker.publish('', other, {});
  await waitFor(() => events.handled.length === 1);
  expect(server.health().queues).toMatchObject({ [queue]: { trial: true, inFlight: 1 }, [other]: { trial: false } });
  end.open();
  await waitFor(() => trials.length === 2);
  expect(trials).toEqual([
    ['m1', true],
    ['m1', false],
  ]);
});

it(
  'runs the bystanders of a crash on a classic queue as many at once as usual',
  async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const options = { queue, queueType: 'classic' };
    const fleet = await supervise({ handlers: [{ ...options, prefetch: 2_048, concurrency: 1 }] });
    await broker.publishAll(
      '',
      queue,
      range(2_048).map((n) => ({ n, waitMs: 60_000 })),
    );
    await waitFor(async () => (await broker.count(queue)) === 0);
    await fleet.signal('SIGKILL');

    // Each run ends only once 32 are running together.
    let [waiting, rounds] = [[], 0];
    await startWorker(
      handler(options, () => {
        const ended = new Promise((resolve) => waiting.push(resolve));
        if (waiting.length === 32) [waiting, rounds] = [(waiting.forEach((end) => end()), []), rounds + 1];
        return ended;
      }),
    );
    await waitFor(() => rounds === 64, 60_000);
    expect(await broker.count(`${queue}.dead`)).toBe(0);
  },
  timeout,
);

describe('a run that loses its own channel', () => {
  it(
    'spends an attempt each time that it blocks the event loop past the heartbeat',
    async () => {
      const broker = await openBroker();
      const queue = broker.name();
      const handlers = [{ queue, maxRetries: 1, annotate: true }];
      const fleet = await supervise({ handlers, options: { heartbeatSeconds: 1 } });
      await broker.publish('', queue, { n: 0, blockMs: 4_500, waitMs: 200 });
      await waitFor(() => broker.count(`${queue}.dead`), 100_000);
      expect(reasonOf((await broker.take(`${queue}.dead`))[0])).toContain('the event loop was blocked');
      expect(fleet.numbers('started')).toEqual([0, 0]);
    },
    timeout,
  );

  it(
    "spends an attempt each time that it outlasts the broker's consumer time-out",
    async () => {
      const node = await startRabbit({ config: { consumer_timeout: 1_500 } });
      cleanUp(() => node.stop());
      await node.ctl('eval', 'application:set_env(rabbit, channel_tick_interval, 200).');
      const broker = await openBroker(node.url);
      const queue = broker.name();
      const attempts = [];
      const { events } = await startWorker(
        handler({ queue, maxRetries: 1 }, (_, { attempt }) => (attempts.push(attempt), new Promise(() => {}))),
        { url: node.url, shutdownTimeoutMs: 0 },
      );
      await broker.publish('', queue, {});
      await waitFor(() => events.deadLetter.length, 60_000);
      expect([attempts, events.deadLetter[0].reason]).toEqual([[1, 2], expect.stringContaining('consumer time-out')]);
    },
    timeout,
  );
});
