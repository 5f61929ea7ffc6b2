import { describe, expect, it } from '@jest/globals';
import { audit, memoryTrend } from './ledger.js';
import { MAX_RETRIES, ONCE_QUEUE, ORDERED_QUEUE, PLAIN_QUEUE, scriptOf } from './plan.js';

const seed = 1;
const scripts = Array.from({ length: 1_400 }, (_, number) => scriptOf(seed, number));
const find = (queue, fate) => scripts.find((script) => script.queue === queue && script.fate === fate)!;
const good = find(PLAIN_QUEUE, 'succeeds');
const once = find(ONCE_QUEUE, 'succeeds');
const hopeless = find(PLAIN_QUEUE, 'always fails');
const refused = find(PLAIN_QUEUE, 'fails permanently');

/** The ledger's non-zero counts, where one message has this history and no other was delivered. */
function countsFor({ queue, body }, { receipt = 'confirmed', succeeded = 0, failed = 0, dead = 0, effects = 0 }) {
  const { findings, duplicates } = audit({
    seed,
    receipts: scripts.map((_, number) => (number === body.number ? receipt : 'not delivered')) as any,
    runs: [...Array(succeeded).fill('succeeded'), ...Array(failed).fill('failed')].map((kind) => ({
      kind,
      queue,
      body,
    })),
    deadLetters: Array(dead).fill({ queue, body }),
    effects: Array(effects).fill(body.number),
  });
  const counts = Object.entries(findings).map(([name, cases]) => [name, cases.length]);
  return Object.fromEntries([...counts, ['duplicates', duplicates]].filter(([, count]) => count));
}

describe('the chaos ledger', () => {
  const damaged = { ...good, body: { ...good.body, text: '' } };
  const strayed = { ...good, queue: ONCE_QUEUE };
  const doubtful = 'may have arrived';

  it.each([
    ['a success', good, { succeeded: 1 }, {}],
    ['a second success', good, { succeeded: 2 }, { duplicates: 1 }],
    ['a confirmed message that never ran', good, {}, { lost: 1 }],
    ['a failure that is not among the dead letters', hopeless, { failed: 5 }, { lost: 1 }],
    ['a doubtful publish that never ran', good, { receipt: doubtful }, {}],
    ['a doubtful publish that ran', good, { receipt: doubtful, succeeded: 1 }, {}],
    ['a doubtful publish that failed and vanished', good, { receipt: doubtful, failed: 1 }, { lost: 1 }],
    ['an undelivered publish that ran', good, { receipt: 'not delivered', succeeded: 1 }, { unexpected: 1 }],
    ['a damaged body', damaged, { succeeded: 1 }, { unexpected: 1, lost: 1 }],
    ['a message in the wrong queue', strayed, { succeeded: 1 }, { unexpected: 1, lost: 1 }],
    ['a good message among the dead letters', good, { dead: 1 }, { wronglyDeadLettered: 1 }],
    ['a dead letter one attempt short', hopeless, { failed: MAX_RETRIES, dead: 1 }, {}],
    ['a dead letter two attempts short', hopeless, { failed: MAX_RETRIES - 1, dead: 1 }, { wronglyDeadLettered: 1 }],
    ['a permanent failure', refused, { failed: 1, dead: 1 }, {}],
    ['a dead letter that never ran', refused, { dead: 1 }, { wronglyDeadLettered: 1 }],
    ['one effect of two runs', once, { succeeded: 2, effects: 1 }, { duplicates: 1 }],
    ['a missing effect', once, { succeeded: 1 }, { effectsNotOnce: 1 }],
    ['a repeated effect', once, { succeeded: 1, effects: 2 }, { effectsNotOnce: 1 }],
    ['the effect of a failed run', once, { failed: 1, effects: 1 }, { lost: 1, effectsNotOnce: 1 }],
  ])('judges %s', (_, script, history, expected) => {
    expect(countsFor(script, history)).toEqual(expected);
  });

  it('finds a message that overtook an earlier one with its key, and lets a repeat pass', () => {
    const [a, b] = scripts.filter(({ queue, body }) => queue === ORDERED_QUEUE && body.key === 0);
    const outOfOrder = (...order) => {
      const runs = order.map(({ queue, body }, at) => ({ kind: 'succeeded' as const, at, queue, body }));
      const receipts = scripts.map(() => 'confirmed' as const);
      return audit({ seed, receipts, runs, deadLetters: [], effects: [] }).findings.outOfOrder.length;
    };
    expect([outOfOrder(a, b), outOfOrder(a, b, a), outOfOrder(b, a)]).toEqual([0, 0, 1]);
  });

  it('tells a leak from a warm-up and a spike', () => {
    const isFlat = (mebibytesAt) =>
      memoryTrend(
        Array.from({ length: 100 }, (_, at) => ({
          kind: 'memory' as const,
          liveBytes: mebibytesAt(at) * 2 ** 20,
          residentBytes: 0,
        })),
      ).isFlat;
    expect(isFlat((at) => (at === 90 ? 80 : 10 + Math.min(at, 20)))).toBe(true);
    expect(isFlat((at) => 30 + at / 10)).toBe(false);
  });
});
