import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { lastValueFrom } from 'rxjs';
import { wrap } from '../../lib/delay/delayed-message.js';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

const LONG_MS = 300_000;
let node;
beforeAll(async () => (node = await startRabbit({ config: { channel_max: 200 } })), LONG_MS);
afterAll(() => node?.stop());

async function sending(url = node.url) {
  const broker = await openBroker(node.url);
  const [queue, delayQueue] = [broker.name(), broker.name('delayed')];
  const channel = await broker.channel();
  await channel.assertQueue(queue);
  return { broker, channel, queue, delayQueue, ...(await startWorker([], { url, delayQueue })) };
}

it('confirms a publish and answers a call to each of 2,500 exchanges, with a channel_max of 200', async () => {
  const { broker, channel, queue, publisher, client } = await sending();
  const exchanges = range(2_500).map((n) => `${queue}.${n}`);
  for (const name of exchanges) {
    await channel.assertExchange(name, 'fanout');
    await channel.bindQueue(queue, name, '');
  }
  await Promise.all(exchanges.map((name) => publisher.publish(name, 'k', {})));
  expect(await broker.count(queue)).toBe(2_500);
  await channel.purgeQueue(queue);

  const answer = (request) => {
    const { replyTo, correlationId } = request.properties;
    channel.sendToQueue(replyTo, Buffer.from(String(json(request).data)), { correlationId });
  };
  await channel.consume(queue, (request) => request && answer(request), { noAck: true });
  const calls = exchanges.map((exchange, n) => lastValueFrom(client.to({ exchange }).send('p', n)));
  expect(await Promise.all(calls)).toEqual(range(2_500));
});

it('keeps delayed messages, transient ones too, through a restart of the broker and of the app', async () => {
  const { broker, queue, delayQueue, publisher, app } = await sending();
  await Promise.all(range(100).map((n) => publisher.publish('', queue, n, { delayMs: 3_000, persistent: n < 50 })));
  await app.close();
  await node.halt();
  await node.start();
  await node.awaitLeaders();
  await startWorker([], { url: node.url, delayQueue });
  await waitFor(async () => (await broker.count(queue)) >= 100, LONG_MS);
  expect(new Set((await broker.take(queue, await broker.count(queue))).map(json))).toEqual(new Set(range(100)));
});

it('leaves 100,000 waiting messages with the broker, and passes a short delay by them', async () => {
  const { broker, queue, delayQueue, publisher } = await sending();
  for (let sent = 0; sent < 100_000; sent += 5_000) {
    await Promise.all(
      range(5_000).map((n) => publisher.publish('', queue, n, { delayMs: 3_600_000, timeoutMs: LONG_MS })),
    );
  }
  await publisher.publish('', queue, 'soon', { delayMs: 100 });
  expect(String((await broker.take(queue))[0].content)).toBe('soon');
  await waitFor(async () => (await broker.count(`${delayQueue}.wait.3600000`)) === 100_000);
});

it('narrows its window for large delayed messages that come due together, and publishes each once', async () => {
  const proxy = await openProxy(node.url);
  const { broker, channel, queue, delayQueue, app } = await sending();
  await app.close();
  const original = { exchange: '', routingKey: queue, mandatory: true, body: Buffer.alloc(2 * 1024 * 1024) };
  const { body, headers } = wrap({ original, dueAt: 0, attempts: 0 }, delayQueue, delayQueue);
  await broker.publishAll('', delayQueue, Array(30).fill(body), () => ({ headers }));
  await startWorker([], { url: proxy.url, delayQueue });
  await waitFor(async () => (await broker.count(queue)) >= 30, LONG_MS);
  expect((await channel.purgeQueue(queue)).messageCount).toBe(30);
  expect(proxy.sent('qos').at(-1).count).toBeLessThanOrEqual(16);
});
