import { resolve } from 'node:path';
import { describe, expect, it } from '@jest/globals';
import { compile } from '../simulation/compile.js';
import { simulate } from '../simulation/simulate.js';
import { buildFirstRelease, ROOTS } from '../upgrade/first-release.js';

describe('the simulation', () => {
  it('finds no fault in 500 schedules', async () => {
    expect(await simulate('--schedules', '500')).toMatch(/^0 of 500 schedules failed/);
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
