import { beforeEach, describe, expect, it } from '@jest/globals';
import { ManualClock, runningClock } from '../../lib/testing/clock.js';
import { IsolatedBroker } from '../../lib/testing/isolated-broker.js';
import { MemoryBroker } from '../../lib/testing/memory/memory-broker.js';
import { brokerUrl } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

const QUORUM = { 'x-queue-type': 'quorum', 'x-delivery-limit': 100 };
const INTO_DEAD = { 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' };
const REPLY_TO = 'amq.rabbitmq.reply-to';
const text = (message) => message.content.toString();

let driver, connection, channel;

async function connect(onClose = () => {}) {
  const signal = new AbortController().signal;
  const opened = await driver.connect(brokerUrl, {
    name: 'test',
    heartbeatSeconds: 0,
    signal,
    onClose,
    onBlocked() {},
  });
  cleanUp(() => opened.close());
  return opened;
}

async function open(on = connection) {
  const seen = { returned: [], closes: [] };
  const opened = await on.openChannel({
    confirm: true,
    onReturn: (message) => seen.returned.push(message),
    onClose: (refusal) => seen.closes.push(refusal),
  });
  return Object.assign(opened, seen);
}

async function use(chosen) {
  driver = chosen;
  cleanUp(() => chosen.cleanUp?.());
  connection = await connect();
  channel = await open();
}

const declare = (name, args = {}) => channel.declareQueue({ name, arguments: args });
const count = async (name) => (await channel.checkQueue(name)).messageCount;
const next = (queue, on = channel) => waitFor(() => on.get(queue));
const bind = (source, destination, routingKey, rest = {}) =>
  channel.bind({ source, destination, destinationType: 'queue', routingKey, ...rest });
const publish = (exchange, routingKey, body, rest = {}, on = channel) =>
  new Promise((resolve) =>
    on.publish({ exchange, routingKey, body: Buffer.from(body), mandatory: true, ...rest }, resolve),
  );

async function fill(queue, length, args: object = QUORUM) {
  await declare(queue, args);
  await Promise.all(range(length).map((n) => publish('', queue, String(n))));
}

async function consume(queue, window, on = channel) {
  const got = [];
  await on.prefetch(window);
  const tag = await on.consume(queue, (message) => got.push(message));
  return { got, tag, has: (length) => waitFor(() => got.length >= length) };
}

const refusalOf = async (queue) => (await open()).checkQueue(queue).catch(({ code }) => code);

async function drain(queue) {
  const bodies = [];
  for (let message; (message = await channel.get(queue)); channel.ack(message.fields.deliveryTag, false)) {
    bodies.push(text(message));
  }
  return bodies;
}

describe.each([
  ['in memory', () => new MemoryBroker(runningClock)],
  ['RabbitMQ', () => new IsolatedBroker(brokerUrl)],
])('a broker: %s', (_name, create) => {
  beforeEach(() => use(create()));

  it.each([
    ['topic', 'a.*', ['a.b', 'a.*']],
    ['topic', 'a.#', ['a', 'a.b', 'a.b.c', 'a.*']],
    ['direct', 'a.*', ['a.*']],
    ['fanout', 'none', ['a', 'a.b', 'a.b.c', 'a.*', 'b']],
  ])('routes on a %s exchange bound with %s, and returns the rest', async (type, key, routed) => {
    const keys = ['a', 'a.b', 'a.b.c', 'a.*', 'b'];
    await channel.declareExchange({ name: 'x', type });
    await declare('q');
    await bind('x', 'q', key);
    for (const each of keys) expect(await publish('x', each, each)).toBe(true);
    expect(await drain('q')).toEqual(routed);
    expect(channel.returned.map(({ fields }) => [fields.exchange, fields.routingKey])).toEqual(
      keys.filter((each) => !routed.includes(each)).map((each) => ['x', each]),
    );
  });

  it('routes by headers', async () => {
    await declare('q');
    await bind('amq.headers', 'q', '', { arguments: { 'x-match': 'all', a: 1, b: 'two' } });
    await publish('amq.headers', '', 'both', { headers: { a: 1, b: 'two' } });
    await publish('amq.headers', '', 'one', { headers: { a: 1 } });
    expect(await drain('q')).toEqual(['both']);
  });

  it('follows bindings between exchanges, cycles included, and delivers once', async () => {
    for (const name of ['x', 'y']) await channel.declareExchange({ name });
    await declare('q');
    await bind('x', 'y', '#', { destinationType: 'exchange' });
    await bind('y', 'x', '#', { destinationType: 'exchange' });
    for (const key of ['k', '*']) await bind('y', 'q', key);
    await publish('x', 'k', 'm');
    expect((await next('q')).fields).toMatchObject({ exchange: 'x', routingKey: 'k', redelivered: false });
    expect(await count('q')).toBe(0);
  });

  it('routes CC and BCC too, and hides BCC', async () => {
    for (const name of ['q', 'cc', 'bcc']) await declare(name);
    await publish('', 'q', 'm', { headers: { CC: ['cc'], BCC: ['bcc'] } });
    for (const name of ['q', 'cc', 'bcc']) expect((await next(name)).properties.headers).toEqual({ CC: ['cc'] });
  });

  it('drops what is not mandatory and reaches no queue', async () => {
    expect(await publish('', 'nowhere', 'm', { mandatory: false })).toBe(true);
    expect(channel.returned).toEqual([]);
  });

  it('carries properties, and throws for one that cannot be encoded', async () => {
    const headers = { n: 1.5, list: [true, null], table: { bytes: Buffer.from('b') } };
    const properties = { messageId: 'm', timestamp: 7, type: 't', deliveryMode: 2, headers };
    await declare('q');
    await expect(publish('', 'q', 'bad', { messageId: 'x'.repeat(256) })).rejects.toThrow('messageId');
    await publish('', 'q', 'good', { ...properties, headers: { ...headers, absent: undefined } });
    const message = await next('q');
    expect(message.properties).toEqual(properties);
    expect(Object.keys(message.properties.headers).sort()).toEqual(['list', 'n', 'table']);
  });

  it.each([
    ['a missing queue', () => channel.checkQueue('none'), 404, "no queue 'none'"],
    ['a missing exchange', () => channel.checkExchange('none'), 404, "no exchange 'none'"],
    ['a consumer of a missing queue', () => channel.consume('none', () => {}), 404, "no queue 'none'"],
    ['a binding to a missing queue', () => bind('amq.topic', 'none', '#'), 404, "no queue 'none'"],
    ['another TTL', () => declare('q', { 'x-message-ttl': 2 }), 406, "inequivalent arg 'x-message-ttl'"],
    ['no TTL', () => declare('q'), 406, "inequivalent arg 'x-message-ttl'"],
    [
      'another type of queue',
      () => declare('q', { 'x-message-ttl': 1, 'x-queue-type': 'quorum' }),
      406,
      "inequivalent arg 'x-queue-type'",
    ],
    [
      'another type of exchange',
      () => channel.declareExchange({ name: 'amq.direct' }),
      406,
      /inequivalent arg 'type'.* current is '?direct/,
    ],
  ])('refuses %s by closing the channel', async (_what, request, code, message) => {
    await declare('q', { 'x-message-ttl': 1 });
    await declare('q', { 'x-message-ttl': 1 });
    await expect(request()).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
    expect(channel.isOpen).toBe(false);
    expect(channel.closes).toMatchObject([{ code }]);
    await expect(count('q')).rejects.toMatchObject({ name: 'IllegalOperationError' });
  });

  it('closes the channel, with no confirm, for a publish to a missing exchange', async () => {
    const confirms = [];
    void publish('none', 'k', 'm').then((accepted) => confirms.push(accepted));
    await waitFor(() => !channel.isOpen);
    expect([channel.closes[0].code, confirms]).toEqual([404, []]);
  });

  it('keeps each consumer within the window that it started with', async () => {
    await fill('q', 10);
    const first = await consume('q', 2);
    const second = await consume('q', 3);
    await Promise.all([first.has(2), second.has(3)]);
    expect(await channel.checkQueue('q')).toMatchObject({ messageCount: 5, consumerCount: 2 });
    channel.ack(2, true);
    await first.has(4);
    expect(first.got.map(text)).toEqual(['0', '1', '5', '6']);
    expect(first.got.map(({ fields }) => fields.deliveryTag)).toEqual([1, 2, 6, 7]);
    expect([second.got.length, await count('q')]).toEqual([3, 3]);
  });

  it("leaves a cancelled consumer's deliveries to be settled", async () => {
    await fill('q', 3);
    const { tag, has } = await consume('q', 2);
    await has(2);
    await channel.cancel(tag);
    channel.ack(1, false);
    channel.requeue(2, false);
    await waitFor(async () => (await count('q')) === 2);
    expect(await drain('q')).toEqual(['1', '2']);
  });

  it.each([false, true])('closes the channel for a tag that is not outstanding (multiple: %s)', async (multiple) => {
    await fill('q', 2);
    await (await consume('q', 2)).has(2);
    channel.ack(2, false);
    channel.ack(2, multiple);
    await waitFor(() => !channel.isOpen);
    expect(channel.closes).toMatchObject([{ code: 406 }]);
  });

  it('puts what is requeued at the head, in order, and counts it', async () => {
    await fill('q', 3);
    const first = await next('q');
    await next('q');
    channel.requeue(2, true);
    await waitFor(async () => (await count('q')) === 3);
    const again = [await next('q'), await next('q'), await next('q')];
    expect(first.properties.headers['x-delivery-count'] ?? 0).toBe(0);
    expect(again.map((m) => [text(m), m.fields.redelivered, m.properties.headers['x-delivery-count'] ?? 0])).toEqual([
      ['0', true, 1],
      ['1', true, 1],
      ['2', false, 0],
    ]);
  });

  it('keeps no count on a classic queue', async () => {
    await fill('q', 1, {});
    channel.requeue((await next('q')).fields.deliveryTag, false);
    const { fields, properties } = await next('q');
    expect([fields.redelivered, properties.headers]).toEqual([true, {}]);
  });

  it('takes back what a closed connection held, closing its channels first', async () => {
    await fill('q', 1);
    let wasOpenAtTheEnd;
    const other = await connect(() => void (wasOpenAtTheEnd = holder.isOpen));
    const holder = await open(other);
    await (await consume('q', 1, holder)).has(1);
    await other.close();
    holder.ack(1, false);
    expect((await next('q')).properties.headers['x-delivery-count']).toBe(1);
    expect([wasOpenAtTheEnd, holder.closes]).toEqual([false, [undefined]]);
  });

  it('dead-letters what is rejected, and records where it came from', async () => {
    await declare('dead');
    await declare('q', { ...QUORUM, ...INTO_DEAD });
    await bind('amq.topic', 'q', '#');
    await publish('amq.topic', 'k', 'm', { expiration: '60000' });
    channel.reject((await next('q')).fields.deliveryTag);
    const { fields, properties } = await next('dead');
    expect(fields).toMatchObject({ exchange: '', routingKey: 'dead' });
    expect(properties.expiration).toBeUndefined();
    expect(properties.headers).toMatchObject({
      'x-first-death-queue': 'q',
      'x-first-death-reason': 'rejected',
      'x-death': [
        {
          queue: 'q',
          reason: 'rejected',
          count: 1,
          exchange: 'amq.topic',
          'routing-keys': ['k'],
          'original-expiration': '60000',
          time: { '!': 'timestamp', value: expect.any(Number) },
        },
      ],
    });
  });

  it("dead-letters at the end of a queue's TTL, and lists the latest death first", async () => {
    await declare('dead');
    await declare('q', { ...QUORUM, ...INTO_DEAD });
    await fill('wait', 1, { ...QUORUM, ...INTO_DEAD, 'x-dead-letter-routing-key': 'q', 'x-message-ttl': 20 });
    channel.reject((await next('q')).fields.deliveryTag);
    expect((await next('dead')).properties.headers['x-death']).toMatchObject([
      { queue: 'q', reason: 'rejected' },
      { queue: 'wait', reason: 'expired' },
    ]);
  });

  it("lets a message's own expiration wait behind the head", async () => {
    await declare('dead');
    await declare('q', INTO_DEAD);
    await publish('', 'q', 'slow', { expiration: '100' });
    await publish('', 'q', 'quick', { expiration: '1' });
    expect([text(await next('dead')), text(await next('dead'))]).toEqual(['slow', 'quick']);
  });

  it('dead-letters past the delivery limit', async () => {
    await declare('dead');
    await fill('q', 1, { ...QUORUM, ...INTO_DEAD, 'x-delivery-limit': 2 });
    for (let n = 0; n < 3; n++) channel.requeue((await next('q')).fields.deliveryTag, false);
    expect((await next('dead')).properties.headers['x-death']).toMatchObject([{ reason: 'delivery_limit' }]);
  });

  it('serves a single active consumer, and the next when it has gone', async () => {
    await declare('q', { ...QUORUM, 'x-single-active-consumer': true });
    const holder = await open();
    const active = await consume('q', 1, holder);
    const standby = await consume('q', 5);
    for (const body of ['a', 'b']) await publish('', 'q', body);
    await active.has(1);
    expect([await count('q'), standby.got]).toEqual([1, []]);
    await holder.close();
    await standby.has(2);
    expect(standby.got.map(text)).toEqual(['a', 'b']);
  });

  it('cancels the consumers of a deleted queue, and forgets its bindings', async () => {
    await declare('q', QUORUM);
    await bind('amq.topic', 'q', '#');
    const { got, has } = await consume('q', 1);
    await (await open()).deleteQueue('q');
    await has(1);
    await declare('q', QUORUM);
    await publish('amq.topic', 'k', 'm');
    expect([got, channel.isOpen, channel.returned.length]).toEqual([[null], true, 1]);
    await channel.deleteQueue('none');
  });

  it('keeps an exclusive queue from other connections, and deletes it with its own', async () => {
    const lock = { name: 'lock', arguments: {}, exclusive: true };
    const owner = await connect();
    await (await open(owner)).declareQueue(lock);
    await expect((await open()).declareQueue(lock)).rejects.toMatchObject({ code: 405 });
    expect(await refusalOf('lock')).toBe(405);
    await owner.close();
    await waitFor(async () => (await refusalOf('lock')) === 404);
  });

  it('deletes a queue that nobody has used for x-expires', async () => {
    await declare('q', { 'x-expires': 300 });
    // A publish does not renew it, unlike a check.
    await waitFor(() => publish('', 'q', 'm').then(() => channel.returned.length));
    expect(await refusalOf('q')).toBe(404);
  });

  it('drops the head of a full queue', async () => {
    await declare('dead');
    await fill('q', 3, { ...INTO_DEAD, 'x-max-length': 2 });
    expect(await drain('q')).toEqual(['1', '2']);
    expect((await next('dead')).properties.headers['x-death']).toMatchObject([{ reason: 'maxlen' }]);
  });

  it.each([
    ['classic', { 'x-max-length': 2 }, 2],
    ['classic', { 'x-max-length-bytes': 2 }, 2],
    ['quorum', { 'x-max-length': 2 }, 3],
  ])('refuses a publish to a full %s queue with %j', async (type, limit, taken) => {
    await declare('q', { 'x-queue-type': type, 'x-overflow': 'reject-publish', ...limit });
    for (const n of range(taken)) expect(await publish('', 'q', String(n))).toBe(true);
    // A quorum queue tells its publishers a moment after it has passed the limit.
    await waitFor(async () => !(await publish('', 'q', 'x')));
    expect((await drain('q')).slice(0, taken)).toEqual(range(taken).map(String));
  });

  it('brings a direct reply to the channel that asked', async () => {
    await declare('q');
    const caller = await open();
    const replies = [];
    await caller.consume(REPLY_TO, (reply) => replies.push(text(reply)), { noAck: true });
    await publish('', 'q', 'ping', { replyTo: REPLY_TO }, caller);
    await publish('', (await next('q')).properties.replyTo, 'pong', { mandatory: false });
    await waitFor(() => replies.length);
    expect(replies).toEqual(['pong']);

    void publish('', 'q', 'ping', { replyTo: REPLY_TO });
    await waitFor(() => !channel.isOpen);
    expect(channel.closes).toMatchObject([{ code: 406 }]);
  });
});

describe('the broker in memory, counting as RabbitMQ 4.3 is documented to', () => {
  beforeEach(() => use(new MemoryBroker(runningClock, '4.3')));

  it('counts a lost channel towards the delivery limit, but not a nack', async () => {
    await fill('q', 1, { ...QUORUM, 'x-delivery-limit': 1 });
    for (let n = 0; n < 3; n++) channel.requeue((await next('q')).fields.deliveryTag, false);
    const holder = await open();
    expect((await next('q', holder)).properties.headers).toEqual({ 'x-acquired-count': 3 });
    await holder.close();
    expect((await next('q')).properties.headers).toEqual({ 'x-acquired-count': 4, 'x-delivery-count': 1 });
  });
});

describe('the broker in memory, where a real one needs minutes or settings of its own', () => {
  const AT_LEAST_ONCE = { 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' };
  let clock;
  const useWith = (counting, settings = {}) => use(new MemoryBroker((clock = new ManualClock()), counting, settings));

  it('keeps the dead letters that a full queue refuses, and tries again three minutes later', async () => {
    await useWith('4.2');
    await declare('dead', { 'x-max-length': 1, 'x-overflow': 'reject-publish' });
    await fill('q', 2, { ...QUORUM, ...INTO_DEAD, ...AT_LEAST_ONCE });
    for (let n = 0; n < 2; n++) channel.reject((await next('q')).fields.deliveryTag);
    expect(await drain('dead')).toEqual(['0']);
    clock.step();
    expect([clock.now, await drain('dead')]).toEqual([180_000, ['1']]);
  });

  it.each([
    [{ defaultQueueType: 'quorum' }, {}, 21],
    [{ deliveryLimitPolicy: 5 }, QUORUM, 6],
    [{ deliveryLimitPolicy: 5 }, { ...QUORUM, 'x-delivery-limit': 1 }, 2],
  ])('with %j, deletes a message of a queue with %j after %i deliveries', async (settings, args, expected) => {
    await useWith('4.2', settings);
    await fill('q', 1, args);
    let deliveries = 0;
    for (let got; deliveries < 50 && (got = await channel.get('q')); deliveries++) {
      channel.requeue(got.fields.deliveryTag, false);
    }
    expect(deliveries).toBe(expected);
  });

  it.each([
    ['4.2', false, 1, { 'x-delivery-count': 1 }],
    ['4.3', true, 2, { 'x-acquired-count': 1 }],
  ])('times a consumer out as %s does', async (counting, staysOpen, calls, headers) => {
    await useWith(counting, { consumerTimeoutMs: 1_000 });
    await fill('q', 1);
    const holder = await open();
    const { got } = await consume('q', 1, holder);
    clock.step();
    holder.ack(1, false);
    expect((await next('q')).properties.headers).toEqual(headers);
    expect([holder.isOpen, got.length]).toEqual([staysOpen, calls]);
  });

  it.each([
    ['4.2', 404],
    ['4.3', 403],
  ])('answers a check without any permission as %s does', async (counting, code) => {
    await useWith(counting, { forbidden: /^theirs/ });
    expect(await refusalOf('theirs')).toBe(code);
  });
});
