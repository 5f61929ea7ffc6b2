import { describe, expect, it } from '@jest/globals';
import { BadRequestException, HttpException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import * as fc from 'fast-check';
import { optimalPrefetch, PermanentError, PublishError, TransientError } from '../../lib/index.js';
import { Chain, Chained } from '../../lib/collections/chain.js';
import { diagnose } from '../../lib/policy/classify.js';
import { Fifo } from '../../lib/collections/fifo.js';
import { reasonOf } from '../../lib/common/reason.js';

const seeded = { seed: 7, numRuns: 500 };
const refused = Object.assign(new Error('connect'), { code: 'ECONNREFUSED' });

describe('diagnose', () => {
  it.each([
    new PermanentError('x', { cause: new TransientError('y') }),
    new Error('wrapped', { cause: new PermanentError('x') }),
    new RpcException('x'),
    new BadRequestException(),
    new PublishError('unroutable', 'x'),
    new TypeError('x'),
    new ReferenceError('x'),
    new RangeError('x'),
  ])('calls %s permanent', (error) => expect(diagnose(error).permanent).toBe(true));

  it.each([
    new TransientError('x', { cause: new PermanentError('y') }),
    new TypeError('fetch failed', { cause: refused }),
    new TypeError('fetch failed', { cause: new AggregateError([refused]) }),
    new HttpException('x', 408),
    new HttpException('x', 429),
    new HttpException('x', 503),
    new PublishError('timeout', 'x'),
    new Error('x'),
    'a string',
    null,
  ])('calls %s transient', (error) => expect(diagnose(error).permanent).toBe(false));

  it('gives classify the first word', () => {
    expect(diagnose(new PermanentError('x'), () => 'transient').permanent).toBe(false);
    expect(diagnose(new PermanentError('x'), () => undefined).permanent).toBe(true);
  });

  it('ends on a cycle of causes', () => {
    const error: any = new Error('loop');
    error.cause = error;
    expect([diagnose(error).permanent, reasonOf(error)]).toEqual([false, 'Error: loop']);
  });

  it("keeps instanceof exact for users' subclasses", () => {
    class Declined extends PermanentError {}
    expect(new Declined() instanceof PermanentError).toBe(true);
    expect(new PermanentError() instanceof Declined).toBe(false);
    expect(new PermanentError() instanceof TransientError).toBe(false);
  });
});

describe('reasonOf', () => {
  it('is one printable line of bounded length, for anything thrown', async () => {
    const thrown = fc.oneof(
      fc.anything(),
      fc.string({ unit: 'binary', maxLength: 3_000, size: 'max' }).map((text) => new Error(text)),
    );
    const property = fc.property(thrown, (error) => {
      expect(reasonOf(error)).toMatch(/^\P{Cc}{0,1000}$/u);
    });
    await fc.assert(property, { ...seeded, numRuns: 100 });
  });

  it('masks passwords in URLs', () => {
    expect(reasonOf(new Error('no postgres://app:s3cr@t@db/x'))).toBe('Error: no postgres://app:***@db/x');
  });
});

describe('optimalPrefetch', () => {
  it('adds what is in transit to the concurrency', () => {
    expect(optimalPrefetch({ concurrency: 50, roundTripMs: 10, handlingMs: 50 })).toBe(60);
  });

  it('stays within its caps', async () => {
    const inputs = fc.record({
      concurrency: fc.integer({ min: 1, max: 5_000 }),
      roundTripMs: fc.nat(500),
      handlingMs: fc.nat(500),
      messageBytes: fc.nat(2 ** 24),
    });
    const property = fc.property(inputs, (given) => {
      const window = optimalPrefetch(given);
      expect(Number.isInteger(window) && window >= 1 && window <= 2_048).toBe(true);
      expect(window * given.messageBytes).toBeLessThanOrEqual(32 * 2 ** 20);
    });
    await fc.assert(property, seeded);
  });
});

it('Fifo behaves as an array does, across its compactions', async () => {
  const property = fc.property(fc.array(fc.integer({ min: -1_500, max: 1_500 }), { maxLength: 8 }), (moves) => {
    const [fifo, model, taken, expected] = [new Fifo(), [], [], []];
    let next = 0;
    for (const move of moves) {
      for (let n = 0; n < move; n++) fifo.push(model[model.push(next++) - 1]);
      for (let n = 0; n > move; n--) [taken[taken.length], expected[expected.length]] = [fifo.shift(), model.shift()];
    }
    expect([taken, fifo.toArray(), fifo.length, fifo.first]).toEqual([expected, model, model.length, model[0]]);
  });
  await fc.assert(property, { ...seeded, numRuns: 50 });
});

it('Chain behaves as a Set does', async () => {
  const moves = fc.array(fc.tuple(fc.constantFrom('add', 'add', 'remove', 'remove', 'takeAll'), fc.nat(5)));
  const property = fc.property(moves, (steps) => {
    const items = Array.from({ length: 6 }, () => new Chained());
    const places = (some) => [...some].map((item) => items.indexOf(item));
    const [chain, model] = [new Chain(), new Set<Chained>()];
    for (const [move, at] of steps) {
      if (move === 'remove') expect(chain.remove(items[at])).toBe(model.delete(items[at]));
      if (move === 'add' && !model.has(items[at])) {
        chain.add(items[at]);
        model.add(items[at]);
      }
      if (move === 'takeAll') {
        expect(places(chain.takeAll())).toEqual(places(model));
        model.clear();
      }
      expect([places(chain), chain.size]).toEqual([places(model), model.size]);
    }
  });
  await fc.assert(property, seeded);
});
