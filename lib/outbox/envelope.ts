// A stored format: later releases must read it. docs/stored-format.md describes it.
import type { ExchangeOptions } from '../common/exchange.js';
import type { Publication } from '../publish/compose.js';
import type { Headers, Outgoing } from '../wire/message.js';
import type { DueRow, StoredMessage } from './outbox-store.js';

interface Envelope extends Omit<Outgoing, 'body'> {
  /** A contract's exchange, which the relay declares before it sends. */
  readonly declare?: ExchangeOptions;
}

/** A header value that JSON has no form for. A table is wrapped too, so that none can be taken for another. */
type Wrapped = { bytes: string } | { bigint: string } | { table: Headers };

export function toStored({ message: { body, headers, ...rest }, exchange }: Publication): StoredMessage {
  const envelope: Envelope = { ...rest, headers: headers && mapValues(headers, wrap), declare: exchange };
  return { envelope: JSON.stringify(envelope), body };
}

export function fromStored({ envelope, body }: Pick<DueRow, 'envelope' | 'body'>): Publication {
  const { declare, ...rest } = envelope as Envelope;
  const message = Object.assign(rest, { body });
  if (message.headers) message.headers = mapValues(message.headers, unwrap);
  return { message, exchange: declare };
}

function wrap(value: unknown): unknown {
  if (typeof value === 'bigint') return { bigint: String(value) };
  if (typeof value !== 'object' || value === null) return value;
  if (Buffer.isBuffer(value)) return { bytes: value.toString('base64') };
  return Array.isArray(value) ? value.map(wrap) : { table: mapValues(value as Headers, wrap) };
}

function unwrap(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(unwrap);
  const wrapped = value as Wrapped;
  if ('bytes' in wrapped) return Buffer.from(wrapped.bytes, 'base64');
  return 'bigint' in wrapped ? BigInt(wrapped.bigint) : mapValues(wrapped.table, unwrap);
}

function mapValues(table: Headers, convert: (value: unknown) => unknown): Headers {
  return Object.fromEntries(Object.entries(table).map(([name, value]) => [name, convert(value)]));
}
