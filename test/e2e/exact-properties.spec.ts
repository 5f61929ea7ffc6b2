import { describe, expect, it } from '@jest/globals';
import { connect } from 'amqplib';
import { MemoryDedupeStore, PermanentError, RmqDeadLetters } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { range, waitFor } from '../support/wait.js';

const hex = (digits) => Buffer.from(digits.replaceAll(' ', ''), 'hex');
const shortString = (bytes) => Buffer.concat([Buffer.of(Buffer.from(bytes).length), Buffer.from(bytes)]);
const entry = (name, tag, digits) => Buffer.concat([shortString(name), Buffer.from(tag), hex(digits)]);

/** A client of another stack. It writes given bytes in the place of placeholders, and shows the bytes that it reads. */
async function openForeignClient() {
  const model: any = await connect(brokerUrl, { noDelay: true });
  cleanUp(() => model.close());
  const channel = await model.createConfirmChannel();
  const frames = model.connection.channels[channel.ch].buffer;
  const socket = model.connection.stream;
  const [write, read] = [frames.write.bind(frames), socket.read.bind(socket)];
  const swaps = new Map<string, Buffer>();
  let chunks = [];
  frames.write = (frame) => {
    for (const [placeholder, bytes] of swaps) {
      if (frame.includes(placeholder)) bytes.copy(frame, frame.indexOf(placeholder));
    }
    return write(frame);
  };
  socket.read = (size) => {
    const chunk = read(size);
    if (chunk) chunks.push(chunk);
    return chunk;
  };
  return {
    /** A placeholder for at least four bytes. */
    raw(bytes) {
      const placeholder = `~${swaps.size}`.padEnd(bytes.length, '~');
      swaps.set(placeholder, bytes);
      return placeholder;
    },
    /** A timestamp whose eight bytes are replaced. */
    rawTimestamp(bytes) {
      swaps.set('\0\0~time~', bytes);
      return Buffer.from('~time~').readUIntBE(0, 6);
    },
    async publish(exchange, key, body, options) {
      channel.publish(exchange, key, Buffer.from(JSON.stringify(body)), options);
      await channel.waitForConfirms();
    },
    /** The frames of the next message. */
    async take(queue) {
      await waitFor(() => {
        chunks = [];
        return channel.get(queue, { noAck: true });
      });
      return Buffer.concat(chunks);
    },
  };
}

const ID = hex('00 ff fe 80 41 c3');
const NANOSECONDS = hex('18 f9 a1 b2 c3 d4 e5 f7');

const oddProperties = (client) => ({
  messageId: client.raw(ID),
  // Decoded with replacement characters, it would no longer fit a short string.
  correlationId: client.raw(Buffer.alloc(200, 0xe9)),
  timestamp: client.rawTimestamp(NANOSECONDS),
  headers: {
    snowflake: { '!': 'int64', value: 1152921504606846977n },
    long: { '!': 'int64', value: 5 },
    int: { '!': 'int32', value: 5 },
    ratio: { '!': 'float', value: 0.1 },
    whole: { '!': 'double', value: 2 },
    city: client.raw(Buffer.from('Köln', 'latin1')),
    [client.raw(Buffer.from('größe', 'latin1'))]: true,
    list: [
      { '!': 'uint16', value: 7 },
      { '!': 'int64', value: -1152921504606846977n },
    ],
  },
});

const ODD_BYTES = [
  Buffer.concat([shortString(ID), NANOSECONDS]),
  shortString(Buffer.alloc(200, 0xe9)),
  entry('snowflake', 'l', '10 00 00 00 00 00 00 01'),
  entry('long', 'l', '00 00 00 00 00 00 00 05'),
  entry('int', 'I', '00 00 00 05'),
  entry('ratio', 'f', '3d cc cc cd'),
  entry('whole', 'd', '40 00 00 00 00 00 00 00'),
  entry('city', 'S', '00 00 00 04 4b f6 6c 6e'),
  entry(Buffer.from('größe', 'latin1'), 't', '01'),
  entry('list', 'A', '00 00 00 0c 75 00 07 6c ef ff ff ff ff ff ff ff'),
];

const missingFrom = (frames) => ODD_BYTES.filter((bytes) => !frames.includes(bytes));

describe('properties that amqplib alone would change', () => {
  it('reach the handler exactly, and are the same bytes after delayed retries', async () => {
    const [broker, client] = [await openBroker(), await openForeignClient()];
    const [queue, exchange] = [broker.name(), broker.name('x')];
    const seen = [];
    const fail = (_, { messageId, routingKey, headers }) => {
      seen.push([messageId, routingKey, headers.snowflake, headers.long, headers.city]);
      throw new Error('down');
    };
    const options = { queue, exchange, routingKey: '#', maxRetries: 3, backoffMs: 100 };
    await startWorker(handler(options, fail));

    await client.publish(exchange, client.raw(hex('61 2e ff 62')), {}, oddProperties(client));

    const dead = await client.take(`${queue}.dead`);
    expect(dead.includes('x-warren-attempts')).toBe(true);
    expect(missingFrom(dead)).toEqual([]);
    const exact = ['\0\udcff\udcfe\udc80A\udcc3', 'a.\udcffb', 1152921504606846977n, 5, 'K\udcf6ln'];
    expect(seen).toEqual([exact, exact, exact, exact]);
  });

  it('are the same bytes after a replay', async () => {
    const [broker, client] = [await openBroker(), await openForeignClient()];
    const queue = broker.name();
    const refuse = () => Promise.reject(new PermanentError('no'));
    const { module, events } = await startWorker(handler({ queue }, refuse));
    await client.publish('', queue, {}, oddProperties(client));
    await waitFor(() => broker.count(`${queue}.dead`));

    await module.get(RmqDeadLetters).replay(queue);

    await waitFor(() => events.deadLetter.length === 2);
    expect(missingFrom(await client.take(`${queue}.dead`))).toEqual([]);
  });

  it('can be published again by the handler', async () => {
    const [broker, client] = [await openBroker(), await openForeignClient()];
    const [queue, next] = [broker.name(), broker.name()];
    await (await broker.channel()).assertQueue(next);
    const forward = (payload, { messageId, headers }) =>
      publisher.publish('', next, payload, { messageId, headers: { snowflake: headers.snowflake } });
    const { publisher } = await startWorker(handler({ queue }, forward));

    await client.publish('', queue, {}, oddProperties(client));

    const frames = await client.take(next);
    expect([frames.includes(shortString(ID)), frames.includes(ODD_BYTES[2])]).toEqual([true, true]);
  });
});

it('runs each of 20 message ids that are not UTF-8 once under dedupe', async () => {
  const [broker, client] = [await openBroker(), await openForeignClient()];
  const queue = broker.name();
  const ran = [];
  const { events } = await startWorker(
    handler({ queue, dedupe: true, concurrency: 1 }, ({ n }) => void ran.push(n)),
    { dedupeStore: new MemoryDedupeStore() },
  );
  const ids = range(20).map((n) => client.raw(Buffer.of(0x69, 0x64, 0x80 + n, 0x21)));

  for (const [at, messageId] of [...ids, ...ids].entries()) await client.publish('', queue, { n: at }, { messageId });

  await waitFor(() => ran.length + events.duplicate.length === 40);
  expect(ran).toEqual(range(20));
});

describe('a request', () => {
  it('is answered under its own bytes where its correlation id is not UTF-8', async () => {
    const [broker, client] = [await openBroker(), await openForeignClient()];
    const [queue, replyTo] = [broker.name(), broker.name()];
    await (await broker.channel()).assertQueue(replyTo);
    await startWorker(handler({ queue, rpc: true }, () => ({ sum: 3 })));

    await client.publish('', queue, {}, { replyTo, correlationId: client.raw(ID) });

    const reply = await client.take(replyTo);
    expect([reply.includes(shortString(ID)), reply.includes('{"sum":3}')]).toEqual([true, true]);
  });

  it('is kept as a dead letter, without running, where its replyTo is not UTF-8', async () => {
    const [broker, client] = [await openBroker(), await openForeignClient()];
    const queue = broker.name();
    const ran = [];
    const { events } = await startWorker(handler({ queue, rpc: true }, (payload) => ran.push(payload)));

    await client.publish('', queue, {}, { replyTo: client.raw(ID), correlationId: 'a' });

    expect((await client.take(`${queue}.dead`)).includes(shortString(ID))).toBe(true);
    expect([ran, events.deadLetter[0].reason]).toEqual([[], expect.stringContaining('replyTo is not UTF-8')]);
  });
});
