// AMQP's field tables, read and written exactly. amqplib does it for ordinary messages, but it rounds 64-bit integers,
// replaces bytes that are not UTF-8 and forgets the types of numbers. `{ '!': type, value }` is its own notation.
import { isRecord } from '../common/schema.js';
import { bytesFromString, stringFromBytes } from './byte-string.js';
import type { Headers } from './message.js';

interface NumberType {
  readonly tag: string;
  /** The first is the one that a typed table has. */
  readonly names: readonly [string, ...string[]];
  readonly size: number;
  read(bytes: Buffer): number | bigint;
  write(bytes: Buffer, value: number | bigint | string): void;
}

type Narrow = 'Int8' | 'UInt8' | 'Int16BE' | 'UInt16BE' | 'Int32BE' | 'UInt32BE' | 'FloatBE' | 'DoubleBE';

const narrow = (tag: string, names: NumberType['names'], size: number, as: Narrow): NumberType => ({
  tag,
  names,
  size,
  read: (bytes) => bytes[`read${as}`](),
  write: (bytes, value) => bytes[`write${as}`](Number(value)),
});

const wide = (tag: string, names: NumberType['names'], as: 'BigInt64BE' | 'BigUInt64BE'): NumberType => ({
  tag,
  names,
  size: 8,
  read: (bytes) => {
    const value = bytes[`read${as}`]();
    return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  },
  write: (bytes, value) => bytes[`write${as}`](BigInt(value)),
});

const NUMBER_TYPES = [
  narrow('b', ['int8', 'byte'], 1, 'Int8'),
  narrow('B', ['uint8', 'unsignedbyte'], 1, 'UInt8'),
  narrow('s', ['int16', 'short'], 2, 'Int16BE'),
  narrow('u', ['uint16', 'unsignedshort'], 2, 'UInt16BE'),
  narrow('I', ['int32', 'int'], 4, 'Int32BE'),
  narrow('i', ['uint32', 'unsignedint'], 4, 'UInt32BE'),
  narrow('f', ['float'], 4, 'FloatBE'),
  narrow('d', ['double', 'float64'], 8, 'DoubleBE'),
  wide('l', ['int64', 'long'], 'BigInt64BE'),
  wide('L', ['int64'], 'BigInt64BE'),
  wide('T', ['timestamp'], 'BigUInt64BE'),
];

/** What is deeper is left as bytes, so that it cannot overflow the stack. Nothing that deep can be sent. */
const MAX_DEPTH = 100;

const typedAs = (type: string, value: unknown): Headers => ({ '!': type, value });

/** The type that amqplib gives a plain number. */
function defaultTypeOf(value: number | bigint): string {
  if (typeof value === 'bigint') return 'int64';
  if (!Number.isInteger(value)) return 'double';
  const bits = [8, 16, 32, 64].find((width) => value >= -(2 ** (width - 1)) && value < 2 ** (width - 1));
  return bits ? `int${bits}` : 'double';
}

/** Takes AMQP's values from the front of a buffer. */
export class FieldReader {
  private offset = 0;

  /** With `keepsTypes`, a number is `{ '!': type, value }` unless a plain one would be sent as the same bytes. */
  constructor(
    private readonly bytes: Buffer,
    private readonly keepsTypes = false,
    private readonly depth = 0,
  ) {}

  take(size: number): Buffer {
    return this.bytes.subarray(this.offset, (this.offset += size));
  }

  shortString(): string {
    return stringFromBytes(this.take(this.take(1).readUInt8()));
  }

  longBytes(): Buffer {
    return this.take(this.take(4).readUInt32BE());
  }

  /** The rest of the buffer, as the entries of a table. */
  table(): Headers {
    return Object.fromEntries(this.untilEnd(() => [this.shortString(), this.value()] as const));
  }

  private untilEnd<T>(read: () => T): T[] {
    const items: T[] = [];
    while (this.offset < this.bytes.length) items.push(read());
    return items;
  }

  private value(): unknown {
    const tag = this.take(1).toString('latin1');
    if (tag === 'S') return stringFromBytes(this.longBytes());
    if (tag === 'x') return this.longBytes();
    if (tag === 't') return this.take(1).readUInt8() !== 0;
    if (tag === 'V') return null;
    if (tag === 'D')
      return typedAs('decimal', { places: this.take(1).readUInt8(), digits: this.take(4).readUInt32BE() });
    if (tag !== 'A' && tag !== 'F') return this.number(tag);
    if (this.depth >= MAX_DEPTH) return this.longBytes();
    const inner = new FieldReader(this.longBytes(), this.keepsTypes, this.depth + 1);
    if (tag === 'A') return inner.untilEnd(() => inner.value());
    const table = inner.table();
    return Object.hasOwn(table, '!') ? typedAs('table', table) : table;
  }

  private number(tag: string): unknown {
    const type = NUMBER_TYPES.find((candidate) => candidate.tag === tag);
    if (!type) throw new TypeError(`a header has the unknown type ${tag}`);
    const [name] = type.names;
    const value = type.read(this.take(type.size));
    if (!this.keepsTypes) return name === 'timestamp' ? typedAs(name, value) : value;
    // As text, where JSON would change the value or a reader would take it for another type.
    if (Object.is(value, -0)) return typedAs(name, '-0');
    if (!(Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER)) return typedAs(name, String(value));
    return defaultTypeOf(value) === name ? value : typedAs(name, value);
  }
}

export function encodeShortString(text: string): Buffer {
  const bytes = bytesFromString(text);
  return Buffer.concat([encodeNumber('uint8', bytes.length), bytes]);
}

/** Without a tag. Throws a `RangeError` for a value that the type cannot hold. */
export function encodeNumber(typeName: string, value: number | bigint | string): Buffer {
  const type = numberTypeNamed(typeName);
  const bytes = Buffer.alloc(type.size);
  type.write(bytes, value);
  return bytes;
}

export function encodeTable(table: Headers): Buffer {
  const entries = Object.entries(table).filter(([, value]) => value !== undefined);
  return withLength(entries.flatMap(([name, value]) => [encodeShortString(name), encodeValue(value)]));
}

function encodeValue(value: unknown): Buffer {
  if (typeof value === 'string') return tagged('S', withLength([bytesFromString(value)]));
  if (typeof value === 'boolean') return tagged('t', Buffer.of(Number(value)));
  if (typeof value === 'number' || typeof value === 'bigint') return encodeTyped(defaultTypeOf(value), value);
  if (value === null) return tagged('V');
  if (Buffer.isBuffer(value)) return tagged('x', withLength([value]));
  if (Array.isArray(value)) return tagged('A', withLength(value.map(encodeValue)));
  if (!isRecord(value)) throw new TypeError(`a header cannot hold a value of the type ${typeof value}`);
  return Object.hasOwn(value, '!') ? encodeTyped(String(value['!']), value.value) : tagged('F', encodeTable(value));
}

function encodeTyped(type: string, value: unknown): Buffer {
  if (type === 'table') return tagged('F', encodeTable(value as Headers));
  if (type === typeof value) return encodeValue(value);
  if (type !== 'decimal') return tagged(numberTypeNamed(type).tag, encodeNumber(type, value as number));
  const { places, digits } = value as { places: number; digits: number };
  return tagged('D', encodeNumber('uint8', places), encodeNumber('uint32', digits));
}

function numberTypeNamed(name: string): NumberType {
  const type = NUMBER_TYPES.find(({ names }) => names.includes(name));
  if (!type) throw new TypeError(`a header has the unknown type ${name}`);
  return type;
}

function tagged(tag: string, ...parts: Buffer[]): Buffer {
  return Buffer.concat([Buffer.from(tag), ...parts]);
}

function withLength(parts: Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  return Buffer.concat([encodeNumber('uint32', content.length), content]);
}
