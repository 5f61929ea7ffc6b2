import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { lastValueFrom, of, tap } from 'rxjs';
import { z } from 'zod';
import { defineMessage } from '../../lib/index.js';
import { startRabbit } from '../../scripts/services/rabbitmq.js';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, json, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { latch, range, waitFor } from '../support/wait.js';

/** A service that publishes to a new queue through a proxy. */
async function publishing(options = {}, url = brokerUrl) {
  const broker = await openBroker(url);
  const proxy = await openProxy(url);
  const queue = broker.name();
  await (await broker.channel()).assertQueue(queue);
  const service = await startWorker([], { url: proxy.url, ...options });
  const publish = (payload, properties?) => service.publisher.publish('', queue, payload, properties);
  const goAway = async () => {
    proxy.refuse();
    await waitFor(() => service.server.health().publishing === 'disconnected');
  };
  return { broker, proxy, queue, publish, goAway, ...service };
}

const codeOf = (publish) => publish.then(() => 'confirmed').catch(({ code }) => code);

describe('while the broker is away', () => {
  it('publishes wait, and then go out in order, as they were when they were made', async () => {
    const { broker, proxy, queue, publish, goAway } = await publishing();
    await goAway();
    const reused = { n: 0 };
    const publishes = range(100).map((n) => publish(Object.assign(reused, { n }), { headers: reused }));
    proxy.accept();
    await Promise.all(publishes);
    const seen = (await broker.take(queue, 100)).map((message) => [json(message).n, message.properties.headers.n]);
    expect(seen).toEqual(range(100).map((n) => [n, n]));
  });

  it.each(['in the module', 'by a contract'])('an exchange named %s is lost, and declared again', async (way) => {
    const broker = await openBroker();
    const exchange = broker.name('x');
    const isListed = way === 'in the module';
    const { proxy, publisher, goAway } = await publishing(isListed ? { exchanges: [exchange] } : {});
    const target: any[] = isListed ? [exchange, 'k'] : [defineMessage({ exchange, routingKey: 'k', schema: z.any() })];
    const publish = () => codeOf((publisher.publish as any)(...target, {}, { mandatory: false }));
    expect(await publish()).toBe('confirmed');

    await goAway();
    await (await broker.channel()).deleteExchange(exchange);
    const waiting = publish();
    proxy.accept();
    expect(await waiting).toBe('confirmed');

    await (await broker.channel()).deleteExchange(exchange);
    expect([await publish(), await publish()]).toEqual(['no-exchange', 'confirmed']);
  });

  it('100,000 publishes are held only up to the limit, and none that was reported unsent is sent later', async () => {
    const { broker, proxy, queue, publish, goAway } = await publishing({ publishTimeoutMs: 200 });
    await goAway();
    const outcomes = {};
    const tally = ({ code, mayHaveArrived }) => {
      const outcome = mayHaveArrived ? 'unsure' : code;
      outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    };
    await Promise.all(range(100_000).map((n) => publish(n).catch(tally)));
    expect(outcomes).toEqual({ timeout: 50_000, overloaded: 50_000 });
    proxy.accept();
    await publish('after', { timeoutMs: 20_000 });
    expect(await broker.count(queue)).toBe(1);
  });

  it('the buffer is bounded by the bytes of bodies and headers', async () => {
    const { proxy, publish, goAway } = await publishing({ maxPendingBytes: 10_000 });
    await goAway();
    const text = 'x'.repeat(4_000);
    const codes = [publish(text), publish('', { headers: { text } }), publish(text), publish('small')].map(codeOf);
    proxy.accept();
    expect(await Promise.all(codes)).toEqual(['confirmed', 'confirmed', 'overloaded', 'confirmed']);
  });

  it('closing fails what waits', async () => {
    const { app, publish, goAway } = await publishing({ publishTimeoutMs: 600_000 });
    await goAway();
    const failure = publish({}).catch((error) => error);
    await app.close();
    expect(await failure).toMatchObject({ code: 'closed', mayHaveArrived: false });
  });
});

describe('when the connection fails under a publish', () => {
  it('it is sent again under the same id', async () => {
    const { broker, proxy, queue, publish } = await publishing();
    await publish('first');
    let sent = '';
    proxy.onClientData((_, chunk) => (sent += chunk.toString('latin1')));
    proxy.freeze();
    const publishes = Promise.all(range(20).map((n) => publish(n)));
    await waitFor(() => proxy.sent('publish').length === 21);
    const beforeCut = sent;
    proxy.cut();
    proxy.thaw();
    await publishes;
    const messages = (await broker.take(queue, 21)).slice(1);
    expect(messages.map(json)).toEqual(range(20));
    for (const { properties } of messages) expect(beforeCut).toContain(properties.messageId);
  });

  it('a time-out says that it may have arrived', async () => {
    const { broker, proxy, queue, publish } = await publishing();
    await publish(1);
    proxy.freeze();
    await expect(publish(2, { timeoutMs: 100 })).rejects.toMatchObject({ code: 'timeout', mayHaveArrived: true });
    proxy.thaw();
    await publish(3);
    expect((await broker.take(queue, 3)).map(json).sort()).toEqual([1, 2, 3]);
  });

  it('a full socket is given no more, and exactly what it was given may arrive', async () => {
    const { broker, proxy, queue, publish } = await publishing();
    const body = Buffer.alloc(100_000);
    await publish(body);
    proxy.freeze();
    const errors = await Promise.all(range(500).map(() => publish(body, { timeoutMs: 300 }).catch((error) => error)));
    const written = errors.filter(({ mayHaveArrived }) => mayHaveArrived).length;
    expect(written).toBeGreaterThan(0);
    expect(written).toBeLessThan(200);
    proxy.thaw();
    await waitFor(async () => (await broker.count(queue)) > written);
    await publish('last');
    expect(await broker.count(queue)).toBe(written + 2);
  });
});

describe('on a broker with limits', () => {
  const MAX_MESSAGE_BYTES = 50_000;
  const oversize = 'x'.repeat(MAX_MESSAGE_BYTES + 1);
  let node;
  beforeAll(async () => (node = await startRabbit({ config: { max_message_size: MAX_MESSAGE_BYTES } })), 300_000);
  afterAll(() => node?.stop());

  it('a message over its size limit fails alone, and duplicates none', async () => {
    const { broker, queue, publish } = await publishing({}, node.url);
    const codes = await Promise.all(range(51).map((n) => codeOf(publish(n === 25 ? oversize : n))));
    expect(codes).toEqual(range(51).map((n) => (n === 25 ? 'too-large' : 'confirmed')));
    expect(await broker.count(queue)).toBe(50);
  });

  it('a key that a topic permission forbids fails alone, and duplicates none', async () => {
    const { broker, queue, publisher } = await publishing({}, node.url);
    const exchange = broker.name('x');
    await (await broker.channel()).assertExchange(exchange, 'topic');
    await (await broker.channel()).bindQueue(queue, exchange, '#');
    await node.ctl('set_topic_permissions', new URL(node.url).username || 'guest', exchange, '^good', '.*');
    const keyOf = (n) => (n % 50 === 25 ? 'forbidden' : `good.${n < 100 ? n % 3 : n}`);
    const codes = await Promise.all(range(300).map((n) => codeOf(publisher.publish(exchange, keyOf(n), n))));
    expect(codes).toEqual(range(300).map((n) => (n % 50 === 25 ? 'refused' : 'confirmed')));
    expect(await broker.count(queue)).toBe(294);
  });

  it('a stream with a value over that limit ends there with an error', async () => {
    const queue = (await openBroker(node.url)).name();
    const stream = handler({ queue }, () => of(1, oversize, 3));
    const { client } = await startWorker(stream, { url: node.url, client: { queue } });
    const values = [];
    const call = lastValueFrom(client.send('any', {}).pipe(tap((value) => values.push(value))));
    await expect(call).rejects.toEqual({ status: 'error', message: 'Internal server error' });
    expect(values).toEqual([1]);
  });

  it('a queue that never confirms does not stop publishes to others', async () => {
    const { broker, publisher, publish } = await publishing({ publishTimeoutMs: 5_000 }, node.url);
    const stuck = broker.name();
    await (await broker.channel()).assertQueue(stuck);
    const lookUp = `rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"${stuck}">>))`;
    const control = (verb) => node.ctl('eval', `{ok, Q} = ${lookUp}, sys:${verb}(amqqueue:get_pid(Q)).`);
    await control('suspend');
    cleanUp(() => control('resume'));
    const codes = [publisher.publish('', stuck, {}, { timeoutMs: 200 }), publish({})].map(codeOf);
    expect(await Promise.all(codes)).toEqual(['timeout', 'confirmed']);
  });

  it('in a memory alarm health says blocked, publishes time out or wait, acks flow and close returns', async () => {
    const patient = await publishing({}, node.url);
    const { broker } = patient;
    const queue = broker.name();
    const held = latch();
    const { app, events, server, publisher } = await startWorker(
      handler({ queue, prefetch: 5 }, () => held.opened),
      { url: node.url },
    );
    await broker.publishAll('', queue, range(50));
    const publish = () => publisher.publish('', patient.queue, 'late', { timeoutMs: 200 }).catch((error) => error);

    await node.ctl('set_vm_memory_high_watermark', '0');
    const waiting = [];
    try {
      await waitFor(async () => (await publish()) && server.health().publishing === 'blocked');
      expect(server.health().status).toBe('down');
      const message = expect.stringContaining('is blocked: low on memory');
      expect(await publish()).toMatchObject({ code: 'timeout', mayHaveArrived: false, message });
      waiting.push(...range(10).map((n) => patient.publish(n, { timeoutMs: 30_000 })));

      held.open();
      await waitFor(() => events.handled.length === 50);
      await app.close();
      expect(await broker.info(queue)).toMatchObject({ messageCount: 0, consumerCount: 0 });
    } finally {
      await node.ctl('set_vm_memory_high_watermark', '0.6');
    }
    await Promise.all(waiting);
    const bodies = (await broker.take(patient.queue, await broker.count(patient.queue))).map(({ content }) => content);
    expect(bodies.map(String).filter((body) => body !== 'late')).toEqual(range(10).map(String));
  });
});
