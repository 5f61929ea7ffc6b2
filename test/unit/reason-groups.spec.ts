import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { ReasonGroups, reasonMatcher } from '../../lib/operate/reason-groups.js';

describe('groups of reasons', () => {
  it.each([
    [['answered 503 for order-1', 'answered 503 for order-2'], 'answered 503 for #'],
    [['answered 503 for order-1', 'answered 502 for order-2', 'answered 503 for order-1'], 'answered # for #'],
    [['ticket #1 (of 9)', 'ticket #2 (of 9)'], 'ticket ## (of 9)'],
  ])('hide only the words that differ among %p', (reasons, reason) => {
    const groups = new ReasonGroups();
    for (const one of reasons) groups.add({ reason: one, deadAt: undefined });
    expect(groups.largestFirst()).toMatchObject([{ reason, count: reasons.length }]);
  });

  it('give a reason that selects every member', async () => {
    const unit = fc.constantFrom('a', 'B', '1', '2', '-', '#', ' ', '(', '.', '\\', '$&');
    await fc.assert(
      fc.property(fc.array(fc.string({ unit, maxLength: 5 }), { size: 'large' }), (reasons) => {
        const groups = new ReasonGroups();
        const joined = reasons.map((reason) => groups.add({ reason, deadAt: undefined }).group);
        return reasons.every((reason, at) => reasonMatcher(joined[at].reason)(reason));
      }),
    );
  });

  it('let # stand for a word with a digit, and for nothing else', () => {
    const reasons = ['Answered 503 for order-7.', 'answered 502 for order-7.', 'answered 503 for nobody.'];
    expect(reasons.map(reasonMatcher('answered 503 for #.'))).toEqual([true, false, false]);
  });
});
