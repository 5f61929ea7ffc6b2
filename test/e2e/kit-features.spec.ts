import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { z } from 'zod';
import { DeferError, defineMessage, MemoryRateLimitStore, PermanentError, TransientError } from '../../lib/index.js';
import { RmqDeadLetters, RmqHandler, RmqModule, RmqOutbox, RmqPublisher, RmqServer } from '../../lib/index.js';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { RmqTestKit } from '../../lib/testing/index.js';
import { handler, recordingLogger } from '../support/app.js';
import { brokerUrl } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { inTransaction, useSchema } from '../support/database.js';
import { range } from '../support/wait.js';

const ORDERS = { queue: 'billing', exchange: 'orders', routingKey: 'order.*' };
const database = useSchema();
const MINUTE = 60_000;
const results = ({ attempts }) => attempts.map(({ result }) => result);

function kitWith(options = {}) {
  const kit = new RmqTestKit({ timeoutMs: 20_000, ...options });
  cleanUp(() => kit.close());
  return kit;
}

function moduleOf(controllers, options = {}, providers = []) {
  return Test.createTestingModule({
    imports: [RmqModule.forRoot({ url: 'amqp://127.0.0.1:1', ...options })],
    controllers: [controllers].flat(),
    providers,
  }).setLogger(recordingLogger().logger);
}

describe("a hybrid app's global pipe, under the kit", () => {
  const refuseAll = (app) => app.useGlobalPipes({ transform: () => Promise.reject(new PermanentError('refused')) });
  const bootstrap = (options?) => (app) =>
    refuseAll(app).connectMicroservice({ strategy: app.get(RmqServer) }, options);

  it.each([
    ['is skipped, as with the documented bootstrap', refuseAll, undefined, 'acked'],
    ['runs where the test asks for inheritAppConfig', refuseAll, { inheritAppConfig: true }, 'dead-lettered'],
    [
      "runs where the app's own bootstrap inherits it",
      bootstrap({ inheritAppConfig: true }),
      undefined,
      'dead-lettered',
    ],
    ["is skipped where the app's own bootstrap does not", bootstrap(), { inheritAppConfig: true }, 'acked'],
  ])('%s', async (_name, configure, options, outcome) => {
    const kit = kitWith();
    await kit.startHybrid(moduleOf(handler(ORDERS, () => {})), configure, options);
    expect((await kit.deliver('orders', 'order.created', {})).outcome).toBe(outcome);
  });
});

describe.each([
  ['in memory', {}],
  ['on RabbitMQ', { url: brokerUrl }],
])('the test kit %s', (_name, kitOptions) => {
  async function start(controllers, options = {}) {
    const kit = kitWith(kitOptions);
    return { kit, app: await kit.startWorker(moduleOf(controllers, options)) };
  }

  it('has the reason of a dead letter ready, and keeps notes out of what was published', async () => {
    const { kit, app } = await start(handler(ORDERS, () => Promise.reject(new PermanentError('no such card'))));
    await kit.deliver('orders', 'order.created', {});
    expect(JSON.stringify(await app.get(RmqDeadLetters).list('billing'))).toContain('no such card');
    expect(kit.published).toEqual([]);
  });

  it.each([
    ['retry', {}, TransientError],
    ['deferred', {}, DeferError],
    ['deferred', { orderBy: () => 'key' }, DeferError],
    ['retry', { queueArguments: { 'x-max-length': 10 } }, TransientError],
  ])('brings a message back on its clock after %s, with %p', async (result, options, Failure) => {
    const retryAfterMs = 2 * MINUTE + 1_500;
    const run = jest.fn<any>().mockRejectedValueOnce(new Failure('later', { retryAfterMs }));
    const { kit } = await start(handler({ ...ORDERS, ...options }, run));
    const id = await kit.publish('orders', 'order.created', {});
    await kit.advance(retryAfterMs - 1);
    expect(run).toHaveBeenCalledTimes(1);
    await kit.advance(1);
    expect(results(await kit.fate(id))).toEqual([result, 'handled']);
    expect(kit.published).toEqual([]);
  });

  it('publishes a delayed message when its clock gets there', async () => {
    const { kit, app } = await start(
      handler(ORDERS, () => {}),
      { delayQueue: 'later' },
    );
    const publish = (routingKey, options) => app.get(RmqPublisher).publish('orders', routingKey, {}, options);
    await publish('order.expire', { messageId: 'slow', delayMs: 30 * MINUTE });
    await publish('typo', { messageId: 'astray', deliverAt: new Date(kit.now() + MINUTE) });

    await kit.advance(30 * MINUTE - 1);
    expect(await kit.fate('astray')).toMatchObject({ outcome: 'dead-lettered', queue: 'later' });
    expect(kit.published).toEqual([]);
    await kit.advance(1);
    expect(await kit.fate('slow')).toMatchObject({ outcome: 'acked', queue: 'billing' });
    expect(kit.published).toMatchObject([{ exchange: 'orders', routingKey: 'order.expire', messageId: 'slow' }]);
    await expect(kit.publish('orders', 'order.x', {}, { delayMs: 100 } as any)).rejects.toThrow('advance()');
  });

  it('takes a contract', async () => {
    const contract = (routingKey) =>
      defineMessage({ exchange: 'orders', routingKey, schema: z.object({ n: z.number() }) });
    const [Created, Paid] = [contract('order.created'), contract('order.paid')];
    const { kit, app } = await start(
      handler({ queue: 'billing', message: Created }, (order) => app.get(RmqPublisher).publish(Paid, order)),
    );
    await kit.addQueue('shipping', { exchange: 'orders', routingKey: 'order.paid' });
    expect((await kit.deliver(Created, { n: 1 }, { queue: 'billing', messageId: 'one' })).messageId).toBe('one');
    expect([kit.publishedAs(Created), kit.publishedAs(Paid)]).toMatchObject([[], [{ payload: { n: 1 } }]]);
    await expect(kit.publish(Created, { n: 'one' } as any)).rejects.toMatchObject({ code: 'invalid' });
  });

  it('follows a subscription, and still closes the app after it', async () => {
    const { kit, app } = await start([]);
    const server = app.get(RmqServer);
    const run = jest.fn<any>().mockRejectedValueOnce(new Error('once'));
    const subscription = await server.subscribe({ name: 'tenant', queue: 'tenant', backoffMs: MINUTE }, run);
    expect(results(await kit.deliver('', 'tenant', {}))).toEqual(['retry', 'handled']);
    await subscription.close();
    await kit.publish('', 'tenant', {});
    await kit.idle();
    expect(await kit.take('tenant')).toHaveLength(1);
    await kit.close();
    expect(server.health().publishing).toBe('disconnected');
  });

  it('is idle beside an app that consumes nothing, and hands its messages to a worker', async () => {
    const controller = handler(ORDERS, () => {});
    const kit = kitWith(kitOptions);
    await kit.startHybrid(moduleOf(controller, { consume: false }));
    const id = await kit.publish('orders', 'order.created', {});
    await kit.idle();
    expect(kit.attempts(id)).toEqual([]);
    await kit.startWorker(moduleOf(controller, { waitForBroker: false }));
    await kit.idle();
    expect(kit.attempts(id)).toHaveLength(1);
  });

  it('retries a broadcast on its clock, and tells that it was dropped', async () => {
    const options = { exchange: 'cache', broadcast: true, maxRetries: 1, backoffMs: MINUTE };
    const { kit } = await start(handler(options, () => Promise.reject(new Error('no'))));
    const fate = await kit.deliver('cache', 'drop', {});
    expect([fate.outcome, results(fate)]).toEqual(['dropped', ['retry', 'dropped']]);
  });

  it('hands a broadcast to every app', async () => {
    const run = jest.fn();
    const controller = handler({ exchange: 'cache', broadcast: true }, run);
    const { kit } = await start(controller);
    await kit.startWorker(moduleOf(controller));
    const id = await kit.publish('cache', 'drop', {});
    await kit.idle();
    expect([run.mock.calls.length, results({ attempts: kit.attempts(id) })]).toEqual([2, ['handled', 'handled']]);
  });

  it('runs a handler on a provider, and is idle beside one that is turned off', async () => {
    @Injectable()
    class Shop {
      @RmqHandler(ORDERS)
      bill() {}

      @RmqHandler({ ...ORDERS, queue: 'shipping', enabled: false })
      ship() {}
    }
    const kit = kitWith(kitOptions);
    await kit.startHybrid(moduleOf([], {}, [Shop]));
    expect(await kit.deliver('orders', 'order.created', {})).toMatchObject({ outcome: 'acked', queue: 'billing' });
    await kit.idle();
    expect(await kit.take('shipping')).toHaveLength(1);
  });

  it('dead-letters a message that is deferred for longer than a day', async () => {
    const { kit } = await start(
      handler(ORDERS, () => Promise.reject(new DeferError('later', { retryAfterMs: 360 * MINUTE }))),
    );
    const fate = await kit.deliver('orders', 'order.created', {});
    expect([fate.outcome, results(fate).at(0)]).toEqual(['dead-lettered', 'deferred']);
  });

  it('is idle only when the outbox of an app that consumes nothing has reached a worker', async () => {
    const pool = database.newPool();
    const run = jest.fn();
    const { kit } = await start(handler(ORDERS, run));
    const outbox = new PostgresOutbox(pool, { table: database.newTable() });
    const api = await kit.startHybrid(moduleOf([], { consume: false, outbox }));
    await inTransaction(pool, (tx) => api.get(RmqOutbox).publish(tx, 'orders', 'order.created', { n: 1 }));
    await kit.idle();
    expect(kit.published).toMatchObject([{ payload: { n: 1 } }]);
    expect(run).toHaveBeenCalledTimes(1);
  });

  it('gets every message through a rate limit', async () => {
    const rateLimit = { max: 100, perMs: 1_000, key: () => 'tenant' };
    const run = jest.fn();
    const { kit } = await start(handler({ ...ORDERS, rateLimit }, run), { rateLimitStore: new MemoryRateLimitStore() });
    await Promise.all(range(70).map((n) => kit.publish('orders', 'order.created', n)));
    await kit.advance(MINUTE);
    expect(run).toHaveBeenCalledTimes(70);
    expect(kit.published).toEqual([]);
  });

  it('follows the messages that a pause hands back', async () => {
    const { kit, app } = await start(
      handler({ ...ORDERS, batch: { size: 10, waitMs: 50 }, validate: false }, () => {}),
    );
    const ids = await Promise.all(range(3).map((n) => kit.publish('orders', 'order.created', n)));
    await app.get(RmqServer).pause();
    await kit.idle();
    app.get(RmqServer).resume();
    for (const id of ids) expect(results(await kit.fate(id))).toEqual(['handled']);
    expect(kit.published).toEqual([]);
  });

  it('relays an outbox, and its delayed rows on the clock', async () => {
    const table = database.newTable();
    const pool = database.newPool();
    const bill = async () => {
      const client = await pool.connect();
      await client.query('BEGIN');
      await app.get(RmqOutbox).publish(client, '', 'mail', 'receipt');
      await app.get(RmqOutbox).publish(client, '', 'mail', 'survey', { delayMs: 30 * MINUTE });
      await client.query('COMMIT').finally(() => client.release());
    };
    const { kit, app } = await start(handler(ORDERS, bill), { outbox: new PostgresOutbox(pool, { table }) });
    const payloads = () => kit.published.map(({ payload }) => payload);
    await kit.addQueue('mail');

    await kit.deliver('orders', 'order.created', {});
    expect(payloads()).toEqual(['receipt']);
    await kit.advance(30 * MINUTE - 1);
    expect(payloads()).toEqual(['receipt']);
    await kit.advance(1);
    expect(payloads()).toEqual(['receipt', 'survey']);
  });
});

it('says that a rate limit runs in real time, when a wait for it times out', async () => {
  const kit = kitWith({ timeoutMs: 1_000 });
  const controller = handler({ ...ORDERS, rateLimit: { max: 1, perMs: MINUTE } }, () => {});
  await kit.startWorker(moduleOf(controller, { rateLimitStore: new MemoryRateLimitStore() }));
  await kit.deliver('orders', 'order.created', 1);
  await expect(kit.deliver('orders', 'order.created', 2)).rejects.toThrow('rateLimit and batch.waitMs use real time');
});
