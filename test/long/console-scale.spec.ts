import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { addDead, openPage, queueWith } from '../support/console.js';
import { range, waitFor } from '../support/wait.js';

const STEP = 10_000;

it('shows, searches and replays among 100,000 dead letters on a small heap', async () => {
  const broker = await openBroker();
  const queue = await queueWith(broker, []);
  const letterOf = (n) => ({
    body: { order: `order-${n}`, note: 'x'.repeat(1_000) },
    reason: n % 100 ? 'Error: no stock' : 'Error: rare',
  });
  for (const step of range(10))
    await addDead(
      broker,
      queue,
      range(STEP).map((n) => letterOf(step * STEP + n)),
    );

  const args = ['--max-old-space-size=96', 'dist/esm/cli/main.js', 'console', queue, '--port', '0'];
  const child = spawn(process.execPath, args, { env: { RABBITMQ_URL: brokerUrl } });
  const exited = once(child, 'exit');
  cleanUp(() => (child.kill(), exited));
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const [address] = await waitFor(() => /http\S+(?=\s)/.exec(output));

  const page = await openPage(new URL(address).origin);
  page.setDefaultTimeout(180_000);
  const firstCauses = page.waitForResponse(
    async (response) => response.url().includes('api/letters') && (await response.json()).causes.length > 0,
  );
  await page.goto(`${address}#/queue?queue=${queue}`);
  expect((await (await firstCauses).json()).scan.state).toBe('reading');
  await page.getByRole('button', { name: 'Replay 100,000' }).click({ trial: true });
  expect(await page.locator('.letters tbody tr').count()).toBe(50);

  await page.getByLabel('Search payloads').fill('"order-99999"');
  await page.getByRole('heading', { name: '1 dead letter', exact: true }).waitFor();
  await page.getByLabel('Search payloads').fill('');
  await page.getByRole('heading', { name: '100,000 dead letters' }).waitFor();
  await page.getByRole('link', { name: 'Error: rare' }).click();
  await page.getByRole('button', { name: 'Replay 1,000' }).click();
  await page.getByRole('button', { name: 'Replay 1,000 messages' }).click();
  await page.getByText('Replayed 1,000 messages').waitFor();
  await waitFor(async () => (await broker.count(`${queue}.dead`)) === 99_000);
  expect(await broker.count(queue)).toBe(1_000);
});
