import { describe, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { EventPattern, Payload } from '@nestjs/microservices';
import { MemoryDedupeStore, PermanentError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { range, waitFor } from '../support/wait.js';

describe('a handler with a routing key', () => {
  it('runs what is put straight on its queue or routed by CC, through delayed retries too', async () => {
    const broker = await openBroker();
    const [queue, exchange] = [broker.name(), broker.name('x')];
    const done = [];
    const thirdTime = ({ way }, { attempt }) => (attempt < 3 ? Promise.reject(new Error('down')) : done.push(way));
    await startWorker(handler({ queue, exchange, routingKey: 'created', backoffMs: 100 }, thirdTime));

    await broker.publish('', queue, { way: 'straight' });
    await broker.publish('', broker.name(), { way: 'straight, by BCC' }, { BCC: [queue] });
    await broker.publish(exchange, 'audit', { way: 'CC' }, { CC: ['created'] });

    await waitFor(() => done.length === 3);
    expect(done.sort()).toEqual(['CC', 'straight', 'straight, by BCC']);
  });
});

it('gives an @EventPattern its envelope as text, as bytes and without data', async () => {
  const broker = await openBroker();
  const queue = broker.name();
  const got = [];
  @Controller()
  class Events {
    @EventPattern('created')
    created(@Payload() data: unknown) {
      got.push(data);
    }
  }
  await startWorker(Events, { defaults: { queue, concurrency: 1 } });

  await broker.publish('', queue, { pattern: 'created', data: { n: 1 } }, { contentType: 'text/plain' });
  await broker.publish('', queue, { pattern: 'created', data: { n: 2 } }, { contentType: 'application/octet-stream' });
  await broker.publish('', queue, { pattern: 'created' });

  await waitFor(() => got.length === 3);
  expect(got).toEqual([{ n: 1 }, { n: 2 }, undefined]);
});

it('keeps integers past 2^53 apart as dedupe keys, and publishes them again as they came', async () => {
  const broker = await openBroker();
  const [queue, next] = [broker.name(), broker.name()];
  await (await broker.channel()).assertQueue(next);
  const { publisher, events } = await startWorker(
    handler({ queue, concurrency: 1, dedupe: ({ id }) => id }, (payload) => publisher.publish('', next, payload)),
    { dedupeStore: new MemoryDedupeStore() },
  );
  const bodies = range(20).map((n) => `{"id":${1152921504606846977n + BigInt(n)}}`);

  await broker.publishAll('', queue, [...bodies, bodies[0]]);

  await waitFor(() => events.handled.length + events.duplicate.length + events.deadLetter.length === 21);
  expect([events.duplicate.length, events.deadLetter]).toEqual([1, []]);
  expect((await broker.take(next, 20)).map(({ content }) => content.toString())).toEqual(bodies);
});

it("gives a handler on another's dlx all of its own attempts", async () => {
  const broker = await openBroker();
  const [first, second, dlx] = [broker.name(), broker.name(), broker.name('dlx')];
  const attempts = [];
  const { events } = await startWorker([
    handler({ queue: first, dlx }, () => Promise.reject(new PermanentError('no'))),
    handler({ queue: second, exchange: dlx, maxRetries: 1 }, (_, { attempt }) => {
      attempts.push(attempt);
      throw new Error('down');
    }),
  ]);

  await broker.publish('', first, {});

  await waitFor(() => events.deadLetter.length === 2);
  expect(attempts).toEqual([1, 2]);
});
