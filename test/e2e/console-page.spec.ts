import { readFile } from 'node:fs/promises';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { z } from 'zod';
import { defineMessage, PermanentError } from '../../lib/index.js';
import { handler } from '../support/app.js';
import { json, openBroker } from '../support/broker.js';
import { button, openPage, queueWith, sees, startMounted, startStandalone } from '../support/console.js';
import { range, waitFor } from '../support/wait.js';

describe('the console in a browser', () => {
  it('puts trouble first, then replays a cause, exports a search and purges a selection', async () => {
    const broker = await openBroker();
    const calm = await queueWith(broker, []);
    const letters = range(7).map((n) => ({
      body: { city: n === 1 ? 'Köln' : 'Oslo' },
      messageId: `m${n}`,
      reason: n < 3 ? 'Error: no stock' : `Error: gateway ${n} timed out`,
    }));
    const queue = await queueWith(broker, letters);
    const page = await openPage((await startStandalone([calm, queue])).address());
    await sees(page, '1 of 2 queues needs attention');
    expect(page.url()).not.toContain('secret');
    expect(await page.locator('tbody th').allTextContents()).toEqual([queue, calm]);

    await page.getByRole('link', { name: queue }).click();
    await page.getByRole('link', { name: 'Error: gateway # timed out' }).click();
    await button(page, 'Replay 4').click();
    await sees(page, 'Replay 4 messages?');
    expect(await broker.count(queue)).toBe(0);
    await button(page, 'Replay 4 messages').click();
    await sees(page, 'Replayed 4 messages');
    expect((await broker.take(queue, 4)).map(({ properties }) => properties.messageId)).toEqual([
      'm3',
      'm4',
      'm5',
      'm6',
    ]);

    await page.getByRole('link', { name: 'Clear the filters' }).click();
    await sees(page, '3 dead letters');
    await page.getByLabel('Search payloads').fill('köln');
    await page.getByRole('heading', { name: '1 dead letter', exact: true }).waitFor();
    const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'Export').click()]);
    expect(JSON.parse(await readFile(await download.path(), 'utf8'))).toMatchObject({ id: 'm1' });

    await page.getByLabel('Search payloads').fill('');
    await page.getByLabel('Select m0').check();
    await page.getByLabel('Select m2').check();
    await button(page, 'Purge').click();
    await button(page, 'Purge 2 messages').click();
    await sees(page, 'Purged 2 messages');
    expect(await broker.count(`${queue}.dead`)).toBe(1);
    expect(json((await broker.take(`${queue}.dead`))[0])).toEqual({ city: 'Köln' });
  });

  it('shows HTML as text and numbers exactly, by keyboard, on a phone, at an address that can be shared', async () => {
    const html = '<img src=x onerror=alert(1)></pre><script>alert(2)</script>';
    const broker = await openBroker();
    const body = gzipSync(`{"id":1152921504606846977,"note":"${html}"}`);
    const letter = { body, contentEncoding: 'gzip', reason: html, messageId: html, headers: { [html]: html } };
    const queue = await queueWith(broker, [letter, { body: html, contentType: 'text/html' }]);
    const { address, base } = await startStandalone(queue, { readOnly: true });
    const page = await openPage(`${address()}#/queue?queue=${queue}`, { viewport: { width: 360, height: 700 } });
    const link = page.locator('.letters').getByRole('link', { name: html });
    await link.press('Enter');
    await sees(page, 'Headers');
    expect(await page.locator('dialog pre').first().textContent()).toBe(
      `{\n  "id": 1152921504606846977,\n  "note": "${html}"\n}`,
    );
    expect(await page.locator('main img, main script').count()).toBe(0);
    expect(await page.getByRole('button', { name: /Replay|Purge|Mend/ }).count()).toBe(0);
    const shared = page.url();

    await page.keyboard.press('Escape');
    await page.locator('dialog').waitFor({ state: 'detached' });
    expect(await link.evaluate((element) => element.matches(':focus'))).toBe(true);
    expect(await page.evaluate('document.documentElement.scrollWidth <= innerWidth')).toBe(true);

    expect(shared.startsWith(`${base}/#/queue?`)).toBe(true);
    await page.goto('about:blank');
    await page.goto(shared);
    await page.locator('dialog').getByText('1152921504606846977').waitFor();
  });

  it('shows the progress of a replay at a rate, and cancels it without loss', async () => {
    const broker = await openBroker();
    const queue = await queueWith(
      broker,
      range(20).map((n) => ({ body: { n } })),
    );
    const page = await openPage(`${(await startStandalone(queue)).address()}#/queue?queue=${queue}`);
    await button(page, 'Replay 20').click();
    await page.getByLabel('Messages a second').fill('0.01');
    await page.keyboard.press('Enter');
    await sees(page, '1 done');
    await page.locator('.notice').getByRole('button', { name: 'Cancel' }).click();
    await sees(page, 'Cancelled. Replayed 1 of 20 messages');
    await button(page, 'Replay 19').click({ trial: true });
    expect([await broker.count(queue), await broker.count(`${queue}.dead`)]).toEqual([1, 19]);
  });

  it("mends a payload against the handler's schema, and shows a stack and the AsyncAPI document", async () => {
    const broker = await openBroker();
    const [queue, exchange] = [broker.name(), broker.name('x')];
    const message = defineMessage({
      exchange,
      routingKey: 'paid',
      schema: z.object({ amount: z.number().positive() }),
    });
    const handled = [];
    const pay = (payload) =>
      payload.amount === 13 ? Promise.reject(new PermanentError('unlucky')) : handled.push(payload);
    const { origin, logs } = await startMounted(
      handler({ queue, message }, pay),
      { authorize: () => 'admin', allowChanges: true },
      { platform: 'fastify', configure: (app) => app.setGlobalPrefix('v1') },
    );
    await broker.publish(exchange, 'paid', { amount: 13 }, { messageId: 'p1' });
    await waitFor(async () => (await broker.count(`${queue}.dead`)) && broker.count(`${queue}.notes`));

    const page = await openPage(`${origin}/v1/warren#/queue?queue=${queue}`);
    await page.getByRole('link', { name: 'p1' }).click();
    expect(await page.locator('.trace').textContent()).toContain('console-page.spec.ts');
    await button(page, 'Mend').click();
    const editor = page.getByRole('textbox', { name: 'Payload' });
    await editor.fill('{"amount": -1}');
    await page.getByRole('alert').getByText('amount').waitFor();
    expect(await button(page, 'Replay mended').isDisabled()).toBe(true);
    await editor.fill('{"amount": 14}');
    await button(page, 'Replay mended').click();
    await button(page, 'Replay 1 message').click();
    await sees(page, 'No dead letters');
    await waitFor(() => handled.length);
    expect([handled, await broker.count(`${queue}.dead`)]).toEqual([[{ amount: 14 }], 0]);
    expect(logs.some((line) => line.startsWith("'admin' began to mend 1 dead letter"))).toBe(true);

    await page.getByRole('link', { name: 'AsyncAPI' }).click();
    await page.locator('summary').first().click();
    await sees(page, '"exclusiveMinimum"');
  });
});
