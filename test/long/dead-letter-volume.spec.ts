import { readFile, readdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { expect, it } from '@jest/globals';
import { brokerUrl } from '../support/broker.js';
import { scratchFile, seeded, warren } from '../support/dead-letters.js';
import { range, waitFor } from '../support/wait.js';

const MIB = 1024 * 1024;
// Sampled, since on Linux a child's `maxRSS` starts at the size of its parent.
const REPORT_MEMORY = `
  let peak = 0;
  setInterval(() => (peak = Math.max(peak, process.memoryUsage.rss())), 5).unref();
  process.on('exit', () => console.error('peak', peak));`;

async function measured(args) {
  const NODE_OPTIONS = `--import=data:text/javascript,${encodeURIComponent(REPORT_MEMORY).replaceAll("'", '%27')}`;
  const result = await warren(args, { RABBITMQ_URL: brokerUrl, NODE_OPTIONS });
  return { ...result, peakMib: Number(/peak (\d+)/.exec(result.stderr)[1]) / MIB };
}

it('lists and exports 680 small dead letters and 560 of 1 MiB in bounded memory', async () => {
  const { broker, queue, dead } = await seeded(680);
  for (let step = 0; step < 28; step++) await broker.publishAll('', dead, Array(20).fill(Buffer.alloc(MIB, 'a')));
  const file = await scratchFile();
  for (const args of [
    ['list', queue],
    ['export', queue, file],
    ['import', queue, file, '--dry-run'],
  ]) {
    const { code, stdout, peakMib } = await measured(['dead', ...args]);
    expect([code, stdout]).toEqual([0, expect.stringContaining('1,240 dead letters')]);
    expect(peakMib).toBeLessThan(300);
  }
}, 600_000);

it('gives an export that runs beside a list whole or not at all', async () => {
  const { queue } = await seeded(20_000);
  const file = await scratchFile();
  const [list, exported] = await Promise.all([
    warren(['dead', 'list', queue]),
    warren(['dead', 'export', queue, file]),
  ]);
  const lines = await readFile(file, 'utf8').then(
    (text) => text.split('\n').length - 1,
    () => 'no file',
  );
  expect([exported.code, lines]).toEqual(exported.code === 0 ? [0, 20_000] : [1, 'no file']);
  expect(list.stdout + list.stderr).toMatch(list.code === 0 ? '20,000 dead letters' : 'Another operation');
  expect([list.code, exported.code]).toContain(0);
}, 600_000);

it('leaves no file under its name when an export is killed', async () => {
  const { broker, queue, dead } = await seeded(0);
  await broker.publishAll('', dead, range(20_000));
  const file = await scratchFile();
  const exporting = warren(['dead', 'export', queue, file]);
  await waitFor(async () => (await broker.count(dead)) < 20_000);
  exporting.child.kill('SIGKILL');
  await exporting;
  expect(await readdir(dirname(file))).toEqual([expect.stringMatching(/\.partial$/)]);
}, 600_000);
