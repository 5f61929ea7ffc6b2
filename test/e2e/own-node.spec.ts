import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { PermanentError } from '../../lib/index.js';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { compile, handler, startWorker } from '../support/app.js';
import { json, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { latch, range, waitFor } from '../support/wait.js';

// These tests restart a broker, raise alarms on it and add accounts to it, so it is one of their own.
let node;
beforeAll(async () => void (node = await startRabbit({ tls: true })), 600_000);
afterAll(() => node?.stop());

const failsAsTold = ({ permanent, failures }, { attempt }) => {
  if (permanent) throw new PermanentError('no');
  if (attempt <= failures) throw new Error('not yet');
};

async function blockPublishing({ server, publisher }) {
  await node.ctl('set_vm_memory_high_watermark', '0');
  cleanUp(() => node.ctl('set_vm_memory_high_watermark', '0.6'));
  await waitFor(() =>
    publisher.publish('amq.topic', 'x', {}, { mandatory: false }).then(
      () => false,
      () => server.health().publishing === 'blocked',
    ),
  );
}

it('consumes over TLS, and says so when the certificate is not trusted', async () => {
  const broker = await openBroker(node.url);
  const queue = broker.name();
  await expect(
    startWorker(
      handler({ queue }, () => {}),
      { url: node.tlsUrl },
    ),
  ).rejects.toThrow('certificate that is not trusted');
  const { publisher, events } = await startWorker(
    handler({ queue }, () => {}),
    { url: node.tlsUrl, tls: { ca: [node.caPem] } },
  );
  await publisher.publish('', queue, {});
  await waitFor(() => events.handled.length);
});

it('runs on imported definitions under an account that may not configure', async () => {
  const broker = await openBroker(node.url);
  const [queue, exchange, dlx] = [broker.name(), broker.name('x'), broker.name('dlx')];
  const controller = handler(
    { queue, exchange, routingKey: 'a.*', dlx, maxRetries: 2, backoffMs: [0, 100] },
    failsAsTold,
  );
  const offline = await compile(controller, { url: 'amqp://127.0.0.1:1' });
  const folder = mkdtempSync(join(tmpdir(), 'warren-test-'));
  cleanUp(() => rmSync(folder, { recursive: true }));
  const account = {
    users: [{ name: 'limited', password: 'pw', tags: [] }],
    permissions: [{ user: 'limited', vhost: '/', configure: '^$', write: '.*', read: '.*' }],
  };
  writeFileSync(join(folder, 'definitions.json'), JSON.stringify({ ...offline.server.definitions(), ...account }));
  await node.ctl('import_definitions', join(folder, 'definitions.json'));
  await waitFor(() => broker.info(`${queue}.wait.1000`));

  const url = Object.assign(new URL(node.url), { username: 'limited', password: 'pw' }).href;
  await expect(startWorker(controller, { url })).rejects.toThrow('set declare: false');
  const { events } = await startWorker(controller, { url, declare: false });
  await broker.publishAll(exchange, 'a.b', [{ failures: 2 }, { failures: 3 }, { permanent: true }]);
  expect((await broker.take(`${queue}.dead`, 2)).map(json)).toEqual([{ permanent: true }, { failures: 3 }]);
  await waitFor(() => events.handled.length);
  expect(events.handled).toMatchObject([{ attempt: 3 }]);
});

it('retries in the process and rejects dead letters while publishing is blocked', async () => {
  const broker = await openBroker(node.url);
  const queue = broker.name();
  const controller = handler({ queue, annotate: true, backoffMs: 100 }, failsAsTold);
  const { server, publisher, events } = await startWorker(controller, { url: node.url, publishTimeoutMs: 300 });
  await server.pause();
  await broker.publishAll('', queue, [{ failures: 2 }, { permanent: true }, ...range(100).map(() => ({}))]);
  await blockPublishing({ server, publisher });
  server.resume();
  await waitFor(() => events.handled.length === 101 && events.deadLetter.length === 1);
  expect((await broker.take(`${queue}.dead`))[0].properties.headers['x-death']).toMatchObject([{ reason: 'rejected' }]);
  expect(await broker.count(queue)).toBe(0);
});

it('runs the large bodies that it cannot copy away from a full window while publishing is blocked', async () => {
  const broker = await openBroker(node.url);
  const queue = broker.name();
  const stuck = latch();
  const controller = handler({ queue, queueType: 'classic', maxRetries: 0 }, ({ padding }) => padding && stuck.opened);
  const { server, publisher, events } = await startWorker(controller, { url: node.url, publishTimeoutMs: 300 });
  await server.pause();
  const [small, large] = [range(20_000).fill({} as any), range(60).fill({ padding: 'x'.repeat(2 ** 21) } as any)];
  await broker.publishAll('', queue, [...small, ...large]);
  await blockPublishing({ server, publisher });
  server.resume();
  await waitFor(() => events.handled.length === small.length && server.health().queues[queue].held === large.length);
  stuck.open();
  await waitFor(() => events.handled.length === small.length + large.length);
  expect([events.retry, events.deadLetter]).toEqual([[], []]);
});

it('keeps a waiting and a dead message of delivery mode 1 through a restart, and consumes again', async () => {
  const broker = await openBroker(node.url);
  const queue = broker.name();
  const { server, events } = await startWorker(handler({ queue, backoffMs: 300_000 }, failsAsTold), { url: node.url });
  await broker.publishAll('', queue, [{ failures: 1 }, { permanent: true }], () => ({ persistent: false }));
  await waitFor(async () => (await broker.count(`${queue}.wait.300000`)) && (await broker.count(`${queue}.dead`)));
  await node.halt();
  expect(server.health().status).toBe('down');
  await node.start();
  await node.awaitLeaders();
  await waitFor(() => server.health().status === 'up');
  expect((await broker.take(`${queue}.wait.300000`)).map(json)).toEqual([{ failures: 1 }]);
  expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([{ permanent: true }]);
  await broker.publish('', queue, {});
  await waitFor(() => events.handled.length);
}, 120_000);
