import { describe, expect, it } from '@jest/globals';
import { PublishError } from '../../lib/index.js';
import { compile, handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

/** A service with no handlers and no server. Its exchange leads to a queue under the key `good`. */
async function publishing(options = {}, queueArguments = {}) {
  const broker = await openBroker();
  const proxy = await openProxy();
  const [exchange, queue] = [broker.name('x'), broker.name()];
  const service = await compile([], { url: proxy.url, exchanges: [exchange], ...options });
  cleanUp(() => service.module.close());
  await service.module.init();
  const channel = await broker.channel();
  await channel.assertQueue(queue, { arguments: queueArguments });
  await channel.bindQueue(queue, exchange, 'good');
  const publish = (payload, properties?) => service.publisher.publish(exchange, 'good', payload, properties);
  return { broker, proxy, exchange, queue, publish, ...service };
}

const errorsOf = (publishes) => Promise.all(publishes.map((publish) => publish.catch((error) => error)));

describe('a publish', () => {
  it('is persistent, with an id, a time and a content type, from a service that has no server', async () => {
    const { broker, proxy, queue, publish } = await publishing();
    await publish({ a: 1 });
    const [message] = await broker.take(queue);
    expect(json(message)).toEqual({ a: 1 });
    expect(message.properties).toMatchObject({ deliveryMode: 2, contentType: 'application/json' });
    expect(message.properties.messageId).toMatch(/^[0-9a-f]{30}$/);
    expect(Math.abs(message.properties.timestamp - Date.now() / 1_000)).toBeLessThan(60);
    expect(proxy.connections).toBe(1);
  });

  it('carries every option', async () => {
    const { broker, queue, publish } = await publishing();
    const headers = { text: 'ü', ratio: 0.5, on: true, none: null, list: [1, 'a'], table: { deep: 2 ** 40 } };
    const strings = { messageId: 'm', correlationId: 'c', replyTo: 'r', type: 't', appId: 'a', contentType: 'a/b' };
    const same = { ...strings, contentEncoding: 'identity', priority: 3, timestamp: 17, headers };
    await publish({}, { ...same, persistent: false, expiration: 60_000 });
    const [{ properties }] = await broker.take(queue);
    expect(properties).toMatchObject({ ...same, deliveryMode: 1, expiration: '60000' });
  });

  it('reaches a handler as the text, bytes or value that it was', async () => {
    const queue = (await openBroker()).name();
    const seen = [];
    const { publisher } = await startWorker(handler({ queue, prefetch: 1 }, (payload) => void seen.push(payload)));
    const payloads = ['{"not":"parsed"}', '', Buffer.from([0, 255]), [1], 0, false];
    await Promise.all(payloads.map((payload) => publisher.publish('', queue, payload)));
    await waitFor(() => seen.length === payloads.length);
    expect(seen).toEqual(payloads);
  });

  it('keeps its place among publishes of every size', async () => {
    const { broker, queue, publish } = await publishing();
    await Promise.all(range(200).map((n) => publish({ n, padding: 'x'.repeat((n * 7_919) % 30_000) })));
    expect((await broker.take(queue, 200)).map((message) => json(message).n)).toEqual(range(200));
  });

  it('may have no subscriber with mandatory: false', async () => {
    const { publisher, exchange } = await publishing();
    await expect(publisher.publish(exchange, 'other', {}, { mandatory: false })).resolves.toBeUndefined();
  });

  it('finishes when the app closes, and is refused afterwards', async () => {
    const { broker, queue, module, publish } = await publishing();
    const publishes = Promise.all(range(100).map((n) => publish(n)));
    await module.close();
    await publishes;
    expect(await broker.count(queue)).toBe(100);
    await expect(publish({})).rejects.toMatchObject({ code: 'closed', mayHaveArrived: false });
  });
});

describe('one bad publish among 50 good ones', () => {
  const cases = {
    'no-exchange': ({ publisher, exchange }) => publisher.publish(`${exchange}.missing`, 'good', {}),
    unroutable: ({ publisher, exchange }) => publisher.publish(exchange, 'other', {}),
    refused: ({ publish }) => publish({}, { userId: 'somebody-else' }),
    'too-large': ({ publish }) => publish('x'.repeat(1_001)),
    invalid: ({ publish }) => publish({}, { headers: { ratio: NaN } }),
  };

  it.each(Object.keys(cases))('fails alone as %s, and duplicates none', async (code) => {
    const service = await publishing({ maxBodyBytes: 1_000 });
    const { broker, queue, exchange, publish } = service;
    const errors = await errorsOf(range(51).map((n) => (n === 25 ? cases[code](service) : publish(n))));
    const [error] = errors.splice(25, 1);
    expect(error).toBeInstanceOf(PublishError);
    expect(error).toMatchObject({ code, mayHaveArrived: false, message: expect.stringContaining(exchange) });
    expect(errors.filter(Boolean)).toEqual([]);
    expect(await broker.count(queue)).toBe(50);
    expect((await broker.take(queue, 50)).map(json)).toEqual(range(51).filter((n) => n !== 25));
  });
});

describe('a publish that the broker does not take', () => {
  it('is told from one with the same id and body', async () => {
    const { broker, queue, publisher } = await publishing();
    const exchange = broker.name('x');
    const channel = await broker.channel();
    await channel.assertExchange(exchange, 'headers');
    await channel.bindQueue(queue, exchange, '', { wanted: true });
    const wanted = [true, true, false, true, false];
    const errors = await errorsOf(
      wanted.map((value) => publisher.publish(exchange, '', {}, { messageId: 'same', headers: { wanted: value } })),
    );
    expect(errors.map((error) => error?.code)).toEqual(wanted.map((value) => (value ? undefined : 'unroutable')));
  });

  it('is unroutable even where its text does not survive UTF-8', async () => {
    const { publisher, exchange } = await publishing();
    const cut = '🐇'.slice(0, 1);
    const publish = publisher.publish(exchange, cut, {}, { messageId: cut, headers: { cut } });
    await expect(publish).rejects.toMatchObject({ code: 'unroutable' });
  });

  it('is refused by a full queue', async () => {
    const { publish } = await publishing({}, { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
    await publish(1);
    await expect(publish(2)).rejects.toMatchObject({ code: 'refused' });
  });

  it('finds that the exchange was deleted, and then that it is back', async () => {
    const { broker, exchange, publish } = await publishing();
    await publish(0);
    await (await broker.channel()).deleteExchange(exchange);
    const errors = await errorsOf(range(5).map((n) => publish(n)));
    expect(errors.map(({ code }) => code)).toEqual(Array(5).fill('no-exchange'));
    await (await broker.channel()).assertExchange(exchange, 'topic');
    await expect(publish(0, { mandatory: false })).resolves.toBeUndefined();
  });
});

describe('what AMQP cannot carry', () => {
  const cycle: any = {};
  cycle.self = cycle;
  const cases: [string, unknown, object?][] = [
    ["'n' is NaN", {}, { headers: { n: NaN } }],
    ["'a.0.n' is Infinity", {}, { headers: { a: [{ n: Infinity }] } }],
    ["header 'typed'", {}, { headers: { typed: { '!': 'float', value: 1e300 } } }],
    ["header 'typed'", {}, { headers: { typed: { '!': 'double', value: 'many' } } }],
    ["header 'big'", {}, { headers: { big: 2n ** 64n } }],
    ["header 'at'", {}, { headers: { at: new Date() } }],
    ['nests deeper', {}, { headers: cycle }],
    ['over the limit of 65536', {}, { headers: { long: 'x'.repeat(70_000) } }],
    ['over 255 bytes', {}, { headers: { ['ü'.repeat(128)]: 1 } }],
    ['CC must be a list', {}, { headers: { CC: 'key' } }],
    ['headers is Map', {}, { headers: new Map([['a', 1]]) }],
    ['messageId is', {}, { messageId: 'x'.repeat(256) }],
    ['correlationId is 7', {}, { correlationId: 7 }],
    ['expiration is', {}, { expiration: -1 }],
    ['priority is 256', {}, { priority: 256 }],
    ['timestamp is 1.5', {}, { timestamp: 1.5 }],
    ['timeoutMs is NaN', {}, { timeoutMs: NaN }],
    ['replyTo is', {}, { replyTo: 'amq.rabbitmq.reply-to' }],
    ['circular', cycle],
    ['the payload is undefined', undefined],
  ];

  it('is refused by name before it is sent', async () => {
    const { proxy, publish } = await publishing();
    for (const [cause, payload, options] of cases) {
      const expected = { code: 'invalid', mayHaveArrived: false, message: expect.stringContaining(cause) };
      await expect(publish(payload, options)).rejects.toMatchObject(expected);
    }
    await publish({});
    expect(proxy.sent('publish')).toMatchObject([{ connection: 1 }]);
  });

  it('includes headers that fit no frame of this connection', async () => {
    const broker = await openBroker();
    const url = new URL(broker.url);
    url.searchParams.set('frameMax', '8192');
    const { publish } = await publishing({ url: url.href });
    const errors = await errorsOf([9_000, 5_000].map((bytes) => publish({}, { headers: { h: 'x'.repeat(bytes) } })));
    expect(errors).toMatchObject([{ code: 'invalid', message: expect.stringContaining('frameMax') }, undefined]);
  });
});
