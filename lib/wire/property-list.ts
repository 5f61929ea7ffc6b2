// The properties of a content header frame, read and written exactly: see field-table.ts for why.
import { encodeNumber, encodeShortString, encodeTable, FieldReader } from './field-table.js';
import type { Headers, WireProperties } from './message.js';

/** In the order of their flags, from the highest of 16 bits down. */
const PROPERTIES = [
  'contentType',
  'contentEncoding',
  'headers',
  'deliveryMode',
  'priority',
  'correlationId',
  'replyTo',
  'expiration',
  'messageId',
  'timestamp',
  'type',
  'userId',
  'appId',
  'clusterId',
] as const;

const flagAt = (place: number): number => 0x8000 >> place;

/** `list` starts at the flags. */
export function decodeProperties(list: Buffer): WireProperties {
  const reader = new FieldReader(list);
  const flags = reader.take(2).readUInt16BE();
  const properties: WireProperties = {};
  for (const name of PROPERTIES.filter((_, place) => flags & flagAt(place))) {
    if (name === 'headers') properties.headers = new FieldReader(reader.longBytes()).table();
    else if (name === 'deliveryMode' || name === 'priority') properties[name] = reader.take(1).readUInt8();
    else if (name === 'timestamp') Object.assign(properties, timestampFrom(reader.take(8).readBigUInt64BE()));
    else properties[name] = reader.shortString();
  }
  return properties;
}

/** The entries of the headers in a list that has them. */
export function headerTableIn(list: Buffer): Buffer {
  const flags = list.readUInt16BE();
  let offset = 2;
  for (let place = 0; PROPERTIES[place] !== 'headers'; place++) {
    if (flags & flagAt(place)) offset += 1 + list.readUInt8(offset);
  }
  return list.subarray(offset + 4, offset + 4 + list.readUInt32BE(offset));
}

export function encodeProperties(properties: WireProperties): Buffer {
  let flags = 0;
  const parts = PROPERTIES.flatMap((name, place) => {
    const value = properties[name];
    if (value === undefined) return [];
    flags |= flagAt(place);
    if (name === 'headers') return encodeTable(value as Headers);
    if (name === 'timestamp') return encodeNumber('timestamp', properties.exactTimestamp ?? (value as number));
    return typeof value === 'number' ? encodeNumber('uint8', value) : encodeShortString(value as string);
  });
  return Buffer.concat([encodeNumber('uint16', flags), ...parts]);
}

function timestampFrom(exact: bigint): WireProperties {
  const timestamp = Number(exact);
  return Number.isSafeInteger(timestamp) ? { timestamp } : { timestamp, exactTimestamp: String(exact) };
}
