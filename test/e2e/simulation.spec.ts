import { describe, expect, it } from '@jest/globals';
import { simulate } from '../simulation/simulate.js';

describe('the simulation', () => {
  it('finds no fault in its first schedules', async () => {
    expect(await simulate('--schedules', '40')).toMatch(/^0 of 40 schedules failed/);
  });

  it('gives a seed the same trace, whatever ran before it', async () => {
    const traceOf = (output) => output.slice(output.indexOf('Seed 9\n')).replace(/.* schedules failed.*/, '');
    const [alone, later] = await Promise.all([
      simulate('--seed', '9', '--trace'),
      simulate('--from', '7', '--schedules', '3', '--trace'),
    ]);
    expect(alone).toContain('is killed by');
    expect(traceOf(later) === traceOf(alone)).toBe(true);
  });
});
