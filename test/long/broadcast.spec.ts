import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { handler, startWorker } from '../support/app.js';
import { openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

async function cutOffReplica(exchange) {
  const [seen, gaps] = [[], []];
  const proxy = await openProxy();
  const cache = handler({ name: 'cache', exchange, broadcast: true }, (n) => void seen.push(n));
  const { server } = await startWorker(cache, { url: proxy.url });
  server.on('broadcastGap', (event) => gaps.push(event));
  const [queue] = Object.keys(server.health().queues);
  proxy.refuse();
  await waitFor(() => server.health().queues[queue].state === 'recovering');
  return { seen, gaps, proxy, server, queue };
}

it('misses no broadcast across a cut of a minute, and loses the queue of a replica that stays away', async () => {
  const broker = await openBroker();
  const exchange = broker.name('x');
  // To the broker, a replica that stays away is one that was killed.
  const [back, away] = await Promise.all(range(2).map(() => cutOffReplica(exchange)));
  for (const second of range(60)) {
    await broker.publish(exchange, 'drop', second);
    await sleep(1_000);
  }
  back.proxy.accept();
  await waitFor(() => back.seen.length === 60);
  expect([back.seen.sort((a, b) => a - b), back.gaps]).toEqual([range(60), []]);

  // Asking for the queue would renew its lease. A message that is returned does not.
  const channel = await broker.channel();
  let isGone = false;
  channel.on('return', () => (isGone = true));
  await waitFor(async () => {
    // One that meets the queue just as it expires is nacked.
    await broker.publish('', away.queue, -1, { mandatory: true }).catch(() => {});
    return isGone || sleep(500);
  }, 60_000);

  away.proxy.accept();
  await waitFor(() => away.gaps.length);
  expect([away.seen, away.gaps]).toEqual([[], [{ queue: away.queue, handler: 'cache' }]]);
});
