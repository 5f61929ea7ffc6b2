import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { bytesFromString, stringFromBytes } from '../../lib/wire/byte-string.js';
import { encodeTable, FieldReader } from '../../lib/wire/field-table.js';

const seeded = { seed: 11, numRuns: 300 };
const require = createRequire(import.meta.url);
const amqplib = require(join(dirname(require.resolve('amqplib')), 'lib/codec.js'));

function encodedByAmqplib(table) {
  const buffer = Buffer.alloc(65_536);
  return buffer.subarray(0, amqplib.encodeTable(buffer, table, 0));
}

const typed = (type, values) => values.map((value) => ({ '!': type, value }));
const scalar = fc.oneof(
  fc.string({ unit: 'binary', maxLength: 5 }),
  fc.constantFrom(true, false, null),
  fc.maxSafeInteger(),
  typed('int16', fc.integer({ min: -32_768, max: 32_767 })),
  typed('int32', fc.integer()),
  typed('uint32', fc.nat()),
  typed('uint8', fc.nat(255)),
  typed('int64', fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n)),
  typed('timestamp', fc.bigInt(0n, 2n ** 64n - 1n)),
  typed('float', fc.float({ noNaN: true })),
  typed('double', fc.double({ noNaN: true })),
  typed('decimal', fc.record({ places: fc.nat(255), digits: fc.nat() })),
);
const tableOf = (value) => fc.dictionary(fc.constantFrom('a', 'b', 'größe', '!', '__proto__'), value);
const table = tableOf(fc.oneof(scalar, fc.array(scalar, { maxLength: 3 }), typed('table', tableOf(scalar))));

it('turns a table into plain JSON that either encoder writes as the same bytes', async () => {
  const property = fc.property(table, (headers) => {
    const bytes = encodedByAmqplib(headers);
    const kept = JSON.parse(JSON.stringify(new FieldReader(bytes.subarray(4), true).table()));
    const written = [encodeTable(kept), encodedByAmqplib(kept)].map((again) => again.toString('hex'));
    expect(written).toEqual([bytes.toString('hex'), bytes.toString('hex')]);
  });
  await fc.assert(property, seeded);
});

it('turns any bytes into a string and back', async () => {
  const property = fc.property(fc.uint8Array(), fc.string({ unit: 'binary' }), (bytes, text) => {
    expect([...bytesFromString(stringFromBytes(Buffer.from(bytes)))]).toEqual([...bytes]);
    expect([stringFromBytes(Buffer.from(text)), bytesFromString(text).toString()]).toEqual([text, text]);
  });
  await fc.assert(property, seeded);
});
