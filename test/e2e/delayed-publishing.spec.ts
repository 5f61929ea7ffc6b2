import { describe, expect, it } from '@jest/globals';
import { RmqRecordBuilder } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { RmqDeadLetters } from '../../lib/index.js';
import { WAIT_LADDER_MS } from '../../lib/policy/waits.js';
import { compile } from '../support/app.js';
import { brokerUrl, json, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

const DAY_MS = 86_400_000;

async function startService(options) {
  const service = await compile([], options);
  cleanUp(() => service.module.close());
  await service.module.init();
  return service;
}

/** A service with no server. Its exchange leads to a queue of another stack under the key `good`. */
async function delaying(options = {}, queueArguments = {}) {
  const broker = await openBroker();
  const [exchange, queue, delayQueue] = [broker.name('x'), broker.name(), broker.name('delayed')];
  const service = await startService({ delayQueue, exchanges: [exchange], ...options });
  const channel = await broker.channel();
  await channel.assertQueue(queue, { arguments: queueArguments });
  await channel.bindQueue(queue, exchange, 'good');
  const publish = (payload, properties?) => service.publisher.publish(exchange, 'good', payload, properties);
  return { broker, channel, exchange, queue, delayQueue, publish, ...service };
}

describe('a delayed publish', () => {
  it('is never early, and is not held up by a longer one', async () => {
    const { broker, channel, queue, delayQueue, publish, client } = await delaying({ consume: false });
    const arrivals = [];
    await channel.consume(queue, (message) => message && arrivals.push([json(message), Date.now()]), { noAck: true });
    await publish('"a year"', { delayMs: 365 * DAY_MS });
    const dues = [];
    for (const delayMs of [1_350, 0, 100, 730]) await publish(dues.push(Date.now() + delayMs) - 1, { delayMs });
    await publish(dues.push(Date.now() + 250) - 1, { deliverAt: new Date(dues.at(-1)) });
    await publish(dues.push(0) - 1, { deliverAt: new Date(0) });
    const record = new RmqRecordBuilder(dues.push(Date.now() + 200) - 1).setOptions({ delayMs: 200 } as any).build();
    await lastValueFrom(client.to({ queue }).emit('p', record));

    await waitFor(() => arrivals.length === dues.length);
    expect(arrivals.filter(([body, at]) => !(at >= dues[body.data ?? body]))).toEqual([]);
    expect(await broker.count(`${delayQueue}.wait.${DAY_MS}`)).toBe(1);
  });

  it('arrives just as the same publish does without a delay', async () => {
    const { broker, channel, exchange, queue, publish } = await delaying();
    const copies = broker.name();
    await channel.assertQueue(copies);
    await channel.bindQueue(copies, exchange, 'cc');
    await channel.bindQueue(copies, exchange, 'bcc');
    const strings = { messageId: 'm', correlationId: 'c', replyTo: 'r', type: 't', appId: 'a', contentType: 'a/b' };
    const userId = decodeURIComponent(new URL(brokerUrl).username) || 'guest';
    const passedOn = { 'x-death': [{ queue: 'q', count: 2 }], 'x-warren-attempts': 3, 'x-delivery-count': 4 };
    const values = {
      text: 'ü',
      bytes: Buffer.from([255]),
      nested: { list: [0.5, null] },
      at: { '!': 'timestamp', value: 7 },
    };
    const cases = [
      { messageId: 'm', timestamp: 1 },
      {
        ...strings,
        timestamp: 17,
        priority: 7,
        userId,
        persistent: false,
        expiration: 60_000,
        headers: { CC: ['cc'] },
      },
      { messageId: 'm', timestamp: 1, headers: { ...passedOn, ...values, BCC: ['bcc'] } },
    ];
    for (const options of cases) {
      await publish(Buffer.from([0, 200]), options);
      await publish(Buffer.from([0, 200]), { ...options, delayMs: 250 });
      const [direct, delayed] = await broker.take(queue, 2);
      expect([delayed.content, delayed.properties]).toEqual([direct.content, direct.properties]);
      expect(delayed.fields).toMatchObject({ exchange, routingKey: 'good' });
    }
    await broker.take(copies, 4);
  });

  it('that reaches no queue becomes a dead letter with a reason, and a replay publishes it', async () => {
    const { broker, channel, exchange, queue, delayQueue, publisher, module, events } = await delaying();
    await publisher.publish(exchange, 'nobody', 'optional', { delayMs: 100, mandatory: false });
    await publisher.publish(exchange, 'late', { n: 1 }, { delayMs: 100, messageId: 'unroutable', expiration: 60_000 });
    await publisher.publish(`${exchange}.missing`, 'good', {}, { delayMs: 100, messageId: 'lost' });
    await broker.publish('', delayQueue, 'stray', { messageId: 'stray' });
    await waitFor(() => events.deadLetter.length === 3);

    const deadLetters = module.get(RmqDeadLetters);
    const { messages } = await deadLetters.show(delayQueue);
    expect(messages.toSorted((a, b) => a.id.localeCompare(b.id))).toMatchObject([
      { id: 'lost', reason: expect.stringContaining('no such exchange') },
      { id: 'stray', reason: expect.stringContaining('not published with a delay') },
      { id: 'unroutable', exchange, routingKey: 'late', reason: expect.stringContaining('reached no queue') },
    ]);
    await channel.bindQueue(queue, exchange, 'late');
    await deadLetters.replay(delayQueue);
    const [{ properties }] = await broker.take(queue);
    expect(properties).toMatchObject({ messageId: 'unroutable', expiration: '60000' });
    expect(properties.headers).toEqual({});
  });

  it('is tried again while its queue is full', async () => {
    const { broker, queue, publish, events } = await delaying(
      {},
      { 'x-max-length': 1, 'x-overflow': 'reject-publish' },
    );
    await publish(1);
    await publish(2, { delayMs: 100 });
    await waitFor(() => events.retry.length);
    expect((await broker.take(queue, 2)).map(json)).toEqual([1, 2]);
    expect(events.deadLetter).toEqual([]);
  });

  it('is published once by whichever instance runs, also one that may not declare', async () => {
    const { broker, queue, delayQueue, publish, module } = await delaying();
    await Promise.all(range(600).map((n) => publish(n, { delayMs: 100 + n })));
    await waitFor(() => broker.count(queue));
    await module.close();
    const next = await startService({ delayQueue, declare: false });
    const bodies = (await broker.take(queue, 600)).map(json);
    await next.module.close();
    expect(bodies.toSorted((a, b) => a - b)).toEqual(range(600));
    expect([await broker.count(queue), await broker.count(delayQueue)]).toEqual([0, 0]);
  });

  it('outlasts a lost connection and deleted queues', async () => {
    const proxy = await openProxy();
    const { broker, channel, queue, delayQueue, publish } = await delaying({ url: proxy.url });
    await publish(1, { delayMs: 400 });
    proxy.cut();
    await broker.take(queue);
    await channel.deleteQueue(delayQueue);
    await waitFor(async () => (await broker.info(delayQueue))?.consumerCount);
    for (const ms of [100, 500, 1_000]) await (await broker.channel()).deleteQueue(`${delayQueue}.wait.${ms}`);
    await publish(2, { delayMs: 600 });
    expect((await broker.take(queue)).map(json)).toEqual([2]);
  });

  it('is refused at once where it could not be kept or sent', async () => {
    const { publish, client, queue } = await delaying();
    const cases: [string, object][] = [
      ['delayMs is -1', { delayMs: -1 }],
      ["delayMs is '5'", { delayMs: '5' }],
      ['which is a year', { delayMs: 400 * DAY_MS }],
      ['within a year', { deliverAt: new Date(Date.now() + 400 * DAY_MS) }],
      ['a valid Date', { deliverAt: new Date(NaN) }],
      ['a valid Date', { deliverAt: '2030-01-01' }],
      ['keep one', { delayMs: 100, deliverAt: new Date() }],
      ['expiration is', { delayMs: 1_000, expiration: 'soon' }],
      ['too many for a delay', { delayMs: 1_000, headers: { long: 'x'.repeat(64_000) } }],
    ];
    for (const [cause, options] of cases) {
      await expect(publish({}, options)).rejects.toMatchObject({
        code: 'invalid',
        message: expect.stringContaining(cause),
      });
    }
    await expect(publish({}, { delayMs: 60_000, userId: 'somebody-else' })).rejects.toMatchObject({ code: 'refused' });
    const request = new RmqRecordBuilder({}).setOptions({ delayMs: 200 } as any).build();
    await expect(lastValueFrom(client.to({ queue }).send('p', request))).rejects.toThrow('cannot be delayed');
    const { publisher } = await startService({});
    await expect(publisher.publish('', queue, {}, { delayMs: 100 })).rejects.toThrow('delayQueue');
  });
});

describe('a delayQueue', () => {
  it('is in definitions() with its wait queues and its dead letters', async () => {
    const { server } = await compile([], { delayQueue: 'later', declare: false });
    const { queues, bindings } = server.definitions();
    const names = ['later', 'later.dead', ...WAIT_LADDER_MS.map((ms) => `later.wait.${ms}`)];
    expect(queues.map(({ name }) => name)).toEqual(names);
    expect(bindings).toMatchObject([{ source: 'later.dead', destination: 'later.dead' }]);
  });

  it("stops start-up where it is missing and may not be declared, or is somebody else's queue", async () => {
    const broker = await openBroker();
    const delayQueue = broker.name();
    await expect(startService({ delayQueue, declare: false })).rejects.toThrow(`${delayQueue}.wait.100`);
    await (await broker.channel()).assertQueue(delayQueue);
    await expect(startService({ delayQueue })).rejects.toThrow('a name that nothing else uses');
  });
});
