// The first release, built from git, leaves what users have in their brokers and stores. Today's build takes over.
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from '@jest/globals';
import { json } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';
import { openDeployment } from '../upgrade/deployment.js';
import { buildFirstRelease, firstDocsOnTodaysBuild, run } from '../upgrade/first-release.js';

const QUEUES = [
  { kind: 'plain', options: {} },
  { kind: 'ordered', options: { ordered: true } },
  { kind: 'classic', options: { queueType: 'classic' } },
];
const STORES = ['Redis', 'PostgreSQL'];

const sorted = (numbers) => numbers.toSorted((a, b) => a - b);

beforeAll(buildFirstRelease, 600_000);

describe.each(QUEUES)("the first release's $kind queue", ({ kind, options }) => {
  it('is worked off, with its waiting messages, and is treated as our own', async () => {
    const { start, publish, recorded, numbers, count, broker, queue, exchange } = await openDeployment(options);
    const first = await start('first');
    await publish([{ n: 0, key: 'a', first: 'fail' }], 'order.paid');
    // An ordered queue holds its retries in the process.
    await waitFor(async () => recorded('started').length >= 3 && (kind === 'ordered' || (await count('.wait.1000'))));
    await first.stop();
    const attemptsMade = recorded('started').length;
    await publish(range(20).map((n) => ({ n: n + 1, key: 'a' })));

    await start('today');

    await waitFor(() => numbers('finished').length >= 21);
    expect(kind === 'ordered' ? numbers('finished') : sorted(numbers('finished'))).toEqual(range(21));
    const retried = recorded('finished', 'today').find(({ n }) => n === 0);
    expect(retried).toMatchObject({ exchange, routingKey: 'order.paid', messageId: 'm0', tenant: 'Köln' });
    if (kind !== 'ordered') expect(retried.attempt).toBe(attemptsMade + 1);

    // On a queue that is only adopted, a dead letter is a copy and never a reject.
    await publish([{ n: 21, key: 'a', today: 'refuse' }]);
    const [{ properties }] = await broker.take(`${queue}.dead`);
    expect(properties.headers['x-first-death-reason']).toBe(kind === 'classic' ? undefined : 'rejected');
    expect(recorded('log', 'today').filter(({ line }) => /adopt|other arguments/i.test(line))).toEqual([]);
  });

  it.each(['is mended', 'still kills'])('hands over a suspect that %s', async (outcome) => {
    const { start, publish, numbers, count, broker, queue } = await openDeployment(options);
    await (await start('first')).stop();
    const culprit = { n: 0, key: 'a', first: 'crash', today: outcome === 'still kills' && 'crash' };
    await publish([culprit]);
    while (!(await count('.suspect'))) {
      await waitFor((await start('first')).hasCrashed);
      await waitFor(async () => (await count()) + (await count('.suspect')));
    }
    await publish(range(5).map((n) => ({ n: n + 1, key: 'a' })));

    const isOver = async () => new Set(numbers('finished')).size + (await count('.dead')) === 6;
    for (let starts = 0; starts < 7 && !(await isOver()); starts++) {
      const today = await start('today');
      await waitFor(async () => today.hasCrashed() || (await isOver()), 60_000);
      await today.stop();
    }

    const isMended = outcome === 'is mended';
    expect(sorted([...new Set(numbers('finished'))])).toEqual(range(6).slice(isMended ? 0 : 1));
    expect([await count(), await count('.dead')]).toEqual([0, isMended ? 0 : 1]);
    if (!isMended) expect((await broker.take(`${queue}.dead`)).map(json)).toEqual([culprit]);
  });

  it('has dead letters that are listed, shown and replayed', async () => {
    const { start, publish, warren, recorded, count, exchange } = await openDeployment(options);
    const first = await start('first');
    await publish([{ n: 0, key: 'a', first: 'refuse' }], 'order.paid');
    await publish([{ n: 1, key: 'b', first: 'refuse' }], 'annotated');
    await waitFor(async () => (await count('.dead')) === 2);
    await first.stop();
    const facts = ({ messages }) =>
      messages.map(({ id, queue, exchange, routingKey, reason, attempts, handler, deadAt, body }) => {
        return { id, queue, exchange, routingKey, reason, attempts, handler, deadAt, body };
      });
    const before = facts(await warren('first', 'show'));
    expect(before).toContainEqual(expect.objectContaining({ id: 'm1', reason: expect.stringContaining('refused') }));

    expect(facts(await warren('today', 'show'))).toEqual(before);
    expect(await warren('today', 'list')).toMatchObject({ total: 2 });
    await start('today');
    expect(await warren('today', 'replay', '--yes')).toMatchObject({ replayed: 2 });

    await waitFor(() => recorded('finished').length === 2);
    expect(recorded('finished').sort((a, b) => a.n - b.n)).toMatchObject([
      { attempt: 1, exchange, routingKey: 'order.paid', tenant: 'Köln' },
      { attempt: 1, exchange, routingKey: 'annotated', tenant: 'Köln' },
    ]);
  });
});

it("imports the first release's export whole", async () => {
  const { start, warren, count, broker, queue, exchange, folder } = await openDeployment();
  const first = await start('first');
  const bodies = [Buffer.from(range(256)), Buffer.from('\ufeffKöln\r\n\u2028'), Buffer.alloc(0), '{"first":"refuse"}'];
  const headers = { bytes: Buffer.of(0, 255), at: { '!': 'timestamp', value: 7 }, nested: { list: [1.5, null, 'ö'] } };
  const propertiesOf = (_, n) => ({ messageId: `m${n}`, correlationId: 'c', timestamp: 7, priority: 3, headers });
  await broker.publishAll(exchange, 'order.created', bodies, propertiesOf);
  await waitFor(async () => (await count('.dead')) === 4);
  await first.stop();
  const takeAll = async () =>
    (await broker.take(`${queue}.dead`, 4)).map(({ content, properties }) => {
      const kept = Object.entries(properties.headers).filter(([name]) => !/^x-(delivery|acquired)-count$/.test(name));
      return { content, properties: { ...properties, headers: Object.fromEntries(kept) } };
    });
  const file = join(folder, 'letters.jsonl');
  await warren('first', 'export', file);
  const exported = await takeAll();

  expect(await warren('today', 'import', file, '--yes')).toMatchObject({ imported: 4 });

  expect(await takeAll()).toEqual(exported);
});

it.each(STORES)("counts the first release's dedupe records in %s, and gives their replies", async (store) => {
  const { start, publish, recorded, numbers, broker } = await openDeployment({ rpc: true }, store);
  const replyTo = broker.name();
  await (await broker.channel()).assertQueue(replyTo);
  const send = async (events) => {
    await publish(range(events).map((n) => ({ n })));
    await publish([{ n: 100 }], 'order.created', { replyTo, correlationId: 'c' });
    return json((await broker.take(replyTo))[0]);
  };
  const first = await start('first');
  await send(10);
  await waitFor(() => numbers('finished').length === 11);
  await first.stop();

  await start('today');

  expect(await send(12)).toEqual({ answeredBy: 'first' });
  await waitFor(() => recorded('duplicate').length + numbers('finished', 'today').length === 13);
  expect(sorted(numbers('started', 'today'))).toEqual([10, 11]);
});

describe.each([
  { from: 'first', to: 'today' },
  { from: 'today', to: 'first' },
])('a rolling deploy from $from to $to', ({ from, to }) => {
  it.each([
    { ...QUEUES[0], store: 'Redis' },
    { ...QUEUES[0], store: 'PostgreSQL' },
    { ...QUEUES[1], store: 'Redis' },
    { ...QUEUES[2], store: 'PostgreSQL' },
  ])('finishes each message of the $kind queue once, with $store', async ({ kind, options, store }) => {
    const { start, publish, recorded, numbers, count } = await openDeployment(options, store);
    let sent = 0;
    /** Sends each message twice. Every other one needs a delayed retry. */
    const sendSome = async () => {
      const payloads = range(10).map((at) => ({ n: sent + at, key: at % 5, failures: at % 2 ? 2 : 0 }));
      sent += payloads.length;
      await publish([...payloads, ...payloads]);
    };
    const allEnded = () => waitFor(() => numbers('finished').length + recorded('duplicate').length >= 2 * sent, 60_000);
    const hasCrossed = (a, b) => numbers('started', a).some((n) => numbers('finished', b).includes(n));

    const leaving = await start(from);
    await sendSome();
    await start(to);
    // An ordered queue has one active consumer. Any other goes on until each has finished a retry of the other's.
    await waitFor(async () => {
      await sendSome();
      await allEnded();
      return kind === 'ordered' || (hasCrossed(from, to) && hasCrossed(to, from));
    }, 120_000);
    await sendSome();
    await leaving.stop();
    await sendSome();
    await allEnded();

    expect(sorted(numbers('finished'))).toEqual(range(sent));
    expect(numbers('finished', to)).toContain(sent - 1);
    expect([await count(), await count('.dead')]).toEqual([0, 0]);
    if (kind !== 'ordered') return;
    for (const key of range(5)) {
      const ofKey = numbers('finished').filter((n) => n % 5 === key);
      expect(ofKey).toEqual(sorted(ofKey));
    }
  });
});

it("compiles the examples in the first release's docs", async () => {
  const report = await run(process.execPath, ['scripts/check-docs.js'], await firstDocsOnTodaysBuild());
  expect(report).toMatch(/[1-9]\d+ blocks compile/);
});
