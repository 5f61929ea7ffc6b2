import { performance } from 'node:perf_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { PermanentError, RmqDeadLetters, TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { ids, named, seeded } from '../support/dead-letters.js';
import { range, waitFor } from '../support/wait.js';

describe('looking at dead letters', () => {
  it('groups by reason, whatever ids the reasons hold', async () => {
    const { letters, queue } = await seeded(6);
    const { total, groups } = await letters.list(queue);
    expect(total).toBe(6);
    expect(groups).toMatchObject([
      { reason: 'Error: no customer #', count: 4 },
      { reason: 'Error: gateway said 503', count: 2 },
    ]);
    expect(Math.round((+groups[0].newest - +groups[0].oldest) / 60_000)).toBe(4);
  });

  it('filters by id, reason, routing key and age', async () => {
    const { letters, queue } = await seeded(6);
    const found = async (filter) => ids((await letters.show(queue, filter)).messages);
    expect(await found({ id: ['m5', 'm1'] })).toEqual(named([1, 5]));
    expect(await found({ reason: 'GATEWAY' })).toEqual(named([0, 3]));
    expect(await found({ reason: 'Error: no customer #', routingKey: '*.paid' })).toEqual(named([1, 5]));
    expect(await found({ olderThanMs: 90_000, newerThanMs: 210_000 })).toEqual(named([3, 4]));
    await expect(letters.purge(queue, { ids: ['m1'] } as any)).rejects.toThrow('ids is not an option');
  });

  it('finds a match at the very end, and keeps the order through whole and partial looks', async () => {
    const { broker, letters, queue, dead } = await seeded(5_000);
    expect(ids((await letters.show(queue, { id: 'm4999' })).messages)).toEqual(['m4999']);
    expect(await letters.show(queue, { limit: 1 })).toMatchObject({ total: 5_000, messages: [{ id: 'm0' }] });
    expect(await broker.count(dead)).toBe(5_000);
    expect(ids((await letters.show(queue, { limit: 5_000 })).messages)).toEqual(named(range(5_000)));
  });

  it('loses nothing in more looks than the default delivery limit', async () => {
    const { letters, queue } = await seeded(1);
    for (let look = 0; look < 23; look++) expect((await letters.list(queue)).total).toBe(1);
  });

  it('reads a quorum queue with other arguments only by force, and a classic one freely', async () => {
    const quorum = await seeded(1, { deadArguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 1 } });
    for (let look = 0; look < 3; look++)
      await expect(quorum.letters.list(quorum.queue)).rejects.toThrow('delivery limit');
    expect((await quorum.letters.list(quorum.queue, { force: true })).total).toBe(1);
    const classic = await seeded(1, { deadArguments: {} });
    expect((await classic.letters.list(classic.queue)).total).toBe(1);
  });

  it('gives the counts of a queue, and names one that is missing', async () => {
    const { broker, letters, queue } = await seeded(2);
    await broker.publish('', queue, {});
    expect(await letters.status(queue)).toEqual({
      ready: 1,
      waiting: 0,
      consumers: 0,
      suspect: null,
      dead: 2,
      busy: false,
    });
    await expect(letters.list(`${queue}x`)).rejects.toThrow(`There is no queue '${queue}x.dead'`);
  });
});

describe('replaying', () => {
  it.each([false, true])('gives one queue the first key and a fresh budget (annotate: %s)', async (annotate) => {
    const broker = await openBroker();
    const [queue, other, exchange] = [broker.name(), broker.name(), broker.name()];
    broker.expectWaits([20]);
    const runs = [];
    const options = { exchange, routingKey: 'order.*', maxRetries: 1, backoffMs: 20, annotate };
    const { module, events } = await startWorker([
      handler({ ...options, queue: other }, () => {}),
      handler({ ...options, queue }, (_, delivery) => {
        runs.push(delivery);
        if (runs.length < 4) throw new TransientError(`down at run ${runs.length}`);
      }),
    ]);
    const letters = module.get(RmqDeadLetters);
    await broker.publish(exchange, 'order.created', {}, { messageId: 'm1', headers: { mine: 1 } });
    await waitFor(() => broker.count(`${queue}.dead`));
    await waitFor(() => broker.count(`${queue}.notes`));
    const reason = 'TransientError: down at run 2';
    expect((await letters.show(queue, { newerThanMs: 60_000 })).messages).toMatchObject([
      { id: 'm1', queue, exchange, routingKey: 'order.created', attempts: 2, annotated: annotate, reason },
    ]);

    expect(await letters.replay(queue, { dryRun: true })).toEqual({ matched: 1, replayed: 0, problems: [] });
    expect(await letters.replay(queue)).toEqual({ matched: 1, replayed: 1, problems: [] });
    await waitFor(() => events.handled.some((event) => event.queue === queue));
    expect(runs.map(({ attempt }) => attempt)).toEqual([1, 2, 1, 2]);
    expect(runs[2].headers).toEqual({
      mine: 1,
      'x-warren-queue': queue,
      'x-warren-exchange': exchange,
      'x-warren-routing-key': 'order.created',
      'x-warren-attempts': 0,
    });
    expect(events.handled.filter((event) => event.queue === other)).toHaveLength(1);
    expect(await broker.count(`${queue}.dead`)).toBe(0);
  });

  it('takes from a shared queue only what failed in this one, and ends though it fails again', async () => {
    const broker = await openBroker();
    const [a, b, from] = [broker.name(), broker.name(), broker.name()];
    const dlx = { exchange: broker.name(), queue: from };
    const fail = () => Promise.reject(new PermanentError('no'));
    const { module, events } = await startWorker([a, b].map((queue) => handler({ queue, dlx }, fail)));
    await broker.publishAll('', a, range(100));
    await broker.publishAll('', b, range(3));
    await waitFor(async () => (await broker.count(from)) === 103);
    const letters = module.get(RmqDeadLetters);
    expect(await letters.list(b, { from })).toMatchObject({ total: 3, others: 100 });
    expect(await letters.replay(a, { from })).toMatchObject({ replayed: 100 });
    await waitFor(async () => (await broker.count(from)) === 103 && events.deadLetter.length === 203);
    expect(events.deadLetter.filter(({ queue }) => queue === b)).toHaveLength(3);
  });

  it('removes exactly what it has copied, and keeps the order of both', async () => {
    const { broker, letters, queue } = await seeded(1_000);
    expect(await letters.replay(queue, { routingKey: 'order.paid', limit: 400 })).toMatchObject({ replayed: 400 });
    const isMoved = (n) => n % 2 === 1 && n < 800;
    expect(ids(await broker.take(queue, 400))).toEqual(named(range(1_000).filter(isMoved)));
    const left = await letters.show(queue, { limit: 1_000 });
    expect(ids(left.messages)).toEqual(named(range(1_000).filter((n) => !isMoved(n))));
  });

  it('keeps what the queue refuses, and says how far it got', async () => {
    const { broker, letters, queue, dead } = await seeded(20);
    const channel = await broker.channel();
    await channel.deleteQueue(queue);
    await channel.assertQueue(queue, { maxLength: 5, arguments: { 'x-overflow': 'reject-publish' } });
    await expect(letters.replay(queue)).rejects.toThrow(/Stopped with 5 replayed.*refused/);
    expect([await broker.count(queue), await broker.count(dead)]).toEqual([5, 15]);
  });

  it('has lost nothing when its connections are cut half-way', async () => {
    const proxy = await openProxy();
    const { broker, letters, queue, dead } = await seeded(200, { url: proxy.url });
    const replaying = letters.replay(queue, { rate: 100 }).catch((error) => error);
    await waitFor(async () => (await broker.count(queue)) >= 20);
    proxy.cut();
    expect((await replaying).message).toMatch(/Stopped with \d+ replayed/);
    await waitFor(async () => (await broker.count(dead)) + (await broker.count(queue)) >= 200);
    await letters.replay(queue);
    expect(new Set(ids(await broker.take(queue, await broker.count(queue)))).size).toBe(200);
  });

  it('keeps to its rate, and puts the rest back when the app closes', async () => {
    const { broker, letters, module, queue, dead } = await seeded(5);
    const replaying = letters.replay(queue, { rate: 0.01 }).catch((error) => error);
    await waitFor(() => broker.count(queue));
    await module.close();
    expect((await replaying).message).toBe('Stopped with 1 replayed. The operation was interrupted');
    expect([await broker.count(queue), await broker.count(dead)]).toEqual([1, 4]);
  });

  it('stops and says so before the consumer time-out would end it', async () => {
    const { broker, letters, queue, dead } = await seeded(40);
    const now = performance.now.bind(performance);
    const clock = jest.spyOn(performance, 'now');
    cleanUp(() => clock.mockRestore());
    const onProgress = (seen) => seen && clock.mockImplementation(() => now() + 21 * 60_000);
    const { matched, replayed, problems } = await letters.replay(queue, { routingKey: 'order.paid', onProgress });
    expect([matched, replayed, await broker.count(dead)]).toEqual([20, 4, 36]);
    expect(problems).toEqual([expect.stringContaining('consumer time-out')]);
  });
});

describe('purging, exporting and importing', () => {
  it('purges only what matches', async () => {
    const { broker, letters, queue, dead } = await seeded(900);
    expect(await letters.purge(queue, { reason: 'customer', dryRun: true })).toEqual({ matched: 600, purged: 0 });
    expect(await letters.purge(queue, { reason: 'customer' })).toEqual({ matched: 600, purged: 600 });
    expect((await letters.list(queue)).groups).toMatchObject([{ reason: 'Error: gateway said 503', count: 300 }]);
    await letters.purge(queue);
    expect(await broker.count(dead)).toBe(0);
  });

  it("brings back bodies, headers and the broker's record exactly, and takes an edit", async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const { module } = await startWorker(handler({ queue }, () => Promise.reject(new PermanentError('no'))));
    const letters = module.get(RmqDeadLetters);
    const bodies = [Buffer.from(range(256)), Buffer.from('\ufeffé\r\n\u009b\u2028'), Buffer.alloc(0), { price: 'ten' }];
    const headers = { bytes: Buffer.from([0, 255]), nested: { list: [Buffer.from('a'), 1.5, null, true] } };
    await broker.publishAll('', queue, bodies, (_, n) => ({ messageId: `m${n}`, timestamp: 7, headers }));
    await waitFor(async () => (await broker.count(`${queue}.dead`)) === 4);
    await waitFor(async () => (await letters.list(queue)).unannotated === 0);
    const look = async () => {
      const { messages } = await letters.show(queue);
      for (const { properties } of messages) {
        for (const count of ['x-delivery-count', 'x-acquired-count']) delete properties.headers[count];
      }
      return messages;
    };
    const before = await look();

    let file = '';
    expect(await letters.export(queue, (lines) => (file += lines))).toEqual({ exported: 4 });
    expect(file).not.toMatch(/[\u009b\u2028]/);
    await letters.purge(queue);
    expect(await letters.import(queue, file.split('\n'))).toEqual({ read: 4, imported: 4 });
    expect(await look()).toEqual(before);

    await letters.purge(queue);
    const line = file.split('\n').find((text) => text.includes('price'));
    await letters.import(queue, [line.replace('\\"ten\\"', '10')]);
    expect(json((await broker.take(`${queue}.dead`))[0])).toEqual({ price: 10 });
  });

  it.each([
    ['{', 'JSON'],
    ['{"body":{}}', 'either body or bodyBase64'],
    ['{"bodyBase64":"a*"}', 'base64'],
    ['{"body":"","properties":{"priority":"high"}}', 'properties.priority'],
  ])('names the line and the fault in %s', async (line, fault) => {
    const { letters, queue } = await seeded(0);
    await expect(letters.import(queue, ['{"body":""}', line])).rejects.toThrow(new RegExp(`Line 2 .*${fault}`));
  });
});
