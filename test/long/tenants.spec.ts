import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { startWorker } from '../support/app.js';
import { openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

const TENANTS = 500;
const PATIENCE_MS = 300_000;

// So many quorum queues are quicker to throw away with their node than to delete.
let node;
beforeAll(async () => void (node = await startRabbit()), 600_000);
afterAll(() => node?.stop());

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

it(`serves ${TENANTS} subscriptions on two connections, across a cut, and keeps nothing of closed ones`, async () => {
  const proxy = await openProxy(node.url);
  const options = { url: proxy.url, startupTimeoutMs: PATIENCE_MS, publishTimeoutMs: PATIENCE_MS };
  const { server, publisher } = await startWorker([], options);
  const openChannels = () => server.unwrap<any>().connection.channels.filter(Boolean).length;
  const channelsAtFirst = openChannels();
  const seen = new Set();
  const functions = [];

  const subscriptions = await Promise.all(
    range(TENANTS).map((tenant) => {
      const handle = ({ to, round }) => void (to === tenant && seen.add(`${round} ${tenant}`));
      functions.push(new WeakRef(handle));
      return server.subscribe({ queue: `tenant.${tenant}`, exchange: 'tenants', routingKey: `${tenant}` }, handle);
    }),
  );
  const reachAll = async (round) => {
    await Promise.all(range(TENANTS).map((to) => publisher.publish('tenants', `${to}`, { to, round })));
    await waitFor(() => seen.size === round * TENANTS && server.health().status === 'up', PATIENCE_MS);
    expect(proxy.connections).toBe(2);
  };
  await reachAll(1);
  proxy.cut();
  await waitFor(() => server.health().status === 'down');
  await waitFor(() => server.health().status === 'up', PATIENCE_MS);
  await reachAll(2);

  await Promise.all(subscriptions.splice(0).map((subscription) => subscription.close()));
  expect(server.health().queues).toEqual({});
  await waitFor(() => openChannels() <= channelsAtFirst + 1);
  // Nest's cache of the subscriber's metadata keeps the first.
  await waitFor(async () => {
    await new Promise(setImmediate);
    collectGarbage();
    return functions.slice(1).every((reference) => !reference.deref());
  });
});
