import { AsyncLocalStorage } from 'node:async_hooks';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { RmqRecordBuilder, RpcException } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { z } from 'zod';
import { defineMessage } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, json, openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

const record = (data, options) => new RmqRecordBuilder(data).setOptions(options).build();
const invalid = (cause) => ({ code: 'invalid', mayHaveArrived: false, message: expect.stringContaining(cause) });

/** A service whose client sends to a queue that nobody consumes. */
async function sending(options = {}) {
  const broker = await openBroker();
  const queue = broker.name();
  const channel = await broker.channel();
  await channel.assertQueue(queue);
  const service = await startWorker([], { client: { queue }, ...options });
  /** Answers the next request as a server of another stack would, and resolves to that request. */
  const answer = async (body, properties = {}) => {
    const [request] = await broker.take(queue);
    const { replyTo, correlationId } = request.properties;
    await broker.publish('', replyTo, body, { correlationId, ...properties });
    return request;
  };
  return { broker, channel, queue, answer, ...service };
}

describe('publish options', () => {
  it('are refused where they are unknown or of the wrong kind', async () => {
    const { broker, queue, publisher, client } = await sending();
    const cases: [string, any][] = [
      ['messageID is not an option; use one of messageId', { messageID: 'a' }],
      ['delay is not an option', { delay: undefined }],
      ['constructor is not an option', { constructor: 1 }],
      ["mandatory is 'false'", { mandatory: 'false' }],
      ['persistent is 0', { persistent: 0 }],
    ];
    for (const [cause, options] of cases) {
      await expect(publisher.publish('', queue, {}, options)).rejects.toMatchObject(invalid(cause));
      await expect(lastValueFrom(client.emit('p', record(1, options)))).rejects.toMatchObject(invalid(cause));
      await expect(lastValueFrom(client.send('p', record(1, options)))).rejects.toMatchObject(invalid(cause));
    }
    await expect(publisher.publish('', queue, {}, 'id' as any)).rejects.toMatchObject(invalid('give an object'));
    expect(await broker.count(queue)).toBe(0);
  });

  it("include all of a stock RmqRecord's", async () => {
    const { broker, queue, client } = await sending();
    const same = { contentType: 'a/b', contentEncoding: 'c', priority: 1, messageId: 'm', timestamp: 1, type: 't' };
    const amqplib = { CC: 'none', BCC: ['none'], mandatory: true, deliveryMode: false, expiration: 9_000, appId: 'a' };
    await lastValueFrom(client.emit('p', record(1, { ...same, ...amqplib, headers: { h: 'v' } })));
    const [{ properties }] = await broker.take(queue);
    expect(properties).toMatchObject({
      ...same,
      deliveryMode: 1,
      expiration: '9000',
      headers: { h: 'v', CC: ['none'] },
    });
  });

  it('take mandatory from the exchange, unless the publish or the client has its own', async () => {
    const name = (await openBroker()).name('x');
    const { publisher, client } = await startWorker([], { exchanges: [{ name, mandatory: false }] });
    await publisher.publish(name, 'k', {});
    await lastValueFrom(client.to({ exchange: name }).emit('k', {}));
    const unroutable = { code: 'unroutable' };
    await expect(publisher.publish(name, 'k', {}, { mandatory: true })).rejects.toMatchObject(unroutable);
    await expect(lastValueFrom(client.to({ exchange: name, mandatory: true }).emit('k', 1))).rejects.toMatchObject(
      unroutable,
    );
    await expect(publisher.publish('', name, {})).rejects.toMatchObject(unroutable);
  });
});

describe('the headers hook', () => {
  it("is asked in each sender's context, and gives way to the message's own headers", async () => {
    const request = new AsyncLocalStorage();
    const { broker, queue, publisher, client } = await sending({
      headers: () => ({ id: request.getStore(), by: 'hook' }),
    });
    await request.run('a', () => publisher.publish('', queue, {}, { headers: { by: 'own' } }));
    await request.run('b', () => lastValueFrom(client.emit('p', {})));
    await publisher.publish('', queue, {});
    const call = request.run('c', () => client.send('p', {}).subscribe());
    const headers = (await broker.take(queue, 4)).map(({ properties }) => properties.headers);
    call.unsubscribe();
    expect(headers).toEqual([{ id: 'a', by: 'own' }, { id: 'b', by: 'hook' }, { by: 'hook' }, { id: 'c', by: 'hook' }]);
  });

  it('fails the publish where it throws or gives no plain object', async () => {
    let hook;
    const { queue, publisher } = await sending({ headers: () => hook() });
    hook = () => JSON.parse('{');
    await expect(publisher.publish('', queue, {})).rejects.toMatchObject(invalid('SyntaxError'));
    hook = async () => ({});
    await expect(publisher.publish('', queue, {})).rejects.toMatchObject(invalid('not a promise'));
  });
});

describe('a call', () => {
  it('is transient unless it asks otherwise, and an event is persistent', async () => {
    const { broker, queue, client } = await sending();
    const calls = [1, record(1, { persistent: true }), record(1, { deliveryMode: 2 })].map((data) =>
      client.send('p', data).subscribe(),
    );
    const requests = await broker.take(queue, 3);
    calls.forEach((call) => call.unsubscribe());
    await lastValueFrom(client.emit('p', 1));
    const modes = [...requests, ...(await broker.take(queue))].map(({ properties }) => properties.deliveryMode);
    expect(modes).toEqual([1, 2, 2, 2]);
  });

  it("gets a foreign server's unlabelled reply as JSON, text or bytes", async () => {
    const { client, answer } = await sending();
    const binary = Buffer.from([0xff, 0]);
    const cases = [
      ['OK', {}, 'OK'],
      ['', {}, ''],
      ['', { contentType: 'application/json' }, ''],
      ['Köln {', {}, 'Köln {'],
      ['42', {}, 42],
      [gzipSync('OK'), { contentEncoding: 'gzip' }, 'OK'],
      [binary, {}, binary],
    ];
    for (const [body, properties, expected] of cases) {
      const [value] = await Promise.all([lastValueFrom(client.send('p', {})), answer(body, properties)]);
      expect(value).toEqual(expected);
    }
    const broken = lastValueFrom(client.send('p', {})).catch((error) => error);
    await answer('{', { contentType: 'application/json' });
    expect((await broken).message).toContain('not valid JSON');
  });

  it('that the broker refuses fails no other', async () => {
    const { queue, client, answer } = await sending();
    const open = lastValueFrom(client.send('p', {}));
    const forged = client.send('p', record({}, { userId: 'somebody-else' }));
    await expect(lastValueFrom(forged)).rejects.toMatchObject({ code: 'refused' });
    const lost = client.to({ exchange: `${queue}.missing` }).send('p', {});
    await expect(lastValueFrom(lost)).rejects.toMatchObject({ code: 'no-exchange' });
    await answer('7');
    expect(await open).toBe(7);
  });
});

describe('by contract', () => {
  const schema = z.object({ amount: z.string().transform(Number).pipe(z.number().positive()) });

  it('a publish declares the exchange, keeps its order, and sends the input as plain JSON', async () => {
    const { broker, channel, queue, publisher, client } = await sending();
    const name = broker.name('x');
    const Paid = defineMessage({ exchange: { name, type: 'direct' }, routingKey: 'paid', schema });
    await publisher.publish(Paid, { amount: '1' }, { mandatory: false });
    await channel.assertExchange(name, 'direct');
    await channel.deleteExchange(name);
    await expect(publisher.publish(Paid, { amount: '1' })).rejects.toMatchObject({ code: 'no-exchange' });
    await publisher.publish(Paid, { amount: '1' }, { mandatory: false });

    await channel.bindQueue(queue, name, 'paid');
    const other = await startWorker([]);
    await Promise.all([other.publisher.publish(Paid, { amount: '2' }), other.publisher.publish(name, 'paid', 3)]);
    await lastValueFrom(client.emit(Paid, { amount: '4' }));
    expect((await broker.take(queue, 3)).map(json)).toEqual([{ amount: '2' }, 3, { amount: '4' }]);
  });

  it('a string goes as JSON too, unless its content type says otherwise', async () => {
    const { broker, queue, publisher } = await sending();
    const Note = defineMessage({ exchange: '', routingKey: queue, schema: z.string() });
    for (const contentType of [undefined, 'application/vnd.note+json', 'text/plain']) {
      await publisher.publish(Note, 'paid', { contentType });
    }
    const sent = await broker.take(queue, 3);
    expect(sent.map(({ content, properties }) => [content.toString(), properties.contentType])).toEqual([
      ['"paid"', 'application/json'],
      ['"paid"', 'application/vnd.note+json'],
      ['paid', 'text/plain'],
    ]);
  });

  it('a publish declares nothing with declare: false, and says so where the exchange has another type', async () => {
    const { broker, channel, publisher } = await sending();
    const name = broker.name('x');
    const Paid = defineMessage({ exchange: { name, type: 'direct' }, routingKey: 'paid', schema });
    const limited = await startWorker([], { declare: false });
    await expect(limited.publisher.publish(Paid, { amount: '1' })).rejects.toMatchObject({ code: 'no-exchange' });
    await channel.assertExchange(name, 'fanout');
    const refused = { code: 'refused', message: expect.stringContaining('exists as a fanout') };
    await expect(publisher.publish(Paid, { amount: '1' })).rejects.toMatchObject(refused);
  });

  it('an invalid payload is refused with its path before it is sent, also by a schema that has to wait', async () => {
    const { broker, queue, publisher, client } = await sending();
    const patient = z.object({ amount: z.string().refine(async (amount) => Number(amount) > 0) });
    for (const one of [schema, patient]) {
      const Pay = defineMessage({ exchange: '', routingKey: queue, schema: one, reply: z.any() });
      const payload = { amount: '-1' };
      await expect(publisher.publish(Pay, payload)).rejects.toMatchObject(invalid('amount'));
      await expect(lastValueFrom(client.emit(Pay, payload))).rejects.toMatchObject(invalid('amount'));
      await expect(lastValueFrom(client.send(Pay, payload))).rejects.toMatchObject(invalid('amount'));
      await publisher.publish(Pay, { amount: '1' });
    }
    expect(await broker.count(queue)).toBe(2);
  });

  it('a call is bare JSON both ways, and its reply is checked and transformed', async () => {
    const { queue, client, answer } = await sending();
    const reply = z.object({ response: z.string().transform(Number) });
    const Pay = defineMessage({ exchange: '', routingKey: queue, schema, reply });
    const call = () => lastValueFrom(client.send(Pay, { amount: '1' })).catch((error) => ({ error }));
    const [value, request] = await Promise.all([call(), answer({ response: '5' })]);
    expect([json(request), value]).toEqual([{ amount: '1' }, { response: 5 }]);
    const [{ error }]: any = await Promise.all([call(), answer({ response: 5 })]);
    expect(error.message).toMatch(/reply.*response/);
    const Event = defineMessage({ exchange: '', routingKey: queue, schema });
    await expect(lastValueFrom(client.send(Event as any, { amount: '1' }))).rejects.toThrow('has no reply');
  });

  it('a call reads a reply that is JSON under another label', async () => {
    const { channel, queue, client } = await sending();
    const Ask = defineMessage({ exchange: '', routingKey: queue, schema: z.string(), reply: schema });
    await channel.consume(
      queue,
      (request) => {
        if (!request) return;
        const { replyTo, correlationId } = request.properties;
        channel.sendToQueue(replyTo, Buffer.from('{"amount":"7"}'), { correlationId, contentType: json(request) });
      },
      { noAck: true },
    );
    for (const label of ['text/plain', 'application/octet-stream']) {
      expect(await lastValueFrom(client.send(Ask, label))).toEqual({ amount: 7 });
    }
  });

  it('a call may carry null, and be answered with nothing, where its schemas say so', async () => {
    const broker = await openBroker();
    const { server, client } = await startWorker([]);
    const call = async (reply, answer) => {
      const Ping = defineMessage({ exchange: '', routingKey: broker.name(), schema: z.null(), reply });
      await server.subscribe({ message: Ping }, () => answer);
      return lastValueFrom(client.send(Ping, null));
    };
    expect(await call(z.void(), undefined)).toBeUndefined();
    expect(await call(schema.optional(), undefined)).toBeUndefined();
    expect(await call(schema.nullable(), null)).toBeNull();
    await expect(call(schema, undefined)).rejects.toMatchObject({ message: expect.stringContaining('breaks') });
  });

  it('what stands in the place of a contract is named', async () => {
    const { publisher, server, queue } = await sending();
    for (const wrong of [undefined, { exchange: '', routingKey: queue, schema }]) {
      const refusal = { code: 'invalid', message: expect.stringContaining('the result of defineMessage') };
      await expect(publisher.publish(wrong, { amount: '1' })).rejects.toMatchObject(refusal);
      await expect(server.subscribe({ queue, message: wrong }, () => {})).rejects.toThrow('result of defineMessage');
    }
  });

  it("a call gets its handler's answer or error", async () => {
    const broker = await openBroker();
    const Pay = defineMessage({ exchange: broker.name('x'), routingKey: 'pay', schema, reply: z.string() });
    const body = ({ amount }) => (amount < 9 ? 'paid' : Promise.reject(new RpcException({ code: 402 })));
    const { client } = await startWorker(handler({ queue: broker.name(), message: Pay }, body));
    expect(await lastValueFrom(client.send(Pay, { amount: '1' }))).toBe('paid');
    await expect(lastValueFrom(client.send(Pay, { amount: '9' }))).rejects.toEqual({ code: 402 });
  });
});

describe('300 exchanges on a connection of 40 channels', () => {
  it('take a publish, an event and a call each, with all the calls open at once', async () => {
    const url = new URL(brokerUrl);
    url.searchParams.set('channelMax', '40');
    const { broker, channel, queue, publisher, client } = await sending({ url: url.href });
    const exchanges = range(300).map((n) => `${queue}.${n}`);
    for (const name of exchanges) {
      // It goes with its binding, and so with the queue.
      await channel.assertExchange(name, 'fanout', { autoDelete: true, durable: false });
      await channel.bindQueue(queue, name, '');
    }
    const calls = Promise.all(exchanges.map((exchange, n) => lastValueFrom(client.to({ exchange }).send('p', n))));
    for (const request of await broker.take(queue, 300)) {
      const { replyTo, correlationId } = request.properties;
      channel.sendToQueue(replyTo, Buffer.from(String(json(request).data)), { correlationId });
    }
    expect(await calls).toEqual(range(300));
    await Promise.all(
      exchanges.flatMap((exchange) => [
        publisher.publish(exchange, 'k', {}),
        lastValueFrom(client.to({ exchange }).emit('p', {})),
      ]),
    );
    expect(await broker.count(queue)).toBe(600);
  });
});

describe('url as a function', () => {
  it('is asked before each connection, outlasts its own failures, and has no password logged', async () => {
    const [first, second] = [await openProxy(), await openProxy()];
    const answers: (() => unknown)[] = [
      () => Promise.reject(new Error('no answer from https://app:hunter2@vault')),
      () => 'amqp://app:hunter2/with-a-slash@host',
      () => Object.assign(new URL(second.url), { username: 'nobody', password: 'hunter2' }).href,
      async () => [second.url],
    ];
    let url: () => unknown = () => first.url;
    const { broker, queue, publisher, logs } = await sending({ url: () => url() });
    url = () => (answers.length > 1 ? answers.shift() : answers[0])();
    first.refuse();
    await waitFor(() => second.connections >= 2 && answers.length === 1);
    await publisher.publish('', queue, {});
    expect(await broker.count(queue)).toBe(1);
    expect(logs.join('\n')).toMatch(/the url function failed/);
    expect(logs.join('\n')).toMatch(/gave no valid URL/);
    expect(logs.join('\n')).not.toContain('hunter2');
  });

  it('stops start-up where it gives no URL', async () => {
    await expect(startWorker([], { url: () => undefined })).rejects.toThrow('gave no valid URL');
  });
});
