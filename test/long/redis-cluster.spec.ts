import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Cluster, Redis } from 'ioredis';
import { createCluster } from 'redis';
import { RedisDedupeStore, RedisRateLimitStore } from '../../lib/redis/index.js';
import { freePort, LOOPBACK } from '../../scripts/services/ports.js';
import { findPrograms } from '../../scripts/services/programs.js';
import { Workspace } from '../../scripts/services/workspace.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

const workspace = new Workspace('warren-redis-cluster');
let port;

async function startNode(programs, slots: [number, number]) {
  const [own, bus] = [await freePort(), await freePort()];
  const settings = {
    bind: LOOPBACK,
    port: own,
    save: '',
    dir: workspace.folder,
    'cluster-enabled': 'yes',
    'cluster-port': bus,
    'cluster-config-file': `${own}.conf`,
  };
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const server = workspace.spawn(join(programs, 'redis-server'), args);
  await server.until(() => server.output().includes('Ready to accept connections'));
  const admin = new Redis(own, LOOPBACK);
  await admin.call('CLUSTER', 'ADDSLOTSRANGE', ...slots);
  return { own, bus, admin };
}

beforeAll(async () => {
  const name = 'redis-server';
  const programs = await findPrograms({ name, version: '8.8.0', program: name, variable: 'REDIS_URL' });
  const [first, second] = [await startNode(programs, [0, 8_191]), await startNode(programs, [8_192, 16_383])];
  await first.admin.call('CLUSTER', 'MEET', LOOPBACK, second.own, second.bus);
  for (const { admin } of [first, second]) {
    await waitFor(async () => String(await admin.call('CLUSTER', 'INFO')).includes('cluster_state:ok'));
    admin.disconnect();
  }
  port = first.own;
}, 240_000);

afterAll(() => workspace.close());

const clients = {
  ioredis() {
    const client = new Cluster([{ host: LOOPBACK, port }]);
    cleanUp(() => client.disconnect());
    return client;
  },
  'node-redis'() {
    const client = createCluster({ rootNodes: [{ url: `redis://${LOOPBACK}:${port}` }] });
    cleanUp(() => client.destroy());
    return client.connect();
  },
};

it.each(Object.keys(clients))('both stores work on a Redis Cluster of two shards through %s', async (queue) => {
  const client = await clients[queue]();
  const [dedupe, rates] = [new RedisDedupeStore(client), new RedisRateLimitStore(client)];
  const forAll = (ask): Promise<any[]> => Promise.all(range(50).map((n) => ask(String(n))));
  const claim = (id) => dedupe.claim({ queue, handler: 'h', id }, { leaseMs: 60_000, ttlMs: 60_000 });
  const reserve = (key) => rates.reserve({ queue, handler: 'h', key }, { max: 1, perMs: 60_000 }, 5, 0);

  await Promise.all((await forAll(claim)).map((held) => held.complete()));

  expect(await forAll(claim)).toEqual(range(50).map(() => ({ state: 'done' })));
  for (const granted of [[0], []]) {
    expect((await forAll(reserve)).map(({ startsInMs }) => startsInMs)).toEqual(range(50).map(() => granted));
  }
});
