import { writeFileSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { PermanentError, RmqDeadLetters } from '../../lib/index.js';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { ids, named, pausedScan, seeded, warren } from '../support/dead-letters.js';
import { range, waitFor } from '../support/wait.js';

// These tests need policies and accounts, so the broker is one of their own.
const POLICIES = {
  '^test\\.limit0\\.': 0,
  '^test\\.limit2\\.': 2,
  '^test\\.suffix\\..*\\.dead$': 1,
  '^test\\.exact\\.\\w+\\.dead$': 1,
};
const ACCOUNTS = {
  writer: { configure: '^$', write: '.*', read: '.*' },
  reader: { configure: '^$', write: '^$', read: '\\.dead$' },
  stranger: { configure: '^$', write: '^$', read: '^$' },
  noNotes: { configure: '^(?!.*\\.notes$)', write: '.*', read: '.*' },
};

let node;
const urlOf = (username) => Object.assign(new URL(node.url), { username, password: 'pw' }).href;
const seed = (count, stem, options = {}) => seeded(count, { home: node.url, stem, ...options });

beforeAll(async () => {
  node = await startRabbit();
  const folder = mkdtempSync(join(tmpdir(), 'warren-test-'));
  const definitions = {
    users: Object.keys(ACCOUNTS).map((name) => ({ name, password: 'pw', tags: [] })),
    permissions: Object.entries(ACCOUNTS).map(([user, rights]) => ({ user, vhost: '/', ...rights })),
    policies: Object.entries(POLICIES).map(([pattern, limit], at) => ({
      vhost: '/',
      name: `limit${at}`,
      pattern,
      'apply-to': 'queues',
      definition: { 'delivery-limit': limit },
    })),
  };
  writeFileSync(join(folder, 'definitions.json'), JSON.stringify(definitions));
  await node.ctl('import_definitions', join(folder, 'definitions.json'));
  await waitFor(async () => (await node.ctl('list_policies')).includes('limit3'), 60_000);
  rmSync(folder, { recursive: true });
}, 600_000);
afterAll(() => node?.stop());

describe('under a delivery-limit policy', () => {
  it.each(['limit0', 'limit2', 'suffix', 'exact'])('no look loses, doubles or reorders any (%s)', async (stem) => {
    const { broker, letters, queue, dead } = await seed(50, stem);
    const before = (await letters.show(queue, { limit: 50 })).messages.map(({ fingerprint }) => fingerprint);
    await letters.export(queue, () => {}, { limit: 1 });
    await letters.replay(queue, { dryRun: true });
    expect(await letters.purge(queue, { id: 'm7' })).toMatchObject({ purged: 1 });
    const after = (await letters.show(queue, { limit: 50 })).messages.map(({ fingerprint }) => fingerprint);
    expect(after).toEqual(before.filter((_, n) => n !== 7));
    expect(await broker.count(dead)).toBe(49);
  });

  it('loses none to looks and slow replays that are interrupted or cut off', async () => {
    const proxy = await openProxy(node.url);
    const { broker, letters, queue } = await seed(30, 'limit2', { url: proxy.url });
    for (let round = 0; round < 3; round++) {
      await expect(letters.scan(queue, () => proxy.cut())).rejects.toThrow();
      const stop = new AbortController();
      await expect(letters.scan(queue, () => stop.abort(), { signal: stop.signal })).rejects.toThrow('interrupted');
    }
    for (let round = 0; round < 3; round++) {
      await expect(letters.replay(queue, { rate: 2, onReplayed: () => proxy.cut() })).rejects.toThrow();
    }
    await letters.replay(queue);
    expect(new Set(ids(await broker.take(queue, await broker.count(queue))))).toEqual(new Set(named(range(30))));
  });

  it('loses none to commands that are killed as they read', async () => {
    const { broker, letters, queue, dead } = await seed(2_000, 'limit2');
    for (let round = 0; round < 6; round++) {
      const look = warren(['dead', 'export', queue], { RABBITMQ_URL: node.url });
      await new Promise((resolve) => look.child.stdout.once('data', resolve));
      look.child.kill('SIGKILL');
      await look;
      await waitFor(async () => (await broker.count(dead)) >= 2_000);
    }
    const found = await letters.show(queue, { limit: 10_000 });
    expect(new Set(ids(found.messages)).size).toBe(2_000);
  });

  it('keeps the order through the copying that follows many looks', async () => {
    const { letters, queue } = await seed(40, 'q');
    for (let look = 0; look < 21; look++) await letters.list(queue);
    const { messages } = await letters.show(queue, { limit: 50 });
    expect(ids(messages)).toEqual(named(range(40)));
    expect(messages[0].properties.headers['x-delivery-count'] ?? 0).toBe(0);
  });

  it('keeps the reasons, and a message that another account published', async () => {
    const broker = await openBroker(node.url);
    const queue = broker.name('limit0');
    const fail = () => Promise.reject(new PermanentError('no'));
    const { module } = await startWorker(handler({ queue }, fail), { url: node.url });
    await (await openBroker(urlOf('writer'))).publish('', queue, {}, { userId: 'writer' });
    await waitFor(async () => (await broker.count(`${queue}.dead`)) && broker.count(`${queue}.notes`));
    for (let look = 0; look < 3; look++) {
      expect((await module.get(RmqDeadLetters).show(queue)).messages).toMatchObject([{ reason: 'PermanentError: no' }]);
    }
  });

  it('loses none where the policy comes after many looks', async () => {
    const { letters, queue } = await seed(3, 'late');
    for (let look = 0; look < 3; look++) await letters.list(queue);
    await node.ctl('set_policy', 'late', '^test\\.late\\.', '{"delivery-limit":1}');
    for (let look = 0; look < 2; look++) expect((await letters.list(queue)).total).toBe(3);
  });

  it('loses none under an account that may not configure', async () => {
    const { letters, queue } = await seed(3, 'limit2', { url: urlOf('writer') });
    for (let look = 0; look < 5; look++) expect((await letters.list(queue)).total).toBe(3);
  });
});

describe('a limited account', () => {
  it('looks and purges with read permission alone, and is still kept apart from another', async () => {
    const { broker, letters, queue, dead } = await seed(20, 'q', { url: urlOf('reader') });
    const resume = await pausedScan(letters, queue);
    await expect(letters.list(queue)).rejects.toMatchObject({ code: 'busy' });
    expect(await resume()).toMatchObject({ total: 20 });
    await expect(letters.replay(queue)).rejects.toMatchObject({ code: 'forbidden', done: 0 });
    expect(await letters.purge(queue, { limit: 5 })).toMatchObject({ purged: 5 });
    expect(await broker.count(dead)).toBe(15);
  });

  it('is told which permission it lacks', async () => {
    const { letters, queue, dead } = await seed(1, 'q', { url: urlOf('stranger') });
    await expect(letters.list(queue)).rejects.toMatchObject({
      code: 'forbidden',
      message: expect.stringContaining(dead),
    });
  });

  it('loses only the notes where it may not declare their queue', async () => {
    const broker = await openBroker(node.url);
    const queue = broker.name();
    const fail = () => Promise.reject(new PermanentError('no'));
    const { module, logs } = await startWorker(handler({ queue }, fail), { url: urlOf('noNotes') });
    await broker.publishAll('', queue, range(5));
    await waitFor(async () => (await broker.count(`${queue}.dead`)) === 5);
    await waitFor(() => logs.some((line) => line.includes(`${queue}.notes`)));
    expect(await module.get(RmqDeadLetters).list(queue)).toMatchObject({ total: 5, unannotated: 5 });
  });
});

it('lists and purges during a resource alarm', async () => {
  const { broker, letters, queue, dead } = await seed(20, 'q');
  await node.ctl('set_vm_memory_high_watermark', '0');
  cleanUp(() => node.ctl('set_vm_memory_high_watermark', '0.6'));
  await waitFor(async () => (await node.ctl('eval', 'rabbit_alarm:get_alarms().')).includes('memory'));
  expect((await letters.list(queue)).total).toBe(20);
  expect(await letters.purge(queue, { limit: 5 })).toMatchObject({ purged: 5 });
  expect(await broker.count(dead)).toBe(15);
});
