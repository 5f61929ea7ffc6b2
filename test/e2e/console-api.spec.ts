import { randomBytes } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { openBroker, openProxy } from '../support/broker.js';
import { addDead, ask, clientOf, queueWith, startStandalone } from '../support/console.js';
import { range, waitFor } from '../support/wait.js';

const numbered = (count, more: any = () => ({})) =>
  range(count).map((n) => ({ body: { n }, messageId: `m${n}`, ...more(n) }));
const everything = ({ scan, matched }, filter = {}) => ({ scan: scan.id, filter, count: matched });

async function start(letters, options = {}) {
  const broker = await openBroker();
  const queue = await queueWith(broker, letters);
  const proxy = await openProxy();
  const standalone = await startStandalone(queue, { url: proxy.url, ...options });
  const reads = () => proxy.sent('consume').filter((frame) => frame.queue === `${queue}.dead`).length;
  return { broker, queue, target: { queue }, proxy, reads, client: await standalone.signIn(), ...standalone };
}

describe('the standalone console', () => {
  it('lets in only a browser that has opened a printed address, and each address once', async () => {
    const { address, base } = await startStandalone('any');
    const first = address();
    expect(first).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\?secret=[\w-]{32}$/);
    for (const path of ['/', '/main.js', '/api/session', '/?secret=', '/?secret=wrong']) {
      expect((await ask(base + path)).status).toBe(401);
    }
    const { status, headers } = await ask(first);
    expect(status).toBe(200);
    expect(headers['content-security-policy']).toMatch(/^default-src 'none'; script-src 'self'; style-src 'self';/);
    expect((await ask(first)).status).toBe(401);
    expect((await ask(address())).status).toBe(200);
    const [cookie] = headers['set-cookie'][0].split(';');
    expect((await clientOf(base, { cookie }).get('session')).status).toBe(200);
    expect((await clientOf(base, { cookie: `${cookie}x` }).get('session')).status).toBe(401);
  });

  it('says so when its port is taken', async () => {
    const port = Number(new URL((await startStandalone('any')).base).port);
    await expect(startStandalone('any', { port })).rejects.toThrow(`Port ${port} is in use`);
  });

  it('refuses other origins, foreign hosts, other queues and bad input, and changes nothing', async () => {
    const { broker, queue, target, client, base } = await start(numbered(2));
    const selection = everything(await client.open(target));
    for (const headers of [
      { origin: 'http://other.test' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
      { 'sec-fetch-site': 'same-site' },
      { host: 'other.test' },
      { host: 'localhost.other.test' },
      { host: 'other.test@localhost' },
    ]) {
      expect((await client.post('purge', target, { selection }, headers)).status).toBe(403);
      expect((await clientOf(base, { ...client.headers, ...headers }).get('letters', target)).status).toBe(403);
    }
    const url = `${base}/api/purge?queue=${queue}`;
    const asForm = { method: 'POST', headers: client.headers, body: JSON.stringify({ selection }) };
    expect((await ask(url, asForm)).status).toBe(403);
    expect((await client.get('purge', target, { selection })).status).toBe(404);
    expect((await client.post('scan', { queue: await queueWith(broker, []) })).status).toBe(404);
    const misspelt = await client.post('purge', target, { selection: { ...selection, filter: { serach: 'x' } } });
    expect(misspelt.body.problem.detail).toContain('selection.filter.serach is not an option');
    expect((await client.post('purge', target, [])).status).toBe(400);
    expect((await client.post('purge', target, { selection: { ...selection, rows: [0, 7] } })).status).toBe(409);
    expect(await broker.count(`${queue}.dead`)).toBe(2);
  });

  it('reads the queue once for all viewers, their searches and their polling, and again only when asked', async () => {
    const { target, client, signIn, reads } = await start(numbered(5));
    const other = await signIn();
    const [mine, theirs] = await Promise.all([client.open(target), other.open(target)]);
    expect(theirs.scan.id).toBe(mine.scan.id);
    const readsForOne = reads();
    expect(readsForOne).toBeGreaterThan(0);

    await other.open(target);
    await client.get('overview');
    expect((await client.settled(target, { filter: { search: '"N":3' } })).rows.map(({ id }) => id)).toEqual(['m3']);
    const shown = await client.get('letter', target, { fingerprint: mine.rows[4].fingerprint });
    expect(shown.body.payload).toMatchObject({ kind: 'json', text: '{"n":4}' });
    expect(reads()).toBe(readsForOne);

    await Promise.all([client, other].map((viewer) => viewer.post('scan', target, { replaces: mine.scan.id })));
    expect((await client.settled(target)).scan.id).not.toBe(mine.scan.id);
    expect(reads()).toBe(2 * readsForOne);
  });

  it('touches only what was shown: not later arrivals, not a twin, and not on a list that has changed', async () => {
    const twin = { body: 'twin', at: new Date(), contentType: 'text/plain' };
    const { broker, queue, target, client, lines } = await start([twin, twin, ...numbered(3)]);
    const shown = await client.open(target);
    await addDead(broker, queue, [{ body: { late: true } }]);

    await client.post('purge', target, { selection: { scan: shown.scan.id, rows: [1], count: 1 } });
    const rest = await client.settled(target);
    expect(rest).toMatchObject({ matched: 4, job: { kind: 'purge', state: 'done', done: 1 } });
    expect((await client.post('replay', target, { selection: everything(shown) })).status).toBe(409);

    await client.post('replay', target, { selection: everything(rest) });
    expect(await client.settled(target)).toMatchObject({ matched: 0, job: { state: 'done', done: 4 } });
    expect((await broker.take(queue, 4)).map(({ content }) => String(content)).sort()).toEqual([
      'twin',
      '{"n":0}',
      '{"n":1}',
      '{"n":2}',
    ]);
    expect(String((await broker.take(`${queue}.dead`))[0].content)).toBe('{"late":true}');
    expect(lines.filter((line) => / began to (purge 1|replay 4) dead letter/.test(line))).toHaveLength(2);
  });

  it('filters by cause, routing key and age, and pages in either order', async () => {
    const old = new Date(Date.now() - 2 * 3_600_000);
    const { queue, target, client } = await start(
      numbered(60, (n) => (n < 5 ? { reason: `Error: order ${n} is unknown`, at: old } : {})),
    );
    const { causes, rows } = await client.open(target);
    expect(causes).toMatchObject([
      { reason: 'Error: no stock', count: 55 },
      { reason: 'Error: order # is unknown', count: 5, first: old.getTime() },
    ]);
    expect([causes[0].timeline.at(-1), causes[1].timeline[0], rows.length]).toEqual([55, 5, 50]);
    const matched = async (filter) => (await client.settled(target, { filter })).matched;
    expect(await matched({ cause: causes[1].id })).toBe(5);
    expect(await matched({ age: 'hour' })).toBe(55);
    expect(await matched({ routingKey: `${queue}.#` })).toBe(60);
    expect(await matched({ routingKey: 'order.*' })).toBe(0);
    const last = await client.settled(target, { page: 99, newestFirst: true });
    expect([last.page, last.rows.length, last.rows.at(-1).id]).toEqual([2, 10, 'm0']);
  });

  it('finds what JSON has escaped, and a cause by the words that it is shown with', async () => {
    const escaped = { body: Buffer.from(String.raw`{"city":"K\u00f6ln"}`), contentType: 'application/json' };
    const { target, client } = await start(numbered(3, (n) => (n ? { reason: `Error: 503 for order-${n}` } : escaped)));
    const { causes } = await client.open(target);
    const found = async (search) => (await client.settled(target, { filter: { search } })).rows.map(({ id }) => id);
    expect(await found('Köln')).toEqual(['m0']);
    expect(await found(causes[0].reason)).toEqual(['m1', 'm2']);
  });

  it('shows broken JSON as it was sent, bytes as a dump, and only the start of a long payload', async () => {
    const { target, client } = await start([
      { body: '{"a": two words}' },
      { body: Buffer.from([0, 255, 65]), contentType: 'application/octet-stream' },
      { body: JSON.stringify('x'.repeat(1_500_000)) },
    ]);
    const { rows, scan } = await client.open(target);
    const payloads = [];
    for (const { fingerprint } of rows)
      payloads.push((await client.get('letter', target, { fingerprint })).body.payload);
    expect(payloads).toMatchObject([
      { kind: 'text', text: '{"a": two words}' },
      { kind: 'binary', text: expect.stringMatching(/^0000 {2}00 ff 41 +\.\.A$/) },
      { isCut: true, bytes: 1_500_002 },
    ]);
    expect((await client.post('mend', target, { scan: scan.id, row: 0, text: '{"a": two}' })).status).toBe(422);
  });

  it('says what did not fit in its memory, and still opens and searches it when asked', async () => {
    const letters = numbered(80, (n) => ({ body: { word: `w${n}x`, noise: randomBytes(3_000).toString('base64') } }));
    const { target, client } = await start([...letters, ...numbered(1_500)], { scanBytes: 200_000 });
    const { scan } = await client.open(target);
    expect(scan.unlisted).toBeGreaterThan(0);
    expect(scan.listed + scan.unlisted).toBe(1_580);

    const filter = { search: '"w79x"' };
    const partial = await client.settled(target, { filter });
    expect([partial.matched, partial.unsearched > 0]).toEqual([0, true]);
    await client.post('search', target, { filter });
    const whole = await client.settled(target, { filter });
    expect(whole).toMatchObject({ matched: 1, unsearched: 0 });
    const { body } = await client.get('letter', target, { fingerprint: whole.rows[0].fingerprint });
    expect(JSON.parse(body.payload.text)).toEqual(letters[79].body);
  });

  it('breaks off an export that is not whole, and then reads the queue again', async () => {
    const { broker, queue, target, client } = await start(numbered(3));
    const selection = everything(await client.open(target));
    expect((await client.post('export', target, { selection })).text.trim().split('\n')).toHaveLength(3);
    await broker.take(`${queue}.dead`);
    await expect(client.post('export', target, { selection })).rejects.toThrow('aborted');
    expect(await client.settled(target)).toMatchObject({ matched: 2, job: { state: 'failed', done: 2, total: 3 } });
  });

  it('runs one job at a time, and loses nothing when it is closed during one', async () => {
    const { broker, queue, target, client, close } = await start(numbered(30));
    const selection = everything(await client.open(target));
    await client.post('replay', target, { selection, rate: 0.1 });
    expect((await client.post('purge', target, { selection })).body.problem.title).toBe('The queue is busy');
    await waitFor(() => broker.count(queue));
    expect((await client.get('overview')).body.queues[0].counts.dead).toBe(30);
    await close();
    await waitFor(async () => (await broker.count(queue)) + (await broker.count(`${queue}.dead`)) === 30);
  });

  it('says plainly that the broker is away, and recovers', async () => {
    const { target, client, proxy } = await start(numbered(1));
    proxy.refuse();
    const [listing, overview] = await Promise.all([client.open(target), client.get('overview')]);
    expect(listing.scan.problem.title).toBe('The broker cannot be reached');
    expect(overview.body.queues[0].problem.title).toBe('The broker cannot be reached');
    expect(overview.text).not.toContain(`:${new URL(proxy.url).password}@`);
    proxy.accept();
    expect((await client.open(target)).matched).toBe(1);
  });

  it('says plainly that a queue is busy or missing, and that a login is refused', async () => {
    const broker = await openBroker();
    const [queue, missing] = [await queueWith(broker, numbered(1)), broker.name()];
    await (await broker.channel()).consume(`${queue}.dead`, () => {});
    const client = await (await startStandalone([queue, missing])).signIn();
    const url = Object.assign(new URL(broker.url), { password: 'not-the-password' }).href;
    const stranger = await (await startStandalone(queue, { url })).signIn();
    const listings = await Promise.all([
      client.open({ queue }),
      client.open({ queue: missing }),
      stranger.open({ queue }),
    ]);
    expect(listings.map(({ scan }) => scan.problem.title)).toEqual([
      'The queue is busy',
      'The queue does not exist',
      "The broker's account lacks permission",
    ]);
    expect(JSON.stringify(listings)).not.toContain('not-the-password');
  });
});
