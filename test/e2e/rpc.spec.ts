import { describe, expect, it } from '@jest/globals';
import { RmqRecordBuilder, RpcException } from '@nestjs/microservices';
import { concat, firstValueFrom, from, lastValueFrom, NEVER, of, Subject, throwError, toArray } from 'rxjs';
import { MemoryDedupeStore, PermanentError, PublishError, TransientError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { json, openBroker, openProxy } from '../support/broker.js';
import { latch, range, waitFor } from '../support/wait.js';

const INTERNAL = { status: 'error', message: 'Internal server error' };
const record = (data, options) => new RmqRecordBuilder(data).setOptions(options).build();

/** A worker with one handler, and a client for its queue. */
async function serving(options, body, moduleOptions = {}) {
  const broker = await openBroker();
  const queue = broker.name();
  broker.expectWaits([options.backoffMs ?? []].flat());
  const worker = await startWorker(handler({ queue, ...options }, body), { client: { queue }, ...moduleOptions });
  const call = (data: unknown = {}) => lastValueFrom(worker.client.send('any', data));
  /** All that a call gives: its values, then its error if it has one. */
  const follow = (data: unknown = {}) =>
    new Promise((resolve) => {
      const seen = [];
      worker.client.send('any', data).subscribe({
        next: (value) => seen.push(value),
        error: (error) => resolve([...seen, { error }]),
        complete: () => resolve(seen),
      });
    });
  /** A request from a plain AMQP client. Resolves to the reply. */
  const ask = async (payload, properties = {}) => {
    const replyTo = broker.name('replies');
    await (await broker.channel()).assertQueue(replyTo);
    await broker.publish('', queue, payload, { replyTo, correlationId: 'c1', ...properties });
    return (await broker.take(replyTo))[0];
  };
  return { broker, queue, call, follow, ask, ...worker };
}

/** A client, behind a proxy, for a queue that nobody consumes. */
async function unanswered(clientOptions = {}) {
  const broker = await openBroker();
  const proxy = await openProxy();
  const queue = broker.name();
  await (await broker.channel()).assertQueue(queue);
  const service = await startWorker([], { url: proxy.url, client: { queue, ...clientOptions } });
  const call = (data: unknown = {}) => lastValueFrom(service.client.send('any', data)).catch((error) => error);
  const goAway = async () => {
    proxy.refuse();
    await waitFor(() => service.server.health().publishing === 'disconnected');
  };
  return { broker, proxy, queue, call, goAway, ...service };
}

describe('a call', () => {
  it('gets its own answer among many', async () => {
    const { call } = await serving({}, async ({ n }) => n * 2);
    expect(await Promise.all(range(200).map((n) => call({ n })))).toEqual(range(200).map((n) => n * 2));
  });

  it('gets falsy values as they are, and none from a handler that returns nothing', async () => {
    const { follow } = await serving({}, ({ value }) => value);
    for (const value of [0, false, '', null, { err: 'mine' }]) expect(await follow({ value })).toEqual([value]);
    expect(await follow({})).toEqual([]);
  });

  it('gets errors that were meant for it, nothing of others, and no retry or dead letter', async () => {
    const cycle: any = {};
    cycle.self = cycle;
    const cases = [
      [new RpcException({ code: 404 }), { code: 404 }],
      [new RpcException('gone'), { status: 'error', message: 'gone' }],
      [new PermanentError('no such order', { cause: 'secret' }), { status: 'error', message: 'no such order' }],
      [new TransientError('busy'), { status: 'error', message: 'busy' }],
      [new Error('secret'), INTERNAL],
      [{ password: 'secret' }, INTERNAL],
      [new RpcException(Object.assign(new Error('secret'), { query: 'secret' })), INTERNAL],
      [new RpcException(cycle), INTERNAL],
    ];
    const { follow, events } = await serving({}, ({ at }) => Promise.reject(cases[at][0]));
    for (const [at, [, error]] of cases.entries()) expect(await follow({ at })).toEqual([{ error }]);
    await waitFor(() => events.requestFailed.length === cases.length);
    expect([...events.retry, ...events.deadLetter]).toEqual([]);
  });

  it('gets an error for an answer that cannot be encoded', async () => {
    const { call, logs } = await serving({}, () => ({ toJSON: () => BigInt('many') }));
    await expect(call()).rejects.toEqual(INTERNAL);
    expect(logs.join()).toContain('BigInt');
  });

  it('is retried where the handler sets maxRetries, and gets the last error', async () => {
    const { call, events } = await serving({ maxRetries: 2, backoffMs: [0, 20] }, ({ needs }, { attempt }) => {
      if (attempt < needs) throw new TransientError(`attempt ${attempt}`);
      return attempt;
    });
    expect(await call({ needs: 3 })).toBe(3);
    await expect(call({ needs: 4 })).rejects.toEqual({ status: 'error', message: 'attempt 3' });
    expect(events.deadLetter).toEqual([]);
  });

  it("is not retried on the module's default", async () => {
    const body = (_, { attempt }) => Promise.reject(new TransientError(`attempt ${attempt}`));
    const { call } = await serving({}, body, { defaults: { maxRetries: 2, backoffMs: 0 } });
    await expect(call()).rejects.toMatchObject({ message: 'attempt 1' });
  });

  it('that dedupe has seen gets the first answer again', async () => {
    let runs = 0;
    const dedupeStore = new MemoryDedupeStore();
    const { follow, events } = await serving({ dedupe: true }, () => of('run', ++runs), { dedupeStore });
    expect(await follow(record({}, { messageId: 'a' }))).toEqual(['run', 1]);
    expect(await follow(record({}, { messageId: 'a' }))).toEqual(['run', 1]);
    expect(await follow(record({}, { messageId: 'b' }))).toEqual(['run', 2]);
    expect(events.duplicate).toHaveLength(1);
  });
});

describe('a stream', () => {
  it('arrives whole and in order, with its gaps', async () => {
    const { follow } = await serving({}, ({ length }) => from([...range(length), undefined, 'end']));
    expect(await follow({ length: 500 })).toEqual([...range(500), undefined, 'end']);
  });

  it('gives each value as it comes, and then its error', async () => {
    const source = new Subject();
    const { client } = await serving({}, () => concat(of('first'), source));
    const seen = [];
    client.send('any', {}).subscribe({ next: (value) => seen.push(value), error: (error) => seen.push({ error }) });
    await waitFor(() => seen.length);
    source.next('second');
    source.error(new RpcException({ code: 7 }));
    await waitFor(() => seen.length === 3);
    expect(seen).toEqual(['first', 'second', { error: { code: 7 } }]);
  });

  it('ends with an error, not a gap, at a value that cannot be sent', async () => {
    const { follow } = await serving({}, () => of(1, record(2, { headers: { n: NaN } }), 3));
    expect(await follow()).toEqual([1, { error: INTERNAL }]);
  });

  it('gives no internals away when it fails', async () => {
    const { follow } = await serving({}, () => throwError(() => Object.assign(new Error('x'), { sql: 'secret' })));
    expect(await follow()).toEqual([{ error: INTERNAL }]);
  });

  it('times out when it falls silent', async () => {
    const { client, queue } = await serving({}, () => concat(of(1), NEVER), { shutdownTimeoutMs: 0 });
    expect(await firstValueFrom(client.send('any', {}))).toBe(1);
    const values = client.to({ queue, timeoutMs: 200 }).send('any', {}).pipe(toArray());
    await expect(lastValueFrom(values)).rejects.toMatchObject({ code: 'timeout', mayHaveArrived: true });
  });
});

describe('a message with replyTo from any client', () => {
  it('gets the bare value from an rpc handler, with the options of an RmqRecord', async () => {
    const { ask } = await serving({ rpc: true }, ({ a, b }) => record({ sum: a + b }, { headers: { by: 'me' } }));
    const reply = await ask({ a: 1, b: 2 });
    expect(json(reply)).toEqual({ sum: 3 });
    expect(reply.properties).toMatchObject({ correlationId: 'c1', deliveryMode: 2, headers: { by: 'me' } });
  });

  it('gets null for nothing, and an error as type error, also for a body that cannot be read', async () => {
    const { ask } = await serving({ rpc: true }, ({ fail }) => fail && Promise.reject(new RpcException({ code: 404 })));
    expect(json(await ask({}))).toBeNull();
    const reply = await ask({ fail: true });
    expect([reply.properties.type, json(reply)]).toEqual(['error', { err: { code: 404 } }]);
    expect(json(await ask('{ac')).err.message).toContain('not valid JSON');
  });

  it('gets a string as text where it wrote text, and otherwise as JSON', async () => {
    const { ask } = await serving({ rpc: true }, (name) => `hello ${name}`);
    expect(String((await ask('you', { contentType: 'text/plain' })).content)).toBe('hello you');
    expect(json(await ask('"you"'))).toBe('hello you');
  });

  it('is an event on any other handler: it is retried, and not answered', async () => {
    const body = (_, { attempt }) => (attempt === 1 ? Promise.reject(new Error('once')) : 'value');
    const { broker, queue, events, app } = await serving({}, body);
    const replyTo = broker.name('replies');
    await (await broker.channel()).assertQueue(replyTo);
    await broker.publish('', queue, {}, { replyTo, correlationId: 'c1' });
    await waitFor(() => events.handled.length);
    await app.close();
    expect(events.retry).toHaveLength(1);
    expect(await broker.count(replyTo)).toBe(0);
  });
});

describe('RmqClient', () => {
  it('times out with no consumer, naming the target, and the request expires', async () => {
    const { broker, queue, call } = await unanswered({ timeoutMs: 300 });
    const error = await call();
    expect(error).toBeInstanceOf(PublishError);
    expect(error).toMatchObject({ code: 'timeout', mayHaveArrived: true, message: expect.stringContaining(queue) });
    await waitFor(async () => (await broker.count(queue)) === 0);
  });

  it('leaves a request that expired in a queue of this library among its dead letters, unhandled', async () => {
    const { broker, queue, client, server, events } = await serving({}, () => 'late');
    await server.pause();
    const call = lastValueFrom(client.to({ queue, timeoutMs: 300 }).send('any', {}));
    await expect(call).rejects.toMatchObject({ code: 'timeout' });
    const [{ properties }] = await broker.take(`${queue}.dead`);
    expect(properties.headers['x-first-death-reason']).toBe('expired');
    expect(events.handled).toEqual([]);
  });

  it('gives a request what is left of 30 seconds, and takes a bare reply from a server that is not Nest', async () => {
    const { broker, proxy, queue, call, goAway } = await unanswered();
    await goAway();
    const answer = call();
    proxy.accept();
    const [{ properties }] = await broker.take(queue);
    expect(Number(properties.expiration)).toBeGreaterThan(10_000);
    expect(Number(properties.expiration)).toBeLessThan(30_000);
    await broker.publish('', properties.replyTo, { response: 1, more: 2 }, { correlationId: properties.correlationId });
    expect(await answer).toEqual({ response: 1, more: 2 });
  });

  it('fails at once where there is no such queue', async () => {
    const { client, queue } = await unanswered();
    const lost = client.to({ queue: `${queue}.missing` });
    await expect(lastValueFrom(lost.send('any', {}))).rejects.toMatchObject({ code: 'unroutable' });
    await expect(lastValueFrom(lost.emit('any', {}))).rejects.toMatchObject({ code: 'unroutable' });
    const optional = client.to({ queue: `${queue}.missing`, mandatory: false });
    await expect(lastValueFrom(optional.emit('any', {}))).resolves.toBeUndefined();
  });

  it('rejects a call that is cut off, does not repeat it, and works again', async () => {
    const held = latch();
    const seen = [];
    const { queue } = await serving({}, ({ n }) => (seen.push(n) === 1 ? held.opened : n));
    const { proxy, call, client } = await unanswered({ queue });
    const statuses = [];
    client.status.subscribe((status) => statuses.push(status));
    const cut = call({ n: 1 });
    await waitFor(() => seen.length);
    proxy.cut();
    expect(await cut).toMatchObject({ code: 'disconnected', mayHaveArrived: true });
    held.open();
    expect(await call({ n: 2 })).toBe(2);
    expect(seen).toEqual([1, 2]);
    expect(statuses).toEqual(['connected', 'disconnected', 'connected']);
  });

  it('never sends a call that timed out or was dropped while the broker was away', async () => {
    const { broker, proxy, queue, client, call, goAway } = await unanswered({ timeoutMs: 100 });
    await goAway();
    const dropped = client.to({ queue }).send('dropped', {}).subscribe();
    expect(await call()).toMatchObject({ code: 'timeout', mayHaveArrived: false });
    dropped.unsubscribe();
    proxy.accept();
    const marker = client.to({ queue }).send('marker', {}).subscribe();
    expect(json((await broker.take(queue))[0]).pattern).toBe('marker');
    marker.unsubscribe();
    expect(proxy.sent('publish')).toHaveLength(1);
  });

  it('rejects open calls when the app closes', async () => {
    const { broker, queue, call, app } = await unanswered();
    const open = call();
    await broker.take(queue);
    await app.close();
    expect(await open).toMatchObject({ code: 'closed', mayHaveArrived: true });
  });

  it("puts an RmqRecord's options on the message, over its own headers, and not in the body", async () => {
    const { broker, queue, client } = await unanswered({ headers: { a: 'client', b: 'client' } });
    const copy = broker.name();
    await (await broker.channel()).assertQueue(copy);
    await lastValueFrom(client.emit('p', record(1, { headers: { b: 'record' }, priority: 2, CC: copy })));
    const [message] = await broker.take(queue);
    expect(json(message)).toEqual({ pattern: 'p', data: 1 });
    expect(message.properties).toMatchObject({ deliveryMode: 2, priority: 2, headers: { a: 'client', b: 'record' } });
    expect(await broker.count(copy)).toBe(1);
  });

  it('says so when it has no target, or wrong options', async () => {
    const { client } = await startWorker([]);
    await expect(lastValueFrom(client.send('p', 1))).rejects.toThrow('either a queue or an exchange');
    expect(() => client.to({ timeoutMs: 0 })).toThrow(/timeoutMs is 0[^]*either queue or exchange/);
  });
});
