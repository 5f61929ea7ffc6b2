// amqplib changes some of what other stacks send: see lib/wire/field-table.ts. Only the frames of such messages are
// read again, or written, here. Any other message costs one look at its properties.
import type { Writable } from 'node:stream';
import { hasEscapedBytes, hasReplacementCharacter } from '../wire/byte-string.js';
import { encodeNumber, encodeShortString, FieldReader } from '../wire/field-table.js';
import type { Headers, Outgoing, WireProperties } from '../wire/message.js';
import { decodeProperties, encodeProperties, headerTableIn } from '../wire/property-list.js';
import { MAX_HEADER_DEPTH } from '../wire/sendable.js';
import { rememberSource } from '../wire/typed-headers.js';

/** The inner parts of amqplib's connection that are used here. */
export interface FrameCodec {
  readonly unparsed: { readonly bytes: Buffer };
  /** By channel number. */
  readonly channels: readonly ({ readonly buffer: Writable } | null)[];
  /** Calls itself after each read from the socket. */
  recvFrame: () => Frame | false;
  sendMessage: (channel: number) => boolean;
  sendContent(channel: number, body: Buffer): boolean;
}

interface Frame {
  readonly id?: number;
  readonly fields: WireProperties & { routingKey?: string };
}

const BASIC = 60;
const PUBLISH = (BASIC << 16) + 40;
const RETURN = (BASIC << 16) + 50;
const DELIVER = (BASIC << 16) + 60;
const GET_OK = (BASIC << 16) + 71;
const METHOD_FRAME = 1;
const HEADER_FRAME = 2;
const FRAME_END = Buffer.of(0xce);
/** The type, the channel and the size. */
const FRAME_START_BYTES = 7;
/** The class, the weight and the size of the body. */
const BEFORE_PROPERTIES_BYTES = 12;

/** Makes a connection give every received property, header and routing key its exact value. */
export function receiveExactly(codec: FrameCodec): void {
  const receive = codec.recvFrame.bind(codec);
  codec.recvFrame = () => {
    const { bytes } = codec.unparsed;
    const frame = receive();
    if (!frame) return frame;
    const { id, fields } = frame;
    if (id === BASIC) restoreProperties(fields, bytes);
    else if (id === DELIVER || id === GET_OK || id === RETURN) restoreRoutingKey(frame, bytes);
    return frame;
  };
}

/** Whether amqplib would refuse or change something in the message. */
export function needsExactFrames(message: Outgoing): boolean {
  return (
    message.exactTimestamp !== undefined ||
    message.clusterId !== undefined ||
    hasEscapedBytes(message.routingKey) ||
    someString(message, hasEscapedBytes) ||
    (message.headers !== undefined && someLeaf(message.headers, isBeyondAmqplib))
  );
}

/** Runs amqplib's `publish`, which keeps its checks and its count of confirms, with the frames written here. */
export function publishExactly(codec: FrameCodec, message: Outgoing, publish: () => boolean): boolean {
  const { sendMessage } = codec;
  codec.sendMessage = (channel) => {
    // Writes nothing, and throws if the connection is closing.
    codec.sendContent(channel, Buffer.alloc(0));
    const hasRoom = codec.channels[channel]?.buffer.write(framesBeforeBody(channel, message)) ?? false;
    return codec.sendContent(channel, message.body) && hasRoom;
  };
  try {
    return publish();
  } finally {
    codec.sendMessage = sendMessage;
  }
}

function restoreProperties(properties: WireProperties, bytes: Buffer): void {
  const { headers, timestamp = 0 } = properties;
  const mayBeChanged =
    timestamp > Number.MAX_SAFE_INTEGER ||
    someString(properties, hasReplacementCharacter) ||
    (headers !== undefined && someLeaf(headers, mayHaveChanged));
  const hasNumbers = headers !== undefined && someLeaf(headers, isNumber);
  if (!mayBeChanged && !hasNumbers) return;
  const list = payloadIn(bytes)?.subarray(BEFORE_PROPERTIES_BYTES);
  if (!list) return;
  if (mayBeChanged) Object.assign(properties, decodeProperties(list));
  // Copied, or it would keep all that was read from the socket with it.
  if (hasNumbers) rememberSource(properties.headers as Headers, Buffer.from(headerTableIn(list)));
}

function restoreRoutingKey({ id, fields }: Frame, bytes: Buffer): void {
  const payload = hasReplacementCharacter(fields.routingKey) && payloadIn(bytes);
  if (!payload) return;
  const reader = new FieldReader(payload);
  // The method's id; a reply code and text, or any consumer tag, a delivery tag and a flag; the exchange.
  reader.take(id === RETURN ? 4 + 2 : 4);
  if (id !== GET_OK) reader.shortString();
  if (id !== RETURN) reader.take(8 + 1);
  reader.shortString();
  fields.routingKey = reader.shortString();
}

/** Undefined where the frame was not whole yet. An inner call of `recvFrame` has then dealt with it. */
function payloadIn(bytes: Buffer): Buffer | undefined {
  const end = bytes.length < FRAME_START_BYTES ? Infinity : FRAME_START_BYTES + bytes.readUInt32BE(3);
  return end < bytes.length ? bytes.subarray(FRAME_START_BYTES, end) : undefined;
}

function framesBeforeBody(channel: number, message: Outgoing): Buffer {
  const { exchange, routingKey, mandatory, body } = message;
  const unused = encodeNumber('uint16', 0);
  const frame = (type: number, ...parts: Buffer[]): Buffer[] => {
    const payload = Buffer.concat(parts);
    return [
      Buffer.of(type),
      encodeNumber('uint16', channel),
      encodeNumber('uint32', payload.length),
      payload,
      FRAME_END,
    ];
  };
  const target = [exchange, routingKey].map(encodeShortString);
  const bodySize = encodeNumber('int64', body.length);
  return Buffer.concat([
    ...frame(METHOD_FRAME, encodeNumber('uint32', PUBLISH), unused, ...target, Buffer.of(Number(mandatory))),
    ...frame(HEADER_FRAME, encodeNumber('uint16', BASIC), unused, bodySize, encodeProperties(message)),
  ]);
}

function someString(properties: WireProperties, test: (text: string | undefined) => boolean): boolean {
  return (
    test(properties.messageId) ||
    test(properties.correlationId) ||
    test(properties.replyTo) ||
    test(properties.contentType) ||
    test(properties.contentEncoding) ||
    test(properties.type) ||
    test(properties.appId) ||
    test(properties.clusterId)
  );
}

/** Tries the names of a table too. It stops at a depth from which nothing can be sent. */
function someLeaf(value: unknown, test: (leaf: unknown) => boolean, depth = 0): boolean {
  if (typeof value !== 'object' || value === null) return test(value);
  if (depth > MAX_HEADER_DEPTH || Buffer.isBuffer(value)) return false;
  for (const name in value) if (test(name) || someLeaf((value as Headers)[name], test, depth + 1)) return true;
  return false;
}

const isNumber = (leaf: unknown): boolean => typeof leaf === 'number';

function mayHaveChanged(leaf: unknown): boolean {
  if (typeof leaf === 'string') return hasReplacementCharacter(leaf);
  return typeof leaf === 'number' && Math.abs(leaf) > Number.MAX_SAFE_INTEGER;
}

function isBeyondAmqplib(leaf: unknown): boolean {
  return typeof leaf === 'string' ? hasEscapedBytes(leaf) : typeof leaf === 'bigint';
}
