import { randomBytes } from 'node:crypto';
import { connect } from 'amqplib';
import { WAIT_LADDER_MS } from '../../lib/policy/waits.js';
import { startProxy } from '../../scripts/services/proxy.js';
import { cleanUp } from './cleanup.js';
import { waitFor } from './wait.js';

export const brokerUrl = process.env.RABBITMQ_URL;
if (!brokerUrl) throw new Error('RABBITMQ_URL is not set; run the tests with npm test');

/** A plain amqplib client beside the library, which deletes what the test has named when the test ends. */
export async function openBroker(url = brokerUrl) {
  const names = new Set<string>();
  const waits = new Set(WAIT_LADDER_MS);
  let connection, channel;

  /** The current confirm channel. A refusal or a restart of the broker leads to a new one. */
  async function open() {
    if (!connection) {
      connection = await connect(url, { noDelay: true });
      connection.on('error', () => {}).on('close', () => (connection = undefined));
    }
    if (!channel) {
      channel = await connection.createConfirmChannel();
      channel.on('error', () => {}).on('close', () => (channel = undefined));
    }
    return channel;
  }

  const broker = {
    url,
    channel: open,

    /** A name that no other test has, for a queue or an exchange. */
    name(stem = 'q') {
      const name = `test.${stem}.${randomBytes(5).toString('hex')}`;
      names.add(name);
      return name;
    },

    /** Also deletes the wait queues with these steps. */
    expectWaits(steps) {
      for (const ms of steps) waits.add(ms);
    },

    /** Bytes and strings go as they are, anything else as JSON. */
    async publish(exchange, key, body, options = {}) {
      await broker.publishAll(exchange, key, [body], () => options);
    },

    async publishAll(exchange, key, bodies, optionsFor: any = () => ({})) {
      const ch = await open();
      for (const [at, body] of bodies.entries()) {
        const bytes = Buffer.isBuffer(body)
          ? body
          : Buffer.from(typeof body === 'string' ? body : JSON.stringify(body));
        ch.publish(exchange, key, bytes, { persistent: true, ...optionsFor(body, at) });
      }
      await ch.waitForConfirms();
    },

    /** `{ messageCount, consumerCount }`, or undefined where there is no such queue. */
    async info(queue) {
      return (await open()).checkQueue(queue).catch(() => undefined);
    },

    async count(queue) {
      return (await broker.info(queue))?.messageCount;
    },

    /** Waits for `count` messages, and removes them from the queue. */
    async take(queue, count = 1) {
      const messages = [];
      await waitFor(async () => {
        const ch = await open();
        for (let message; messages.length < count && (message = await ch.get(queue)); ch.ack(message)) {
          messages.push(message);
        }
        return messages.length === count;
      });
      return messages;
    },
  };

  cleanUp(async () => {
    const ch = await open();
    for (const name of names) {
      const suffixes = [
        '',
        '.dead',
        '.suspect',
        '.notes',
        '.waits',
        '.trials',
        '.due',
        ...[...waits].map((ms) => `.wait.${ms}`),
      ];
      for (const suffix of suffixes) await ch.deleteQueue(name + suffix);
      for (const suffix of ['', '.dead']) await ch.deleteExchange(name + suffix);
    }
    await connection.close();
  });
  return broker;
}

export const json = (message) => JSON.parse(message.content.toString());

const BASIC_METHODS = { 10: 'qos', 20: 'consume', 30: 'cancel', 40: 'publish', 80: 'ack', 90: 'reject', 120: 'nack' };

/** A fault proxy that also records the `basic.*` methods which clients send through it. */
export async function openProxy(url = brokerUrl, options = {}) {
  const proxy = await startProxy(url, options);
  cleanUp(() => proxy.stop());
  const frames = [];
  const unread = new Map();
  proxy.onClientData((connection, chunk) => {
    const protocolHeaderBytes = 8;
    let bytes = unread.has(connection)
      ? Buffer.concat([unread.get(connection), chunk])
      : chunk.subarray(protocolHeaderBytes);
    while (bytes.length >= 8 && bytes.length >= 8 + bytes.readUInt32BE(3)) {
      const method = bytes[0] === 1 && bytes.readUInt16BE(7) === 60 && BASIC_METHODS[bytes.readUInt16BE(9)];
      if (method)
        frames.push({ connection, channel: bytes.readUInt16BE(1), method, ...fieldsOf(method, bytes.subarray(11)) });
      bytes = bytes.subarray(8 + bytes.readUInt32BE(3));
    }
    unread.set(connection, bytes);
  });
  const sent = (...methods) => frames.filter(({ method }) => methods.includes(method));
  return Object.assign(proxy, { sent, settlements: () => sent('ack', 'nack', 'reject') });
}

function fieldsOf(method, args) {
  const shortString = (at) => args.toString('utf8', at + 1, at + 1 + args[at]);
  if (method === 'qos') return { count: args.readUInt16BE(4) };
  if (method === 'consume') return { queue: shortString(2) };
  if (method === 'cancel') return {};
  if (method === 'publish') return { exchange: shortString(2), routingKey: shortString(3 + args[2]) };
  const tag = Number(args.readBigUInt64BE(0));
  const [first, second] = [!!(args[8] & 1), !!(args[8] & 2)];
  if (method === 'reject') return { tag, requeue: first };
  return method === 'ack' ? { tag, multiple: first } : { tag, multiple: first, requeue: second };
}
