import { gzipSync } from 'node:zlib';
import { describe, expect, it } from '@jest/globals';
import { IsNumber } from 'class-validator';
import { handler, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { waitFor } from '../support/wait.js';

class Charge {
  @IsNumber() amount: number;
}

async function consuming(moduleOptions = {}, options = {}, type = undefined) {
  const broker = await openBroker();
  const queue = broker.name();
  const payloads = [];
  const controller = handler(
    { queue, prefetch: 1, annotate: true, ...options },
    (payload) => void payloads.push(payload),
    type,
  );
  const worker = await startWorker(controller, moduleOptions);
  const send = (body, properties = {}) => broker.publish('', queue, body, properties);
  const nextDead = async () => {
    const [{ content, properties }] = await broker.take(`${queue}.dead`);
    return { content, reason: properties.headers['x-warren-error'] };
  };
  return { ...worker, payloads, send, nextDead };
}

describe('bodies', () => {
  it('reads JSON as other stacks send it', async () => {
    const value = { name: 'Zoë €', data: [1], pattern: null };
    const text = JSON.stringify(value);
    const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
    const forms = [
      [text, {}],
      [`\ufeff${text}`, {}],
      [` ${text}\r\n`, { contentType: 'json' }],
      [text, { contentType: 'application/json; charset=utf-8' }],
      [text, { contentType: 'Application/JSON' }],
      [text, { contentType: 'application/cloudevents+json' }],
      [text, { contentType: 'text/json;charset="UTF-8"' }],
      [text, { contentType: 'application/json', contentEncoding: 'UTF-8' }],
      [gzipSync(text), { contentEncoding: 'gzip' }],
      [gzipSync(text), { contentType: 'application/json', contentEncoding: 'gzip, UTF-8' }],
      [utf16, { contentType: 'application/json; charset=utf-16' }],
      [Buffer.from(utf16).swap16(), { contentEncoding: 'UTF-16' }],
      [Buffer.from(text.replace('€', '\x80'), 'latin1'), { contentType: 'application/json; charset=windows-1252' }],
    ];
    const { send, payloads, events } = await consuming();
    for (const [body, properties] of forms) await send(body, properties);
    await waitFor(() => payloads.length + events.deadLetter.length === forms.length);
    expect(payloads).toEqual(forms.map(() => value));
  });

  it('gives text and bytes by content type, and leaves the rest to a codec', async () => {
    const codec = {
      decode: (body, { contentType }) => (contentType === 'text/csv' ? body.toString().split(',') : undefined),
    };
    const { send, payloads } = await consuming({ codec });
    await send('{not json', { contentType: 'text/plain' });
    await send(Buffer.from([0xff, 0]), { contentType: 'application/x-protobuf' });
    await send(gzipSync('a,b'), { contentType: 'text/csv', contentEncoding: 'gzip' });
    await waitFor(() => payloads.length === 3);
    expect(payloads).toEqual(['{not json', Buffer.from([0xff, 0]), ['a', 'b']]);
  });

  it('dead-letters what it cannot read at once, with its bytes and the cause, and goes on', async () => {
    const bad = [
      ['{ac', {}, /not valid JSON/],
      ['', {}, /body is empty/],
      [
        Buffer.from('"caf\xe9"', 'latin1'),
        { contentType: 'application/json; charset=utf-8' },
        /not valid in the charset 'utf-8'/,
      ],
      ['"café"', { contentType: 'application/json; charset=us-ascii' }, /not valid in the charset 'us-ascii'/],
      ['{}', { contentEncoding: 'gzip' }, /cannot be inflated/],
      [`"${'x'.repeat(1_000)}"`, {}, /1002 bytes, over the limit of 1000 bytes.*maxBodyBytes/],
      [gzipSync(Buffer.alloc(100_000)), { contentEncoding: 'gzip' }, /inflated body is over the limit/],
      ['[[[[[]]]]]', {}, /deeper than 4 levels.*maxDepth/],
    ];
    const { send, payloads, events, nextDead } = await consuming({ maxBodyBytes: 1_000, maxDepth: 4 });
    for (const [body, properties, reason] of bad) {
      await send(body, properties);
      expect(await nextDead()).toEqual({
        content: Buffer.from(body as string),
        reason: expect.stringMatching(reason as RegExp),
      });
    }
    await send('[[[[1]]]]');
    await waitFor(() => payloads.length);
    expect([payloads, events.retry]).toEqual([[[[[[1]]]]], []]);
  });

  it('keeps control characters from a body out of the log', async () => {
    const { send, nextDead, logs } = await consuming();
    await send('\x1b[2J\nforged line', { messageId: 'a\nb' });
    await nextDead();
    const line = await waitFor(() => logs.find((entry) => entry.startsWith('Dead-lettered')));
    expect(line).toMatch(/^\P{Cc}+$/u);
  });
});

describe('a DTO', () => {
  it('arrives as an instance, and an invalid one is dead-lettered with its field and rule', async () => {
    const { send, payloads, events, nextDead } = await consuming({}, {}, Charge);
    for (const body of ['{"amount":"x"}', 'null']) {
      await send(body);
      expect((await nextDead()).reason).toMatch(/amount: isNumber/);
    }
    await send('[]');
    expect((await nextDead()).reason).toMatch(/it is a list, where one Charge object was expected/);
    await send('amount=3', { contentType: 'text/plain' });
    expect((await nextDead()).reason).toMatch(/the payload is text.*JSON contentType/);
    await send({ amount: 3 });
    await waitFor(() => payloads.length);
    expect(payloads).toStrictEqual([Object.assign(new Charge(), { amount: 3 })]);
    expect(events.retry).toEqual([]);
  });

  it('is left alone with validate: false', async () => {
    const { send, payloads } = await consuming({}, { validate: false }, Charge);
    await send({ amount: 'x' });
    await waitFor(() => payloads.length);
    expect(payloads[0]).not.toBeInstanceOf(Charge);
  });

  it("takes ValidationPipe's options", async () => {
    const { send, nextDead } = await consuming(
      {},
      { validate: { whitelist: true, forbidNonWhitelisted: true } },
      Charge,
    );
    await send({ amount: 1, extra: 2 });
    expect((await nextDead()).reason).toMatch(/extra/);
  });
});
