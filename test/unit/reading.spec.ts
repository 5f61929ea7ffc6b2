import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { BodyReader } from '../../lib/consume/read/body-reader.js';
import { decodeBody } from '../../lib/wire/body.js';
import { copyOf } from '../../lib/wire/copy.js';
import { fingerprintOf, historyOf } from '../../lib/wire/history.js';

const rules = { maxBodyBytes: 2 ** 20, maxDepth: 8, normalizePattern: String };
const SHOP = { name: 'shop' };

const message = (body, properties = {}, exchange = '', routingKey = 'orders') => ({
  content: Buffer.isBuffer(body) ? body : Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)),
  properties,
  fields: { deliveryTag: 1, redelivered: false, exchange, routingKey },
});

function readerOf(handlers) {
  const all = Object.entries<any>(handlers).map(([name, own]) => ({ settings: { name, routingKeys: [], ...own } }));
  const reader = new BodyReader('orders', all, rules);
  return (received) => {
    const { handler, ...reading } = reader.read(received, historyOf(received, 'orders'));
    return { by: handler?.settings.name, ...reading };
  };
}

/** The message as it comes back from a retry. */
function retried(received, note = {}) {
  const to = { exchange: '', routingKey: 'orders' };
  const copy = copyOf(received, to, { queue: 'orders', origin: historyOf(received, 'orders'), attempts: 1, ...note });
  return message(copy.body, { headers: copy.headers });
}

describe("a charset's label", () => {
  const decode = (body, properties) => decodeBody(Buffer.from(body), properties, rules);
  const json = '{"city":"Köln"}';

  it.each(['latin-1', 'utf_8', 'utf-8-sig', 'UTF-16', 'Unicode (UTF-8)', 'application/json', 'none', 'cp850', 'br'])(
    '%s does not fail plain JSON',
    (label) => {
      expect(decode('{"a":1}', { contentEncoding: label })).toEqual({ a: 1 });
      expect(decode('{"a":1}', { contentType: `application/json; charset="${label}"` })).toEqual({ a: 1 });
    },
  );

  it.each([
    ['latin-1', 'latin1'],
    ['latin_1', 'latin1'],
    ['ISO8859_1', 'latin1'],
    ['Cp1252', 'latin1'],
    ['utf_16_le', 'utf16le'],
    ['UTF16', 'utf16le'],
    ['utf-8-sig', 'utf8'],
    ['System.Text.UTF8Encoding', 'utf8'],
  ])('%s is read as %s', (contentEncoding, real: any) => {
    expect(decode(Buffer.from(json, real), { contentEncoding })).toEqual({ city: 'Köln' });
  });

  it('is named as the cause where it is unknown and the body is not plainly valid', () => {
    const unread = [
      [Buffer.from(json, 'latin1'), { contentEncoding: 'cp850' }],
      [Buffer.from(json).toString('base64'), { contentEncoding: 'base64' }],
      ['a\0\0\0', { contentType: 'text/plain', contentEncoding: 'utf-32' }],
    ] as const;
    for (const [body, properties] of unread) {
      expect(() => decode(body, properties)).toThrow(`'${properties.contentEncoding}' is not a known charset`);
    }
    expect(() => decode('{"a":', { contentEncoding: 'latin-1' })).toThrow('not valid JSON');
  });
});

describe('a Nest envelope', () => {
  const created = { routingKeys: ['created'], patternKind: 'event' };
  const read = readerOf({ created });

  it.each(['text/plain', 'text/plain; charset=utf-8', 'application/octet-stream', 'application/json'])(
    'is opened as %s, with or without data',
    (contentType) => {
      const full = message('{"pattern":"created","data":{"id":9007199254740993}}', { contentType });
      expect(read(full)).toMatchObject({ by: 'created', payload: { id: 9007199254740993n } });
      expect(read(message({ pattern: 'created' }, { contentType }))).toMatchObject({
        by: 'created',
        payload: undefined,
      });
    },
  );

  it('is held to the limits as text too', () => {
    const deep = message(`{"pattern":"created","data":${'['.repeat(9)}${']'.repeat(9)}}`, {
      contentType: 'text/plain',
    });
    expect(String(read(deep).failure.error)).toContain('deeper than 8');
  });

  it('is not seen in text or JSON that is meant for another handler', () => {
    const mixed = readerOf({ created, notes: { routingKeys: ['note'] }, rest: {} });
    const text = '{"pattern":"created","data":1}';
    expect(mixed(message(text, { contentType: 'text/plain' }, 'shop', 'note'))).toMatchObject({ payload: text });
    expect(mixed(message('hello', { contentType: 'text/plain' }))).toMatchObject({ by: 'rest', payload: 'hello' });
    expect(mixed(message({ pattern: 'stripes' }))).toMatchObject({ by: 'rest', payload: { pattern: 'stripes' } });
  });

  it('is needed by a stock handler, even a lone one', () => expect(read(message({ id: 1 })).by).toBeUndefined());
});

describe('a handler with a routing key', () => {
  const created = { exchange: SHOP, routingKeys: ['created'] };
  const lone = readerOf({ created });
  const several = readerOf({ created, paid: { exchange: SHOP, routingKeys: ['paid.*'] } });
  const federated = (key) => message({}, { headers: { 'x-original-exchange': 'shop', 'x-original-routing-key': key } });
  const throughRetries = (read, received) =>
    [received, retried(received), retried(retried(received))].map((m) => read(m).by);

  it('takes what is put straight on its queue, where it is alone there', () => {
    expect(throughRetries(lone, message({}))).toEqual(['created', 'created', 'created']);
    expect(lone(message({}, {}, '', 'first.of.bcc')).by).toBe('created');
    expect(several(message({})).by).toBeUndefined();
  });

  it('takes what CC or federation brought under its key', () => {
    const copied = message({}, { headers: { CC: ['other', 'paid.card'] } }, 'shop', 'audit');
    expect(throughRetries(several, copied)).toEqual(['paid', 'paid', 'paid']);
    expect(retried(copied).properties).not.toHaveProperty('headers.CC');
    expect(throughRetries(several, federated('paid.card'))).toEqual(['paid', 'paid', 'paid']);
    const death = { queue: 'orders', exchange: 'shop', 'routing-keys': ['audit', 'paid.card'] };
    const replayed = message({}, { headers: { 'x-death': [death] } });
    expect(throughRetries(several, replayed)).toEqual(['paid', 'paid', 'paid']);
  });

  it('does not take a key or a pattern that is not its own', () => {
    const envelope = message({ pattern: 'cancelled', data: {} }, { contentType: 'application/json' });
    for (const other of [message({}, {}, 'shop', 'cancelled'), federated('cancelled'), envelope]) {
      expect([lone(other).by, lone(retried(other)).by]).toEqual([undefined, undefined]);
    }
  });
});

it('gives the size of a body once it is inflated, also where it is not JSON', () => {
  const sizeOf = (text) => readerOf({ all: {} })(message(gzipSync(text), { contentEncoding: 'gzip' })).bytes;
  expect([sizeOf(`"${'x'.repeat(9_998)}"`), sizeOf('x'.repeat(5_000))]).toEqual([10_000, 5_000]);
});

describe('a copy', () => {
  it('carries its times, and drops them when the next has none', () => {
    const waiting = retried(message({}), { dueAt: 2_000.5, deferredAt: 1_000 });
    expect(historyOf(waiting, 'orders')).toMatchObject({ dueAt: 2_001, deferredAt: 1_000 });
    expect(historyOf(waiting, 'other')).toMatchObject({ dueAt: undefined, deferredAt: undefined });
    expect(historyOf(retried(waiting), 'orders')).toMatchObject({ dueAt: undefined, deferredAt: undefined });
    expect(fingerprintOf(retried(waiting, { dueAt: 3_000 }))).not.toBe(fingerprintOf(waiting));
  });
});
