import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { IsPositive } from 'class-validator';
import { firstValueFrom } from 'rxjs';
import { MemoryDedupeStore, PermanentError, TransientError } from '../../lib/index.js';
import { RmqClient, RmqDeadLetters, RmqModule, RmqPublisher, RmqServer } from '../../lib/index.js';
import { RMQ_DRIVER, RmqTestKit } from '../../lib/testing/index.js';
import { handler, recordingLogger } from '../support/app.js';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { latch, range, waitFor } from '../support/wait.js';

const ORDERS = { queue: 'billing', exchange: 'orders', routingKey: 'order.*' };
const results = ({ attempts }) => attempts.map(({ result }) => result);
const oneKey = () => 'key';
const failing = (error) => () => Promise.reject(error);

function kitWith(options) {
  const kit = new RmqTestKit({ timeoutMs: 20_000, ...options });
  cleanUp(() => kit.close());
  return kit;
}

/** The app's own URL is never used. */
function moduleOf(controllers, options = {}) {
  return Test.createTestingModule({
    imports: [RmqModule.forRoot({ url: 'amqp://127.0.0.1:1', ...options })],
    controllers: [controllers].flat(),
  }).setLogger(recordingLogger().logger);
}

describe.each([
  ['in memory', {}],
  ['in memory, counting as 4.3', { counting: '4.3' }],
  ['on RabbitMQ', { url: brokerUrl }],
])('the test kit %s', (_name, kitOptions) => {
  async function start(controllers, options = {}, more = {}) {
    const kit = kitWith({ ...kitOptions, ...more });
    return { kit, app: await kit.startWorker(moduleOf(controllers, options)) };
  }

  it('tells an ack from a dead letter, with the real decoding and validation', async () => {
    class Order {
      @IsPositive() amount: number;
    }
    const seen = [];
    const { kit } = await start(handler(ORDERS, (order, { exchange }) => void seen.push([order, exchange]), Order));
    const deliver = (payload) => kit.deliver('orders', 'order.created', payload, { contentType: 'application/json' });

    expect(await deliver({ amount: 1 })).toMatchObject({ outcome: 'acked', queue: 'billing', reason: undefined });
    expect(await deliver({ amount: -1 })).toMatchObject({
      outcome: 'dead-lettered',
      reason: expect.stringContaining('amount'),
    });
    expect((await deliver('{"amo')).reason).toContain('not valid JSON');
    expect(seen).toEqual([[expect.any(Order), 'orders']]);
    expect((await kit.take('billing.dead')).map(({ payload }) => payload)).toEqual([
      { amount: -1 },
      Buffer.from('{"amo'),
    ]);
    await expect(kit.deliver('orders', 'typo', {})).rejects.toMatchObject({ code: 'unroutable' });
  });

  it.each([{}, { annotate: true }, { queueType: 'classic' }, { orderBy: oneKey }])(
    'runs five retries over six minutes without waiting, with %p',
    async (options) => {
      const error = new TransientError('gateway down');
      const run = jest.fn(failing(error));
      const { kit } = await start(handler({ ...ORDERS, ...options }, run));
      const fate = await kit.deliver('orders', 'order.created', {});
      expect(fate).toMatchObject({ outcome: 'dead-lettered', reason: expect.stringContaining('gateway down'), error });
      expect(fate.attempts.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4, 5, 6]);
      expect(fate.attempts.map(({ delayMs }) => delayMs)).toEqual([0, 1_000, 10_000, 60_000, 300_000, undefined]);
      expect(run).toHaveBeenCalledTimes(6);
      expect(await kit.take('billing.dead')).toHaveLength(1);
      expect(kit.published).toEqual([]);
    },
  );

  it('bounds retries that have no wait', async () => {
    const { kit } = await start(handler({ ...ORDERS, backoffMs: 0, maxRetries: 3 }, failing(new Error('again'))));
    expect(results(await kit.deliver('orders', 'order.created', {}))).toEqual([
      'retry',
      'retry',
      'retry',
      'deadLetter',
    ]);
  });

  it('lets each retry go only when the clock reaches it', async () => {
    const { kit } = await start(handler({ ...ORDERS, backoffMs: [100, 500], maxRetries: 3 }, failing(new Error('no'))));
    const early = await kit.publish('orders', 'order.created', {});
    await kit.advance(60);
    const late = await kit.publish('orders', 'order.created', {});
    const runsAfter = async (ms) => {
      await kit.advance(ms);
      return [kit.attempts(early).length, kit.attempts(late).length];
    };
    expect(await runsAfter(39)).toEqual([1, 1]);
    expect(await runsAfter(1)).toEqual([2, 1]);
    expect(await runsAfter(60)).toEqual([2, 2]);
    expect(await runsAfter(999)).toEqual([4, 3]);
    expect((await kit.fate(early)).outcome).toBe('dead-lettered');
  });

  it('is idle while ordered messages wait behind a retry', async () => {
    const seen = [];
    const { kit } = await start(
      handler({ ...ORDERS, orderBy: oneKey, backoffMs: 1_000, prefetch: 2 }, ({ n }, { attempt }) => {
        if (n === 0 && attempt === 1) throw new TransientError('once');
        seen.push(n);
      }),
    );
    for (const n of range(4)) await kit.publish('orders', 'order.created', { n });
    await kit.advance(999);
    expect(seen).toEqual([]);
    await kit.advance(1);
    expect(seen).toEqual([0, 1, 2, 3]);
  });

  it('is idle only when a chain of handlers has ended, and shows what they published', async () => {
    const { kit, app } = await start(
      handler(ORDERS, ({ n }) => {
        const key = n < 30 ? 'order.next' : 'done';
        void app.get(RmqPublisher).publish('orders', key, { n: n + 1 }, { headers: { from: n } });
      }),
    );
    await kit.addQueue('shipping', { exchange: 'orders', routingKey: 'done' });
    await kit.publish('orders', 'order.created', { n: 0 });
    await kit.idle();
    expect(kit.published).toHaveLength(31);
    const last = { exchange: 'orders', routingKey: 'done', payload: { n: 31 }, headers: { from: 30 } };
    expect(kit.published.at(-1)).toMatchObject(last);
    expect(await kit.take('shipping')).toMatchObject([last]);

    await expect(app.get(RmqPublisher).publish('orders', 'nobody', {})).rejects.toMatchObject({ code: 'unroutable' });
    expect(kit.published).toHaveLength(31);
  });

  it('waits for batches, and not for a paused queue', async () => {
    const seen = [];
    const { kit, app } = await start(handler({ ...ORDERS, batch: { size: 10 } }, (batch) => void seen.push(...batch)));
    await app.get(RmqServer).pause();
    for (const n of range(3)) await kit.publish('orders', 'order.created', n);
    await kit.idle();
    expect(seen).toEqual([]);
    app.get(RmqServer).resume();
    await kit.idle();
    expect(seen).toEqual([0, 1, 2]);
  });

  it('serves calls in a hybrid app', async () => {
    const kit = kitWith(kitOptions);
    const app = await kit.startHybrid(moduleOf(handler({ queue: 'sums', routingKey: 'add' }, ([a, b]) => a + b)));
    expect(await firstValueFrom(app.get(RmqClient).to({ queue: 'sums' }).send('add', [1, 2]))).toBe(3);
    await kit.idle();
    expect(kit.published.map(({ routingKey }) => routingKey)).toEqual(['sums']);
  });

  it('asks which queue is meant where a message reaches two', async () => {
    const { kit } = await start([
      handler(ORDERS, () => {}),
      handler({ ...ORDERS, queue: 'audit' }, failing(new PermanentError('no'))),
    ]);
    const id = await kit.publish('orders', 'order.created', {});
    expect((await kit.fate(id, { queue: 'billing' })).outcome).toBe('acked');
    expect((await kit.fate(id, { queue: 'audit' })).outcome).toBe('dead-lettered');
    await expect(kit.fate(id)).rejects.toThrow('pass { queue }');
  });

  it.each([
    [false, ['handled', 'handled']],
    [true, ['handled', 'duplicate']],
  ])('redelivers finished work whose ack is lost (dedupe: %s)', async (dedupe, expected) => {
    const redelivered = [];
    const { kit } = await start(
      handler({ ...ORDERS, dedupe }, (_order, delivery) => void redelivered.push(delivery.redelivered)),
      { dedupeStore: new MemoryDedupeStore() },
    );
    kit.loseNextAck();
    expect(results(await kit.deliver('orders', 'order.created', {}, { messageId: 'one' }))).toEqual(expected);
    expect(redelivered).toEqual(dedupe ? [false] : [false, true]);
    expect(results(await kit.deliver('orders', 'order.created', {}, { messageId: 'one' }))).toEqual([expected[1]]);
  });

  it('drops the connection under a running handler', async () => {
    const signals = [];
    const { kit } = await start(
      handler(ORDERS, (_order, { signal }) => {
        if (signals.push(signal) === 1) return new Promise((resolve) => signal.addEventListener('abort', resolve));
      }),
    );
    const id = await kit.publish('orders', 'order.created', {});
    await waitFor(() => signals.length);
    await kit.dropConnections();
    expect(await kit.fate(id)).toMatchObject({ outcome: 'acked', attempts: [{ attempt: 1 }] });
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
  });

  it.each([{}, { orderBy: oneKey }])('finds a message that kills each fresh app, with %p', async (options) => {
    const kit = kitWith(kitOptions);
    const ended = [];
    let death;
    const controller = handler({ ...ORDERS, ...options }, async ({ n }, { signal }) => {
      if (n === 1) death.open({ crashed: kit.crash() });
      await Promise.resolve();
      if (!signal.aborted) ended.push(n);
    });
    await (await kit.startWorker(moduleOf(controller))).close();
    for (const n of range(4)) await kit.publish('orders', 'order.created', { n }, { messageId: `m${n}` });

    const fates = Promise.all(range(4).map((n) => kit.fate(`m${n}`)));
    let crashes = 0;
    for (; crashes < 10; crashes++) {
      death = latch();
      const starting = kit.startWorker(moduleOf(controller));
      const { crashed } = await Promise.race([death.opened, fates]);
      await Promise.all([starting, crashed]);
      if (!crashed) break;
    }
    expect((await fates).map(({ outcome }) => outcome)).toEqual(['acked', 'dead-lettered', 'acked', 'acked']);
    expect((await kit.fate('m1')).reason).toContain('the process died');
    expect(new Set(ended)).toEqual(new Set([0, 2, 3]));
    expect(crashes).toBeGreaterThan(2);
    expect(crashes).toBeLessThanOrEqual(6);
  });

  it('keeps the count of attempts across a crash during a wait', async () => {
    const controller = handler({ ...ORDERS, maxRetries: 2 }, failing(new Error('no')));
    const { kit } = await start(controller);
    const id = await kit.publish('orders', 'order.created', {});
    await kit.idle();
    await kit.crash();
    await kit.startWorker(moduleOf(controller));
    await kit.advance(1_000);
    expect((await kit.fate(id)).attempts.map(({ attempt }) => attempt)).toEqual([1, 2, 3]);
  });

  it('gives a replayed dead letter a new fate', async () => {
    const run = jest
      .fn<any>()
      .mockRejectedValueOnce(new PermanentError('a'))
      .mockRejectedValueOnce(new PermanentError('b'));
    const { kit, app } = await start(handler(ORDERS, run));
    await kit.deliver('orders', 'order.created', {});
    const { messageId } = await kit.deliver('orders', 'order.created', {});
    const deadLetters = app.get(RmqDeadLetters);
    expect((await deadLetters.list('billing')).total).toBe(2);
    await deadLetters.replay('billing', { id: messageId });
    expect(await kit.fate(messageId)).toMatchObject({ outcome: 'acked', attempts: [{ attempt: 1 }] });
    expect(await kit.take('billing.dead')).toHaveLength(1);
  });

  it('follows replicas, and the named modules of a hybrid app', async () => {
    const runs = [0, 0];
    const replica = (at) => handler({ ...ORDERS, prefetch: 1 }, () => void runs[at]++);
    const { kit } = await start(replica(0));
    const url = 'amqp://127.0.0.1:1';
    await kit.startHybrid(
      Test.createTestingModule({
        imports: [RmqModule.forRoot({ url }), RmqModule.forRoot({ url, name: 'other' })],
        controllers: [replica(1), handler({ queue: 'audit', broker: 'other' }, () => {})],
      }),
    );
    await Promise.all(range(20).map((n) => kit.publish('orders', 'order.created', n)));
    await kit.idle();
    expect(runs[0] + runs[1]).toBe(20);
    expect(runs).not.toContain(0);
    expect((await kit.deliver('', 'audit', {})).outcome).toBe('acked');
  });

  it('runs an app that may not declare, once its definitions are imported', async () => {
    const kit = kitWith(kitOptions);
    const builder = moduleOf(handler({ ...ORDERS, maxRetries: 2 }, failing(new Error('no'))), { declare: false });
    await kit.startWorker(builder, (app) => kit.declare(app.get(RmqServer).definitions()));
    expect(results(await kit.deliver('orders', 'order.created', {}))).toEqual(['retry', 'retry', 'deadLetter']);
  });

  it("leaves waits to the broker's TTL on a running clock", async () => {
    const reasons = [];
    const { kit } = await start(
      handler({ ...ORDERS, backoffMs: 30 }, (_order, { attempt, headers }) => {
        if (attempt === 1) throw new TransientError('once');
        reasons.push(headers['x-death'][0].reason);
      }),
      {},
      { clock: 'running' },
    );
    await kit.publish('orders', 'order.created', {});
    await kit.idle();
    expect(reasons).toEqual(['expired']);
    await expect(kit.advance(1)).rejects.toThrow('runs by itself');
  });
});

describe('a wait that times out', () => {
  it('names the handlers that run and the messages that wait', async () => {
    const kit = kitWith({ timeoutMs: 200 });
    const held = latch();
    cleanUp(held.open);
    await kit.startWorker(
      moduleOf(handler(ORDERS, ({ hang }) => (hang ? held.opened : Promise.reject(new Error('gateway down'))))),
    );
    await kit.publish('orders', 'order.created', {}, { messageId: 'failing' });
    await expect(kit.fate('failing')).rejects.toThrow(/failing of billing waits for a retry.*advance.*gateway down/);
    await kit.publish('orders', 'order.created', { hang: true }, { messageId: 'stuck' });
    await expect(kit.idle()).rejects.toThrow(/billing still running: 1\n.*message stuck of billing is held/);
    await expect(kit.fate('unknown')).rejects.toThrow('no handler has received message unknown');
  });
});

describe('setting the kit up', () => {
  it('follows an app that the test starts by itself', async () => {
    const kit = kitWith({});
    const builder = moduleOf(handler(ORDERS, failing(new PermanentError('refused'))));
    const module = await builder.overrideProvider(RMQ_DRIVER).useValue(kit).compile();
    const app = module.createNestMicroservice({ strategy: module.get(RmqServer) });
    kit.watch(app);
    await app.listen();
    expect((await kit.deliver('orders', 'order.created', {})).reason).toContain('refused');
  });

  it('names each mistake and its fix', async () => {
    const kit = kitWith({});
    const module = await moduleOf([]).compile();
    expect(() => kit.watch(module)).toThrow('overrideProvider(RMQ_DRIVER)');
    await expect(kit.startWorker(module as any)).rejects.toThrow('without calling compile()');
    await expect(kit.startWorker(Test.createTestingModule({}))).rejects.toThrow('no RmqModule');
    await expect(kit.advance(NaN)).rejects.toThrow('pass milliseconds');
    await expect(kit.take('typo')).rejects.toThrow('addQueue()');
    expect(() => new RmqTestKit({ clock: 'fast' } as any)).toThrow('clock');
    expect(() => new RmqTestKit({ url: brokerUrl, counting: '4.3' })).toThrow('counting is for the broker in memory');
    expect(() => new RmqTestKit({ url: 'http://user:secret@host' })).toThrow(/^(?!.*secret).*url/s);
  });
});

describe('kits on one RabbitMQ', () => {
  it('see nothing of each other, and leave nothing behind', async () => {
    const broker = await openBroker();
    const kits = [kitWith({ url: brokerUrl }), kitWith({ url: brokerUrl })];
    const options = { queue: 'billing', exchange: 'amq.topic', maxRetries: 1, backoffMs: 100 };
    for (const kit of kits) await kit.startWorker(moduleOf(handler(options, failing(new Error('no')))));
    await Promise.all(kits.map((kit, n) => kit.deliver('amq.topic', 'key', n)));
    for (const [n, kit] of kits.entries()) expect(await kit.take('billing.dead')).toMatchObject([{ payload: n }]);

    const { prefix } = (kits[0] as any).broker;
    const existing = async () => {
      const found = [];
      for (const name of ['billing', 'billing.dead', 'billing.suspect', 'billing.wait.100']) {
        if (await broker.info(prefix + name)) found.push(name);
      }
      for (const name of ['amq.topic', 'billing.dead']) {
        if (await (await broker.channel()).checkExchange(prefix + name).catch(() => false)) found.push(name);
      }
      return found;
    };
    expect(await existing()).toHaveLength(6);
    await kits[0].close();
    expect(await existing()).toEqual([]);
  });
});

describe("with Jest's fake timers", () => {
  afterEach(() => void jest.useRealTimers());

  it.each([
    ['in memory', {}, {}],
    ['on RabbitMQ', { url: brokerUrl }, { doNotFake: ['nextTick', 'setImmediate'] }],
  ])('runs %s', async (_name, kitOptions, timers: any) => {
    jest.useFakeTimers(timers);
    const kit = kitWith({ ...kitOptions, timeoutMs: 'url' in kitOptions ? 20_000 : 1_000 });
    await kit.startWorker(moduleOf(handler(ORDERS, failing(new Error('no')))));
    expect((await kit.deliver('orders', 'order.created', {})).attempts).toHaveLength(6);
    await kit.dropConnections();
    expect((await kit.deliver('orders', 'order.created', {})).attempts).toHaveLength(6);
    if (!('url' in kitOptions)) await expect(kit.fate('unknown')).rejects.toThrow('Still pending');
    await kit.close();
  });
});
