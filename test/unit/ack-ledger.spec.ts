import { expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { AckLedger, Entry } from '../../lib/consume/source/ack-ledger.js';

const step = fc.oneof(
  { weight: 30, arbitrary: fc.constant({ kind: 'deliver' }) },
  {
    weight: 40,
    arbitrary: fc.record({
      kind: fc.constant('settle'),
      pick: fc.nat(),
      verdict: fc.constantFrom('ack', 'ack', 'ack', 'requeue', 'reject'),
    }),
  },
  { weight: 10, arbitrary: fc.constant({ kind: 'flush' }) },
  { weight: 1, arbitrary: fc.constant({ kind: 'close' }) },
);

/** Plays the steps against a model of the broker's rules for tags. */
function play(steps) {
  const outstanding = new Set<number>();
  const wanted = new Map();
  const entries = [];
  let [isClosed, isFlushDue, multiples] = [false, false, 0];
  const receive = (verdict) => (tag, multiple) => {
    expect(isClosed).toBe(false);
    expect(outstanding.has(tag)).toBe(true);
    const covers = multiple && verdict !== 'reject' ? [...outstanding].filter((other) => other <= tag) : [tag];
    for (const covered of covers) {
      expect(wanted.get(covered)).toBe(verdict);
      outstanding.delete(covered);
    }
    if (covers.length > 1) multiples++;
  };
  const channel = { ack: receive('ack'), requeue: receive('requeue'), reject: receive('reject') };
  const ledger = new AckLedger(channel as any, () => (isFlushDue = true));

  for (const { kind, pick, verdict } of [...steps, { kind: 'flush' }]) {
    if (kind === 'deliver' && !isClosed) {
      entries.push(new Entry(entries.length + 1, 10));
      outstanding.add(entries.length);
      ledger.add(entries.at(-1));
    } else if (kind === 'settle' && entries.length) {
      const entry = entries[pick % entries.length];
      const isFirst = !wanted.has(entry.tag) && !isClosed;
      if (isFirst) wanted.set(entry.tag, verdict);
      expect(ledger.settle(entry, verdict)).toBe(isFirst);
    } else if (kind === 'flush' && isFlushDue) {
      isFlushDue = false;
      ledger.flush();
    } else if (kind === 'close') {
      const returned = ledger.close().map(({ tag }) => tag);
      const forgotten = [...outstanding].slice(0, outstanding.size - returned.length);
      expect([...forgotten.filter((tag) => wanted.get(tag) === 'ack'), ...returned]).toEqual([...outstanding]);
      outstanding.clear();
      isClosed = true;
    }
    if (kind === 'flush') expect([...outstanding].filter((tag) => wanted.has(tag))).toEqual([]);
    const kept = entries.filter(({ state }) => state !== 'gone');
    expect([ledger.size, ledger.bytes]).toEqual([outstanding.size, 10 * kept.length]);
  }
  return multiples;
}

it('covers nothing unfinished, settles nothing twice and holds nothing back, in any order of events', async () => {
  let multiples = 0;
  const property = fc.property(
    fc.array(step, { maxLength: 80, size: 'max' }),
    (steps) => void (multiples += play(steps)),
  );
  await fc.assert(property, { seed: 1, numRuns: 400 });
  expect(multiples).toBeGreaterThan(50);
});
