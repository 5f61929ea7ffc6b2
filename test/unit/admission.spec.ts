import { setImmediate as turn } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { Batcher } from '../../lib/consume/admission/batcher.js';
import { ConcurrencyLimit } from '../../lib/consume/admission/concurrency-limit.js';
import { KeyOrder } from '../../lib/consume/admission/key-order.js';
import { RateLimiter } from '../../lib/consume/admission/rate-limiter.js';
import { routeOf } from '../../lib/consume/admission/route.js';
import { fakeHandler, fakeJob } from '../support/deliveries.js';
import { range, waitFor } from '../support/wait.js';

const routed = (handler, payload, bytes = 0) => {
  const job = fakeJob();
  job.route = routeOf(job.delivery, { handler, payload, pattern: '', request: undefined, bytes }, handler);
  return job;
};
const payloadOf = (job) => job.route.reading.payload;

describe('KeyOrder', () => {
  const handler = fakeHandler({ orderBy: ({ key }) => key });

  it('runs one job of a key at a time, in order, whenever they end', async () => {
    const property = fc.property(
      fc.array(fc.nat(3), { maxLength: 40 }),
      fc.iterator(fc.nat(), { minLength: Infinity }),
      (keys, picks) => {
        const [running, started] = [[], []];
        const order = new KeyOrder((job) => {
          expect(running.map((other) => payloadOf(other).key)).not.toContain(payloadOf(job).key);
          running.push(job);
          started.push(payloadOf(job));
        });
        for (const [n, key] of keys.entries()) order.add(routed(handler, { key, n }));
        while (running.length) order.release(running.splice(picks.next().value % running.length, 1)[0]);
        expect(started.toSorted((a, b) => a.key - b.key)).toEqual(
          keys.map((key, n) => ({ key, n })).sort((a, b) => a.key - b.key),
        );
      },
    );
    await fc.assert(property, { seed: 3 });
  });

  it('gets through 50,000 jobs of one key that each end at once', () => {
    const first = routed(handler, { key: 1 });
    let passed = 0;
    const order = new KeyOrder((job) => job !== first && (passed++, order.release(job)));
    for (const job of [first, ...range(50_000).map(() => routed(handler, { key: 1 }))]) order.add(job);
    order.release(first);
    expect(passed).toBe(50_000);
  });
});

describe('ConcurrencyLimit', () => {
  function limitOf(concurrency, mayStart = (_) => true) {
    const started = [];
    const limit = new ConcurrencyLimit(concurrency, { mayStart, start: (job) => started.push(job) });
    limit.isHalted = false;
    return { limit, started };
  }

  it('starts in order of arrival as slots come free, a reservation first', async () => {
    const { limit, started } = limitOf(2);
    const jobs = range(4).map(() => fakeJob());
    for (const job of jobs.slice(0, 3)) limit.add(job);
    const reserving = limit.reserve();
    limit.free();
    (await reserving).use(jobs[3]);
    expect(started).toEqual([jobs[0], jobs[1], jobs[3]]);
    expect(limit.takeWaiting()).toEqual([jobs[2]]);
  });

  it('lets a request pass events that are held', () => {
    const { limit, started } = limitOf(2, ({ delivery }) => !!delivery.message.properties.replyTo);
    const request = fakeJob({ properties: { replyTo: 'caller' } });
    for (const job of [fakeJob(), request]) limit.add(job);
    expect([started, limit.waiting]).toEqual([[request], 1]);
  });
});

describe('Batcher', () => {
  function batcherOf() {
    const [batches, invalid] = [[], []];
    const next = (job) => batches.push(job.takeApart().length);
    return {
      batches,
      invalid,
      batcher: new Batcher({ next, onInvalid: (_, error) => invalid.push(error), onChecked() {} }),
    };
  }
  const batch = { size: 3, waitMs: 60_000 };

  it('passes on full batches, and leaves out an invalid member', async () => {
    const { batcher, batches, invalid } = batcherOf();
    const handler = { ...fakeHandler({ batch }), checkMember: (n) => (n === 1 ? Promise.reject('invalid') : n) };
    for (const n of range(5)) batcher.add(routed(handler, n));
    expect(batcher.checking).toBe(1);
    await turn();
    batcher.flush();
    expect([batches, invalid, batcher.checking]).toEqual([[3, 1], ['invalid'], 0]);
  });

  it('closes a batch early at the cap on bytes, and keeps no inflated body meanwhile', () => {
    const { batcher, batches } = batcherOf();
    const handler = fakeHandler({ batch });
    const jobs = range(2).map((n) => routed(handler, n, 16 * 2 ** 20));
    for (const job of jobs) batcher.add(job);
    expect([batches, jobs[0].route.reading]).toEqual([[2], undefined]);
  });
});

describe('RateLimiter', () => {
  function limiterOf(rateLimit, reserve) {
    const [started, postponed] = [[], []];
    const handler = fakeHandler({ rateLimit });
    const limiter = new RateLimiter(
      { name: 'q', handlers: [handler] },
      { reserve },
      {
        next() {},
        reserve: async () => ({ startsNow: () => true, use: (job) => started.push(payloadOf(job)), release() {} }),
        mayPostpone: () => true,
        postpone: (_, ms) => postponed.push(ms),
        onStoreError() {},
      },
    );
    return { limiter, started, postponed, add: (payload) => limiter.add(routed(handler, payload)) };
  }

  it('starts only what the store grants', async () => {
    let asked = 0;
    const reserve = async () => ({ startsInMs: ++asked === 1 ? [0] : [], nextInMs: 60_000 });
    const { limiter, started, add } = limiterOf({ max: 1, perMs: 60_000 }, reserve);
    range(3).forEach(add);
    await waitFor(() => asked === 2);
    expect([started, limiter.takeWaiting().length]).toEqual([[0], 2]);
  });

  it("sends a busy key's surplus to the broker, to come back one gap apart", () => {
    const { limiter, postponed, add } = limiterOf(
      { max: 1, perMs: 100_000, key: () => 'a' },
      () => new Promise(() => {}),
    );
    range(4).forEach(add);
    expect(postponed.map((ms) => Math.round(ms / 10_000))).toEqual([
      expect.any(Number),
      ...[1, 2].map((gaps) => Math.round(postponed[0] / 10_000 + 9 * gaps)),
    ]);
    expect(limiter.takeWaiting()).toHaveLength(1);
  });
});
