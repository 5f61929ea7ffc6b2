import { describe, expect, it } from '@jest/globals';
import { compile, handler, startWorker } from '../support/app.js';
import { brokerUrl, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';

const idle = (options) => handler(options, () => {});

/** An HTTP app with no server connected. */
async function startApi(controllers, options) {
  const compiled = await compile(controllers, options);
  const app = compiled.module.createNestApplication({ logger: compiled.logger });
  cleanUp(() => app.close());
  await app.init();
  return { ...compiled, app };
}

describe('consume: false', () => {
  it.each([
    ['no server', startApi],
    ['a server', startWorker],
  ])('declares, publishes, is up and runs nothing, with %s connected', async (_, start) => {
    const broker = await openBroker();
    const [queue, exchange, other] = [broker.name(), broker.name('x'), broker.name()];
    const controllers = [idle({ queue, exchange, dedupe: true }), idle({ name: 'cache', exchange, broadcast: true })];
    const { publisher, server, events } = await start(controllers, { consume: false });
    await server.subscribe({ queue: other, exchange }, () => {});
    await publisher.publish(exchange, 'a', {});
    server.resume();

    const { status, queues } = server.health();
    expect([status, ...Object.values(queues).map(({ state }) => state)].join()).toBe('up,disabled,disabled,disabled');
    for (const name of [queue, other]) {
      await waitFor(() => broker.count(name));
      expect(await broker.info(name)).toMatchObject({ consumerCount: 0, messageCount: 1 });
    }
    expect(await broker.info(Object.keys(queues)[1])).toBeUndefined();
    expect(events.handled).toEqual([]);
  });

  it('still checks the topology under declare: false', async () => {
    const queue = (await openBroker()).name();
    await expect(startApi(idle({ queue }), { consume: false, declare: false })).rejects.toThrow(`the queue '${queue}'`);
  });
});

describe('enabled: false', () => {
  it("keeps one handler's messages for later, while the others run", async () => {
    const broker = await openBroker();
    const [off, on, exchange] = [broker.name(), broker.name(), broker.name('x')];
    const controllers = () => [idle({ name: 'off', queue: off, exchange }), idle({ name: 'on', queue: on, exchange })];
    const first = await startWorker(controllers(), { handlers: { off: { enabled: false } } });
    await first.publisher.publish(exchange, 'a', {});
    await waitFor(() => first.events.handled.length);
    expect(first.server.health()).toMatchObject({ status: 'up', queues: { [off]: { state: 'disabled' } } });

    const second = await startWorker(controllers());
    await waitFor(() => second.events.handled.length);
    expect([first.events.handled, second.events.handled]).toMatchObject([
      [{ handler: 'on' }],
      [{ handler: 'off', attempt: 1 }],
    ]);
  });

  it('is refused for part of a queue, whose messages the rest would take', async () => {
    const controllers = [idle({ name: 'a', queue: 'q', routingKey: 'a', enabled: false }), idle({ queue: 'q' })];
    await expect(compile(controllers)).rejects.toThrow("enabled is false for a, but the others on 'q'");
  });
});

describe('waitForBroker: false', () => {
  it('starts without the broker, says why it is down, and catches up with what was asked meanwhile', async () => {
    const broker = await openBroker();
    const [queue, late, exchange] = [broker.name(), broker.name(), broker.name('x')];
    const proxy = await openProxy();
    proxy.refuse();
    const options = { url: proxy.url, waitForBroker: false, startupTimeoutMs: 1 };
    const { server, publisher, events } = await startWorker(idle({ queue, exchange }), options);
    await server.subscribe({ queue: late, exchange }, () => {});
    const publishing = publisher.publish(exchange, 'a', {});
    await waitFor(() => server.health().reason);
    expect(server.health()).toMatchObject({ status: 'down', queues: { [queue]: { state: 'starting' } } });

    proxy.accept();
    await publishing;
    await waitFor(() => server.health().status === 'up' && events.handled.length === 2);
    expect(server.health()).not.toHaveProperty('reason');
    expect(events.handled.map((event) => event.queue).sort()).toEqual([queue, late].sort());
  });

  it('shows a refused login in health and logs, and closes', async () => {
    const url = Object.assign(new URL(brokerUrl), { password: 'wrong-s3cret' }).href;
    const { server, logs, app } = await startWorker(idle({ queue: 'never.declared' }), { url, waitForBroker: false });
    expect(await waitFor(() => server.health().reason)).toContain('refused the login');
    await app.close();
    expect(logs.join()).toContain('refused the login');
    expect(JSON.stringify([logs, server.health()])).not.toContain('s3cret');
  });

  it('shows a topology that does not fit, serves the other queues, and recovers when it is mended', async () => {
    const broker = await openBroker();
    const [bad, good, exchange] = [broker.name(), broker.name(), broker.name('x')];
    await (await broker.channel()).assertExchange(exchange, 'fanout');
    const controllers = [idle({ queue: bad, exchange: { name: exchange, type: 'topic' } }), idle({ queue: good })];
    const { server, logs, publisher, events } = await startWorker(controllers, { waitForBroker: false });
    await publisher.publish('', good, {});
    await waitFor(() => events.handled.length);
    const lastError = { reason: expect.stringContaining('exists as a fanout exchange') };
    expect(server.health()).toMatchObject({ status: 'down', queues: { [bad]: { state: 'starting', lastError } } });
    expect(logs.join()).toContain('exists as a fanout exchange');

    await (await broker.channel()).deleteExchange(exchange);
    await waitFor(() => server.health().status === 'up');
  });
});

it('asks a url function before each connection', async () => {
  const queue = (await openBroker()).name();
  const [first, second] = [await openProxy(), await openProxy()];
  let current = first.url;
  const { server } = await startWorker(idle({ queue }), { url: async () => current });
  current = second.url;
  await first.stop();
  await waitFor(() => second.sent('consume').length && server.health().status === 'up');
});
