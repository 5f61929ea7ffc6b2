import { expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { couldRequeue, decide, MAX_HOLD_MS } from '../../lib/policy/decide.js';
import { reasonToDeadLetter, SUSPECT_FROM, interruptionsShown } from '../../lib/policy/suspicion.js';
import { nextWaitMs } from '../../lib/policy/waits.js';

const seeded = { seed: 7, numRuns: 1_000 };
const policy = fc.record({
  maxRetries: fc.nat(6),
  backoffMs: fc.array(fc.constantFrom(0, 50, 60_000), { minLength: 1, maxLength: 4 }),
  annotate: fc.boolean(),
  retriesRequests: fc.boolean(),
  maxDeferMs: fc.constantFrom(1_000, 86_400_000),
});
const flags = ['isRequest', 'isOrdered', 'isBraked', 'hasDeadLetters', 'mayReject', 'mayRequeue', 'mayCopy'];
const situation = fc.record({
  attempt: fc.integer({ min: 1, max: 8 }),
  ...Object.fromEntries(flags.map((flag) => [flag, fc.boolean()])),
});
const failure = fc.record({
  kind: fc.constant('failure'),
  permanent: fc.boolean(),
  timedOut: fc.boolean(),
  retryAfterMs: fc.option(fc.nat(4_000_000), { nil: undefined }),
});
const deferral = fc.record({ kind: fc.constant('deferral'), ms: fc.nat(4_000_000), deferredForMs: fc.nat(3_000) });
const wait = fc.record({ kind: fc.constant('wait'), ms: fc.nat(4_000_000) });
const anySetback = fc.oneof(failure, deferral, wait);
const forAll = (setbacks, check) =>
  fc.assert(
    fc.property(setbacks, situation, policy, (d: any, s: any, p) => check(decide(d, s, p), d, s, p)),
    seeded,
  );
const comesBack = ({ action }) => ['requeue', 'copy', 'hold'].includes(action);

it('tries again exactly while the error is transient and retries are left, or the brake is on', () =>
  forAll(failure, (outcome, { permanent }, { attempt, isRequest, isBraked }, { maxRetries, retriesRequests }) => {
    const isPutOff = !permanent && isBraked && !isRequest;
    const isRetried = !permanent && attempt <= maxRetries && (!isRequest || retriesRequests);
    expect(comesBack(outcome)).toBe(isPutOff || isRetried);
    expect(!!outcome.spendsAttempt).toBe(isRetried && !isPutOff);
    expect(outcome.action === 'reply').toBe(!comesBack(outcome) && isRequest);
  }));

it('uses only the ways that are open', () =>
  forAll(anySetback, ({ action }, setback, s, p) => {
    if (action === 'requeue') expect([s.mayRequeue, couldRequeue(s, p), setback.timedOut]).toEqual([true, true, false]);
    if (action === 'reject') expect([s.mayReject, p.annotate && s.mayCopy]).toEqual([true, false]);
    if (action === 'copy') expect([s.mayCopy, s.isOrdered]).toEqual([true, false]);
    if (action === 'drop') expect(s.hasDeadLetters).toBe(false);
  }));

it('waits exactly retryAfterMs, and never 0 after a time-out', () =>
  forAll(failure, ({ action, delayMs, spendsAttempt }, { retryAfterMs, timedOut }) => {
    if (action !== 'copy' || !spendsAttempt) return;
    if (retryAfterMs) expect(delayMs).toBe(retryAfterMs);
    if (timedOut) expect(delayMs).toBeGreaterThan(0);
  }));

it('defers without spending an attempt, until maxDeferMs has passed', () =>
  forAll(deferral, (outcome, { deferredForMs }, { isRequest }, { maxDeferMs, retriesRequests }) => {
    expect(comesBack(outcome)).toBe(deferredForMs < maxDeferMs && (!isRequest || retriesRequests));
    expect(outcome.spendsAttempt).not.toBe(true);
  }));

it('lets no message spin in the process, or hold up its key for longer than the broker allows', () =>
  forAll(anySetback, ({ action, delayMs, spendsAttempt }, _, { isOrdered }) => {
    if (action === 'hold' && !spendsAttempt) expect(delayMs).toBeGreaterThan(0);
    if (action === 'hold' && isOrdered) expect(delayMs).toBeLessThanOrEqual(MAX_HOLD_MS);
  }));

it('makes up any wait from the ladder, never early and under 100 ms late', async () => {
  const property = fc.property(fc.integer({ min: 1, max: 3 * 86_400_000 }), (ms) => {
    let left = ms;
    while (left > 0) left -= nextWaitMs(left);
    expect(-left).toBeLessThan(100);
  });
  await fc.assert(property, seeded);
});

it('counts only the interruptions that this process has not seen end well', () => {
  expect([
    interruptionsShown(3, undefined, 'exact'),
    interruptionsShown(3, 2, 'exact'),
    interruptionsShown(4, 2, 'exact'),
  ]).toEqual([3, 0, 1]);
  // On RabbitMQ 4.3 a requeue does not raise the count.
  expect(interruptionsShown(2, 2, 'exact')).toBe(0);
  expect([interruptionsShown(50, undefined, 'none'), interruptionsShown(50, 0, 'none')]).toEqual([SUSPECT_FROM, 0]);
});

it('convicts on two deaths alone, and says so where it has only a count to go by', () => {
  expect(reasonToDeadLetter(9, { alone: 1, crowded: 0, late: 2 })).toBeUndefined();
  expect(reasonToDeadLetter(9, { alone: 0, crowded: 3, late: 0 })).toBeUndefined();
  expect(reasonToDeadLetter(6, { alone: 1, crowded: 1, late: 0 })).toContain('also when it ran alone');
  expect(reasonToDeadLetter(10, { alone: 0, crowded: 1, late: 5 })).toContain('found by its count');
  expect([reasonToDeadLetter(9, undefined), reasonToDeadLetter(10, undefined)]).toEqual([
    undefined,
    expect.any(String),
  ]);
  expect(reasonToDeadLetter(40, { alone: 0, crowded: 0, late: 0 })).toContain('found by its count');
});
