import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { amqpDriver } from '../../lib/broker/amqp-driver.js';
import { payloadOf } from '../../lib/operate/payload.js';
import { bytesFromString } from '../../lib/wire/byte-string.js';
import { typedHeaders } from '../../lib/wire/typed-headers.js';
import { brokerUrl, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { ids, named, pausedScan, seeded } from '../support/dead-letters.js';
import { range, waitFor } from '../support/wait.js';

async function exported(letters, queue) {
  let file = '';
  await letters.export(queue, (lines) => (file += lines));
  return file;
}

describe('one operation at a time', () => {
  it('refuses others while one runs', async () => {
    const { letters, queue } = await seeded(300);
    const resume = await pausedScan(letters, queue);
    expect(await letters.status(queue)).toMatchObject({ busy: true });
    const others = [letters.export(queue, () => {}), letters.purge(queue), letters.import(queue, ['{"body":""}'])];
    expect(await Promise.all(others.map((other) => other.catch(({ code }) => code)))).toEqual(['busy', 'busy', 'busy']);
    expect(await resume()).toEqual({ total: 300, others: 0 });
  });

  it('fails where another reader has taken some meanwhile', async () => {
    const { broker, letters, queue, dead } = await seeded(20);
    const resume = await pausedScan(letters, queue);
    await (await broker.channel()).get(dead);
    await expect(resume()).rejects.toMatchObject({ code: 'busy', message: expect.stringContaining('not whole') });
  });

  it('gives each failure a code', async () => {
    const proxy = await openProxy();
    const { letters, queue } = await seeded(20, { url: proxy.url });
    await expect(letters.list(`${queue}x`)).rejects.toMatchObject({ code: 'no-queue' });
    await expect(letters.list(queue, { signal: AbortSignal.abort() })).rejects.toMatchObject({ code: 'interrupted' });
    const monitor = letters.monitor();
    cleanUp(() => monitor.close());
    await monitor.status(queue);
    await expect(letters.scan(queue, () => proxy.cut())).rejects.toMatchObject({ code: 'unreachable' });
    await waitFor(async () => (await monitor.status(queue).catch(() => undefined))?.dead === 20);
  });
});

describe('choosing dead letters', () => {
  it('touches as many equal messages as were shown, and nothing that came later', async () => {
    const { broker, letters, queue, dead } = await seeded(0);
    await broker.publishAll('', dead, [1, 1, 2]);
    const shown = (await letters.show(queue)).messages.map(({ fingerprint }) => fingerprint);
    await broker.publishAll('', dead, [1, 3]);
    expect(await letters.purge(queue, { fingerprints: [] })).toMatchObject({ purged: 0 });
    expect(await letters.purge(queue, { fingerprints: shown.slice(0, 2) })).toMatchObject({ purged: 2 });
    expect((await broker.take(dead, 3)).map(({ content }) => String(content))).toEqual(['2', '1', '3']);
  });

  it('finds text in payloads that are compressed, escaped or in another charset', async () => {
    const { broker, letters, queue, dead } = await seeded(0);
    const sent: [Buffer, object][] = [
      [gzipSync('{"city":"Köln"}'), { contentEncoding: 'gzip' }],
      [Buffer.from('{"city":"K\\u00f6ln"}'), {}],
      [Buffer.from('Köln', 'latin1'), { contentType: 'text/plain; charset=iso-8859-1' }],
      [Buffer.from('{"city":"Bonn"}'), {}],
      [Buffer.from('not gzip'), { contentEncoding: 'gzip' }],
    ];
    for (const [body, properties] of sent) await broker.publish('', dead, body, properties);
    expect((await letters.show(queue, { text: 'KÖLN' })).messages.map(payloadOf)).toMatchObject([
      { kind: 'json', text: '{"city":"Köln"}' },
      { kind: 'json', text: '{"city":"K\\u00f6ln"}' },
      { kind: 'text', text: 'Köln' },
    ]);
    expect((await letters.show(queue, { text: 'not gzip' })).messages.map(payloadOf)).toMatchObject([
      { kind: 'binary', problem: expect.stringContaining('inflated') },
    ]);
  });

  it('reads large bodies that come after small ones whole and in order', async () => {
    const { broker, letters, queue, dead } = await seeded(8);
    const bodies = range(20).map((n) => Buffer.alloc(1024 * 1024, n));
    await broker.publishAll('', dead, bodies);
    const { messages } = await letters.show(queue, { limit: 28 });
    expect(messages.slice(8).map(({ body }, n) => body.equals(bodies[n]))).toEqual(bodies.map(() => true));
  });

  it('removes a probe that a killed operation has left', async () => {
    const { broker, letters, queue, dead } = await seeded(2);
    await broker.publish('', dead, '', { type: 'warren.probe' });
    expect(ids((await letters.show(queue)).messages)).toEqual(named([0, 1]));
    expect(await broker.count(dead)).toBe(2);
  });
});

describe('mending', () => {
  async function broken() {
    const seed = await seeded(1);
    const properties = { messageId: 'x', contentType: 'application/json; charset=utf-16', contentEncoding: 'gzip' };
    await seed.broker.publish('', seed.dead, gzipSync('{'), { ...properties, headers: { mine: 1 } });
    return { ...seed, fingerprint: (await seed.letters.show(seed.queue, { id: 'x' })).messages[0].fingerprint };
  }

  it('replays the new payload under properties that fit it, once', async () => {
    const { broker, letters, queue, dead, fingerprint } = await broken();
    await letters.mend(queue, fingerprint, '{"city":"Köln"}');
    const [{ content, properties }] = await broker.take(queue);
    expect(String(content)).toBe('{"city":"Köln"}');
    expect(properties).toMatchObject({
      messageId: 'x',
      contentType: 'application/json; charset=utf-8',
      contentEncoding: undefined,
      headers: { mine: 1 },
    });
    await expect(letters.mend(queue, fingerprint, '{}')).rejects.toMatchObject({ code: 'no-match' });
    expect(await broker.count(dead)).toBe(1);
  });

  it('keeps the original where the payload is not JSON, or the queue refuses it', async () => {
    const { broker, letters, queue, dead, fingerprint } = await broken();
    await expect(letters.mend(queue, fingerprint, '{city')).rejects.toMatchObject({ code: 'invalid' });
    const channel = await broker.channel();
    await channel.deleteQueue(queue);
    await channel.assertQueue(queue, { maxLength: 0, arguments: { 'x-overflow': 'reject-publish' } });
    await expect(letters.mend(queue, fingerprint, '{}')).rejects.toThrow('refused');
    expect(await broker.count(dead)).toBe(2);
  });
});

describe('exactness', () => {
  it('keeps 64-bit headers, number types and ids that are not UTF-8 through export, import and replay', async () => {
    const { letters, queue, dead } = await seeded(0);
    const options = { name: 'test', heartbeatSeconds: 30, signal: new AbortController().signal };
    const connection = await amqpDriver.connect(brokerUrl, { ...options, onClose() {}, onBlocked() {} });
    cleanUp(() => connection.close());
    const channel = await connection.openChannel({ confirm: true });
    const headers = {
      big: { '!': 'int64', value: '1152921504606846977' },
      narrow: { '!': 'int32', value: 5 },
      whole: { '!': 'double', value: 2 },
      text: 'a\udcff',
      lookalike: { '!': 'table', value: { '!': 'bytes', value: 'AA==' } },
    };
    const properties = {
      messageId: '\udc80'.repeat(200),
      timestamp: 1.7e18,
      exactTimestamp: '1700000000000000001',
      headers,
    };
    const message = { exchange: '', routingKey: dead, body: Buffer.from('{}'), mandatory: true, ...properties };
    await new Promise((confirmed) => channel.publish(message, confirmed));

    const file = await exported(letters, queue);
    await letters.purge(queue);
    await letters.import(queue, [Buffer.from(file)]);
    await letters.replay(queue);
    const received: any = (await channel.get(queue)).properties;
    expect(bytesFromString(received.messageId)).toEqual(Buffer.alloc(200, 0x80));
    expect(received.exactTimestamp).toBe(properties.exactTimestamp);
    expect(typedHeaders(received.headers)).toMatchObject(headers);
  });

  it('keeps where a stray was published, and names what the broker would not take again', async () => {
    const { letters, queue } = await seeded(0);
    const line = { exchange: 'orders', routingKey: 'a.b', properties: { userId: 'someone' }, body: '1' };
    await letters.import(queue, [JSON.stringify(line)]);
    expect((await letters.show(queue)).messages).toMatchObject([
      { exchange: 'orders', routingKey: 'a.b', properties: { headers: { 'x-warren-shed': 'userId' } } },
    ]);
  });

  it('imports the same bytes from a file that an editor saved again, or names the cause', async () => {
    const { broker, letters, queue, dead } = await seeded(0);
    const bodies = ['"Köln €"', '"東京 😀"'];
    await broker.publishAll('', dead, bodies);
    const file = await exported(letters, queue);
    await letters.purge(queue);
    const inPieces = (bytes) => range(bytes.length).map((at) => bytes.subarray(at, at + 1));
    const firstRelease = bodies.map((body) => JSON.stringify({ properties: { headers: {} }, body })).join('\n');

    for (const bytes of [
      Buffer.from(file, 'latin1'),
      Buffer.from(`\ufeff${file.replaceAll('\n', ' \r\n\r\n')}`),
      Buffer.from(file.replaceAll('\n', '\r')),
      Buffer.from(firstRelease),
    ]) {
      await letters.import(queue, inPieces(bytes));
      expect((await broker.take(dead, 2)).map(({ content }) => String(content))).toEqual(bodies);
    }
    for (const bytes of [
      Buffer.from('{"body":"Köln"}', 'latin1'),
      Buffer.from(`\ufeff${file}`, 'utf16le'),
      Buffer.from(file, 'utf16le').swap16(),
    ]) {
      await expect(letters.import(queue, [bytes])).rejects.toThrow('Line 1 cannot be imported: it is not UTF-8');
    }
    await expect(letters.import(queue, file.replace('\\u00f6', '\ufffd').split('\n'))).rejects.toThrow(
      'wrong encoding',
    );
    expect(await broker.count(dead)).toBe(0);
  });
});
