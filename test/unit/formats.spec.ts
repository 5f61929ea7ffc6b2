import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { resolveHandlers } from '../../lib/options/resolve-options.js';
import { layoutOf, queuesOf } from '../../lib/topology/layout.js';
import { matchesTopic } from '../../lib/topology/matching.js';
import { decodeBody, encodeBody } from '../../lib/wire/body.js';
import { copyOf, shedToFit } from '../../lib/wire/copy.js';
import { historyOf } from '../../lib/wire/history.js';
import { parseJson } from '../../lib/wire/json.js';
import { newMessageId } from '../../lib/wire/message-id.js';
import { assertSendable } from '../../lib/wire/sendable.js';

const seeded = { seed: 11, numRuns: 300 };
const received = (properties) => ({
  content: Buffer.from('{}'),
  properties,
  fields: { deliveryTag: 1, redelivered: false, exchange: '', routingKey: 'orders' },
});
const origin = { exchange: 'shop', routingKey: 'order.created' };

// Brokers hold these across upgrades. A change here needs a migration.
describe('the stored format', () => {
  it('has these queues', () => {
    const { queues } = resolveHandlers([{ name: 'h', options: { queue: 'orders', maxRetries: 2 } }], { url: '' });
    const into = (exchange) => ({
      'x-queue-type': 'quorum',
      'x-dead-letter-exchange': exchange,
      'x-dead-letter-routing-key': 'orders',
      'x-dead-letter-strategy': 'at-least-once',
      'x-overflow': 'reject-publish',
    });
    expect(queuesOf(layoutOf(queues[0]))).toEqual([
      { name: 'orders', arguments: { ...into('orders.dead'), 'x-delivery-limit': 100 } },
      { name: 'orders.suspect', arguments: { ...into('orders.dead'), 'x-delivery-limit': 100 } },
      { name: 'orders.dead', arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 2_147_483_647 } },
      { name: 'orders.wait.1000', arguments: { ...into(''), 'x-message-ttl': 1_000 } },
    ]);
  });

  it('has these headers', () => {
    const waiting = {
      'x-warren-queue': 'orders',
      'x-warren-exchange': 'shop',
      'x-warren-routing-key': 'order.created',
      'x-warren-attempts': 2,
      'x-warren-interruptions': 1,
      'x-warren-error': 'Error: down',
    };
    const note = { queue: 'orders', origin, attempts: 2, interruptions: 1, error: 'Error: down' };
    const dead = { ...waiting, 'x-warren-handler': 'h', 'x-warren-dead-at': '1970-01-01T00:00:00.000Z' };
    expect(copyOf(received({}), origin, note).headers).toEqual(waiting);
    expect(copyOf(received({}), origin, { ...note, handler: 'h', deadAt: new Date(0) }).headers).toEqual(dead);
    expect(historyOf(received({ headers: waiting }), 'orders')).toEqual({ ...origin, attempts: 2, interruptions: 1 });
    expect(historyOf(received({ headers: dead }), 'orders')).toEqual({ ...origin, attempts: 0, interruptions: 0 });
  });
});

it('matches topics as the definition of * and # says', async () => {
  const byDefinition = ([part, ...rest], words) => {
    if (part === undefined) return words.length === 0;
    if (part === '#')
      return byDefinition(rest, words) || (words.length > 0 && byDefinition([part, ...rest], words.slice(1)));
    return words.length > 0 && (part === '*' || part === words[0]) && byDefinition(rest, words.slice(1));
  };
  const wordsFrom = (...words) => fc.array(fc.constantFrom(...words), { maxLength: 5 });
  const property = fc.property(wordsFrom('a', 'b', '*', '#'), wordsFrom('a', 'b'), (pattern, key) => {
    expect(matchesTopic(pattern.join('.'), key.join('.'))).toBe(byDefinition(pattern as any, key));
  });
  await fc.assert(property, { ...seeded, numRuns: 2_000 });
});

it('decodes what it encodes', async () => {
  const payload = fc.oneof(
    fc.jsonValue().map((value) => parseJson(JSON.stringify(value))),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  );
  const property = fc.property(payload, (value) => {
    const { body, contentType } = encodeBody(value);
    expect(decodeBody(body, { contentType }, { maxBodyBytes: 2 ** 20, maxDepth: 64 })).toEqual(value);
  });
  await fc.assert(property, seeded);
});

it('sheds a copy until it can be sent, and keeps its own headers and the small ones', async () => {
  const value = fc.oneof(
    fc.constantFrom(NaN, Infinity, 1, 'small'),
    fc.nat(70_000).map((length) => 'x'.repeat(length)),
  );
  const property = fc.property(fc.dictionary(fc.constantFrom('a', 'b', 'c', 'd'), value), (headers) => {
    const copy = shedToFit(
      copyOf(received({ headers, type: '\ufffd'.repeat(100) }), origin, { queue: 'orders', origin, attempts: 1 }),
    );
    assertSendable(copy);
    expect(copy).toMatchObject({ type: undefined, headers: { 'x-warren-routing-key': 'order.created' } });
    for (const [name, kept] of Object.entries(headers)) {
      if (kept === 1 || kept === 'small') expect(copy.headers[name]).toBe(kept);
      if (!(name in copy.headers)) expect(String(copy.headers['x-warren-shed']).split(', ')).toContain(name);
    }
  });
  await fc.assert(property, { ...seeded, numRuns: 100 });
});

it('gives message ids of one length that do not repeat', () => {
  const ids = new Set(Array.from({ length: 1_000 }, newMessageId));
  expect([...ids].filter((id) => /^[0-9a-f]{30}$/.test(id))).toHaveLength(1_000);
});
