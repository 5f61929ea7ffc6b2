import { resolve } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { compile } from '../simulation/compile.js';
import { simulate } from '../simulation/simulate.js';
import { buildFirstRelease, ROOTS } from '../upgrade/first-release.js';

describe('the simulation', () => {
  it('finds no fault in 500 schedules', async () => {
    expect(await simulate('--schedules', '500')).toMatch(/^0 of 500 schedules failed/);
  });

  it.each([
    [2588, "an ordered message's attempts, where a delivery arrives during the stop"],
    [3100, 'a broadcast queue, where the stop comes while it is declared'],
    [3740, 'a suspect that outlasts the consumer time-out of 4.3'],
    [4068, 'suspects behind a brake that a hopeless message keeps on'],
    [4998, 'a rate limit, after the process has stood still'],
    [5104, 'a bystander whose trial ended without a run'],
    [6998, 'a pause just as a trial begins'],
    [10342, 'a duplicate in a batch that times out'],
    [13636, 'a suspect of a queue that has had no trial yet'],
    [17662, 'retries that come due at a full queue under the brake'],
    [18304, "a stop during a brake's probe"],
    [19914, 'a reply that is under way at the deadline of a stop'],
  ])('passes schedule %i: %s', async (seed) => {
    expect(await simulate('--seed', String(seed))).toMatch(/^0 of 1 schedules failed/m);
  });

  it("finds the first release's faults", async () => {
    const outdir = resolve('build/simulated-first-release');
    await buildFirstRelease();
    await compile(ROOTS.first, outdir);
    const output = await simulate('--schedules', '36', '--lib', `${outdir}/lib`);
    for (const check of ['lost', 'dead-lettered', 'runs', 'crashes', 'suspect', 'stall', 'unfinished']) {
      expect(output).toMatch(new RegExp(`^${check}: \\d+ schedules`, 'm'));
    }
  });
});
