import { describe, expect, it } from '@jest/globals';
import { TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

const orderBy = ({ key }) => key;
const healthOf = ({ server }, queue) => server.health().queues[queue];

describe.each(['quorum', 'classic'])('graceful stops on a %s queue', (queueType) => {
  it('make no suspect of a job that outlasts them all, and hold up no other queue', async () => {
    const broker = await openBroker();
    const proxy = await openProxy();
    const [slow, other] = [broker.name(), broker.name()];
    const [attempts, end] = [[], latch()];
    const controllers = [
      handler({ queue: slow, queueType }, (_, { attempt }) => (attempts.push(attempt), end.opened)),
      handler({ queue: other }, () => {}),
    ];
    let worker;
    for (const stops of range(8)) {
      await worker?.app.close();
      worker = await startWorker(controllers, { url: proxy.url, shutdownTimeoutMs: 0 });
      if (stops === 0) await broker.publish('', slow, {});
      await waitFor(() => attempts.length > stops);
    }
    await broker.publish('', other, {});
    await waitFor(() => worker.events.handled.length === 1);
    expect(healthOf(worker, slow)).toMatchObject({ inFlight: 1, trial: false });
    end.open();
    await waitFor(() => worker.events.handled.length === 2);
    expect(attempts).toEqual(range(8).map(() => 1));
    expect(new Set(proxy.sent('publish').map(({ routingKey }) => routingKey))).toEqual(new Set([slow]));
  });

  it('leave the backlog of an ordered queue in order and running side by side', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const [done, allRunning, trials] = [[], latch(), []];
    let running = 0;
    const options = { queue, queueType, orderBy, concurrency: 8 };
    for (const handOvers of range(3)) {
      const worker = await startWorker(
        handler(options, () => new Promise(() => {})),
        { shutdownTimeoutMs: 0 },
      );
      if (handOvers === 0)
        await broker.publishAll(
          '',
          queue,
          range(80).map((n) => ({ n, key: n % 8 })),
        );
      await waitFor(() => healthOf(worker, queue).inFlight === 8);
      await worker.app.close();
    }
    const { app, server } = await startWorker(
      handler(options, async ({ n }) => {
        if (++running === 8) allRunning.open();
        await allRunning.opened;
        done.push(n);
      }),
    );
    server.on('trial', (event) => trials.push(event));
    await waitFor(() => done.length === 80);
    for (const key of range(8)) expect(done.filter((n) => n % 8 === key)).toEqual(range(10).map((at) => 8 * at + key));
    await app.close();
    expect([trials, await broker.count(`${queue}.suspect`)]).toEqual([[], 0]);
  });
});

it("keeps an ordered message's attempts through a hand-over", async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const attempts = [];
  const controller = handler({ queue, orderBy, maxRetries: 2, backoffMs: 60_000 }, (_, { attempt }) => {
    attempts.push(attempt);
    throw new TransientError('not yet');
  });
  for (const handOvers of range(3)) {
    const { app, events } = await startWorker(controller);
    if (handOvers === 0) await broker.publish('', queue, { key: 'a' });
    await waitFor(() => events.retry.length + events.deadLetter.length);
    await app.close();
  }
  await broker.take(`${queue}.dead`);
  expect(attempts).toEqual([1, 2, 3]);
});

it("hands nothing back in 130 pauses over one key's backlog", async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const [done, redelivered] = [[], []];
  let step = latch();
  const { server } = await startWorker(
    handler({ queue, orderBy }, async ({ n }, delivery) => {
      if (delivery.redelivered) redelivered.push(n);
      if (n < 130) await step.opened;
      done.push(n);
    }),
  );
  await broker.publishAll(
    '',
    queue,
    range(400).map((n) => ({ n, key: 'a' })),
  );
  for (let pauses = 0; pauses < 130; pauses++) {
    await waitFor(() => healthOf({ server }, queue).inFlight === 1);
    await server.pause();
    step.open();
    step = latch();
    await waitFor(() => done.length > pauses);
    server.resume();
  }
  await waitFor(() => done.length === 400);
  expect([done, redelivered]).toEqual([range(400), []]);
});

describe('an adopted queue with a delivery limit of 6', () => {
  async function holding40() {
    const broker = await openBroker();
    const proxy = await openProxy();
    const queue = broker.name();
    const channel = await broker.channel();
    await channel.assertQueue(queue, { arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 6 } });
    const [end, started, done] = [latch(), [], new Set()];
    const controller = handler(
      { queue, queueType: 'classic', prefetch: 100, concurrency: 1 },
      async (n, { signal }) => {
        started.push(n);
        await end.opened;
        // A run that has lost its connection would hide the loss of its message.
        if (!signal.aborted) done.add(n);
      },
    );
    const worker = await startWorker(controller, { url: proxy.url });
    await broker.publishAll('', queue, range(40));
    const holdsAll = () => healthOf(worker, queue).held === 40;
    return { proxy, server: worker.server, end, started, done, holdsAll };
  }

  it('loses nothing in nine pauses', async () => {
    const { server, end, done, holdsAll } = await holding40();
    for (let pauses = 0; pauses < 9; pauses++) {
      await waitFor(holdsAll);
      await server.pause();
      server.resume();
    }
    end.open();
    await waitFor(() => done.size === 40);
  });

  it('loses nothing in eight lost connections', async () => {
    const { proxy, end, started, done, holdsAll } = await holding40();
    const isAcked = (tag) => proxy.sent('ack').some((ack) => ack.tag === tag || (ack.multiple && ack.tag > tag));
    for (let cuts = 0; cuts < 8; cuts++) {
      await waitFor(() => started.length > cuts && (cuts >= 5 || holdsAll()));
      // The fifth redelivery of each is replaced by a copy, which is confirmed before the ack.
      if (cuts === 5) await waitFor(() => range(40).every((n) => isAcked(n + 1)));
      await proxy.cut();
    }
    end.open();
    await waitFor(() => done.size === 40);
  });
});

it("keeps a handed-back message's key, expiry and user", async () => {
  const broker = await openBroker();
  const [queue, exchange] = [broker.name(), broker.name('x')];
  const seen = [];
  const first = await startWorker(
    handler({ queue, exchange }, () => new Promise(() => {})),
    { shutdownTimeoutMs: 0 },
  );
  const userId = decodeURIComponent(new URL(broker.url).username) || 'guest';
  await broker.publish(exchange, 'a.b', 1, { expiration: '600000' });
  await broker.publish(exchange, 'a.c', 2, { userId });
  await waitFor(() => healthOf(first, queue).inFlight === 2);
  await first.app.close();
  await startWorker(
    handler({ queue, exchange }, (n, delivery) => {
      const { expiration, userId } = delivery.getMessage().properties;
      seen[n - 1] = [delivery.routingKey, expiration, userId];
    }),
  );
  await waitFor(() => seen[0] && seen[1]);
  expect(seen).toEqual([
    ['a.b', '600000', undefined],
    ['a.c', undefined, userId],
  ]);
});
