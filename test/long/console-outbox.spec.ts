import { expect, it } from '@jest/globals';
import { RmqOutbox } from '../../lib/index.js';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { json, openBroker } from '../support/broker.js';
import { button, openPage, sees, startMounted } from '../support/console.js';
import { inTransaction, useSchema } from '../support/database.js';
import { range, waitFor } from '../support/wait.js';

const database = useSchema();

it('pages through parked rows, and offers no page after the last', async () => {
  const queue = (await openBroker()).name();
  const pool = database.newPool();
  const options = { outbox: new PostgresOutbox(pool, { table: database.newTable() }) };
  const { origin, module } = await startMounted([], { authorize: () => 'admin' }, { options });
  const outbox = module.get(RmqOutbox);
  await inTransaction(pool, async (tx) => {
    for (const n of range(51)) await outbox.publish(tx, '', queue, { n });
  });
  await waitFor(async () => (await outbox.stats()).parked === 51);

  const page = await openPage(`${origin}/warren#/outbox`);
  await page.getByRole('link', { name: 'Next page' }).click();
  await sees(page, '1 of 51 parked messages');
  expect(await page.locator('footer a').allTextContents()).toEqual(['First page']);
});

it("shows why the outbox's rows are parked, and retries or discards those chosen", async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const pool = database.newPool();
  const options = { outbox: new PostgresOutbox(pool, { table: database.newTable() }) };
  const { origin, module, logs } = await startMounted(
    [],
    { authorize: () => 'admin', allowChanges: true },
    { options },
  );
  const outbox = module.get(RmqOutbox);
  await inTransaction(pool, async (tx) => {
    for (const messageId of ['kept', 'dropped']) await outbox.publish(tx, '', queue, { messageId }, { messageId });
  });
  await waitFor(async () => (await outbox.stats()).parked === 2);

  const page = await openPage(`${origin}/warren`);
  await page.getByRole('link', { name: 'See why' }).click();
  await page.getByRole('link', { name: 'kept' }).click();
  await page.locator('dialog pre').getByText('"kept"').waitFor();
  await page.keyboard.press('Escape');
  await page.getByLabel('Select dropped').check();
  await button(page, 'Discard').click();
  await button(page, 'Discard 1 message').click();
  await page.getByRole('link', { name: 'dropped' }).waitFor({ state: 'detached' });
  await (await broker.channel()).assertQueue(queue);
  await button(page, 'Retry 1').click();
  await button(page, 'Retry 1 message').click();
  await sees(page, 'Nothing is parked');
  expect((await broker.take(queue)).map(json)).toEqual([{ messageId: 'kept' }]);
  expect(logs.filter((line) => line.startsWith("'admin' asked the outbox to"))).toHaveLength(2);
});
