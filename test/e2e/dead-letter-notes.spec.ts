import { describe, expect, it } from '@jest/globals';
import { PermanentError, RmqDeadLetters } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker, openProxy } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

function chargeCard(reason) {
  throw new PermanentError(reason, { cause: new RangeError('inner') });
}

/** A worker whose handler calls `fail`, and `bodies` dead-lettered by it, each with its note. */
async function failing(bodies, fail, { options = {}, url = undefined, propertiesFor = undefined } = {}) {
  const broker = await openBroker();
  const queue = broker.name();
  const { module } = await startWorker(handler({ queue, ...options }, fail), url && { url });
  const letters = module.get(RmqDeadLetters);
  const all = async () => (await letters.show(queue, { limit: 1_000 })).messages;
  const awaitNoted = async (count) => {
    await waitFor(async () => (await broker.count(`${queue}.dead`)) === count);
    return waitFor(async () => {
      const found = await all();
      return found.every(({ stack }) => stack) && found;
    });
  };
  await broker.publishAll('', queue, bodies, propertiesFor);
  const notes = () => broker.count(`${queue}.notes`);
  return { broker, queue, letters, all, awaitNoted, notes, found: await awaitNoted(bodies.length) };
}

describe('the notes on rejected messages', () => {
  it('give each of 40 bugs its reason, stack, handler and attempts, though it was rejected on the wire', async () => {
    const proxy = await openProxy();
    const readTotal = ({ n }, _, order = undefined) => order[`total${n}`];
    const bodies = range(40).map((n) => ({ n }));
    const { found, letters, queue } = await failing(bodies, readTotal, { url: proxy.url, options: { maxRetries: 0 } });
    expect(proxy.sent('reject').filter(({ requeue }) => !requeue)).toHaveLength(40);
    for (const letter of found) {
      expect(letter).toMatchObject({
        reason: `TypeError: Cannot read properties of undefined (reading 'total${JSON.parse(String(letter.body)).n}')`,
        stack: expect.stringMatching(/^TypeError.*\n {4}at readTotal /),
        handler: expect.stringMatching(/\.handle$/),
        attempts: 1,
        annotated: false,
      });
    }
    expect(await letters.list(queue)).toMatchObject({ total: 40, unannotated: 0, groups: [{ count: 40 }] });
  });

  it('give an annotated copy its stack, with that of the cause', async () => {
    const { found } = await failing([1], () => chargeCard('no'), { options: { annotate: true } });
    expect(found[0]).toMatchObject({ annotated: true, reason: 'PermanentError: no, caused by RangeError: inner' });
    expect(found[0].stack).toMatch(/at chargeCard.*caused by.*at chargeCard/s);
  });

  it('keep equal messages apart, and go with their own message', async () => {
    let run = 0;
    const { letters, queue, all, notes } = await failing([1, 1, 1], () => chargeCard('abc'[run++]));
    expect(await letters.purge(queue, { reason: 'PermanentError: b' })).toEqual({ matched: 1, purged: 1 });
    expect((await all()).map(({ reason }) => reason.slice(16, 17))).toEqual(['a', 'c']);
    await letters.purge(queue);
    expect(await notes()).toBe(0);
  });

  it('give the latest reason of a message that is replayed and fails again', async () => {
    let run = 0;
    const { letters, queue, awaitNoted, notes } = await failing([1], () => chargeCard(`run ${++run}`));
    for (const expected of [2, 3]) {
      await letters.replay(queue);
      expect((await awaitNoted(1))[0].reason).toContain(`run ${expected}`);
      expect(await notes()).toBe(1);
    }
  });

  it('survive an export, an edit and an import where there is no notes queue', async () => {
    const headers = { tenant: { '!': 'int32', value: 7 }, bytes: Buffer.from([255]) };
    const propertiesFor = () => ({ headers, messageId: 'm1' });
    const { broker, letters, queue, all, found } = await failing(['"typo"'], () => chargeCard('no'), { propertiesFor });
    let file = '';
    await letters.export(queue, (lines) => (file += lines));
    await letters.purge(queue);
    await (await broker.channel()).deleteQueue(`${queue}.notes`);
    await letters.import(queue, [file.replace('typo', 'right')]);
    const { reason, stack, handler, attempts, deadAt } = found[0];
    expect(await all()).toMatchObject([{ reason, stack, handler, attempts, deadAt, body: Buffer.from('"right"') }]);
  });

  it('leave a dead letter whole when they are lost, and come back on first use', async () => {
    const { broker, letters, queue, all } = await failing([1], () => chargeCard('no'));
    await (await broker.channel()).deleteQueue(`${queue}.notes`);
    expect(await all()).toMatchObject([{ reason: 'rejected', explained: false, body: Buffer.from('1') }]);
    await broker.publish('', queue, 2);
    await waitFor(async () => (await letters.list(queue, { reason: 'PermanentError' })).total === 1);
  });
});

describe('the status of a queue', () => {
  it.each([60_000, 47_000])('counts the messages that wait %i ms for a retry', async (backoffMs) => {
    const broker = await openBroker();
    const queue = broker.name();
    broker.expectWaits([backoffMs]);
    const { module } = await startWorker(handler({ queue, backoffMs }, () => Promise.reject(new Error('down'))));
    await broker.publishAll('', queue, range(50));
    await waitFor(async () => (await module.get(RmqDeadLetters).status(queue)).waiting === 50);
  });

  it.each([
    [undefined, 1],
    ['customer', 0],
  ])('takes an entry of the suspect queue, with orderBy %s, for %i messages', async (key, suspect) => {
    const broker = await openBroker();
    const queue = broker.name();
    const { app, module } = await startWorker(handler({ queue, orderBy: key && ((order) => order[key]) }, () => {}));
    await app.close();
    await broker.publish('', `${queue}.suspect`, {}, { type: key && 'warren.trials' });
    expect(await module.get(RmqDeadLetters).status(queue)).toMatchObject({ suspect });
  });
});
