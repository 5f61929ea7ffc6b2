import { describe, expect, it } from '@jest/globals';
import { UsePipes } from '@nestjs/common';
import { IsString } from 'class-validator';
import { z } from 'zod';
import { defineMessage, MemoryDedupeStore } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { openBroker } from '../support/broker.js';
import { waitFor } from '../support/wait.js';

class Order {
  @IsString() id: string;
}

const BODY = '{"id":"Köln"}';

/** What the handler gets of `bodies`, each sent under `contentType`. */
async function received(optionsFor, type, contentType, bodies = [BODY], decorate = (_subject) => {}) {
  const broker = await openBroker();
  const queue = broker.name();
  const seen = [];
  const subject = handler({ queue, ...optionsFor(queue) }, (payload) => void seen.push(payload), type);
  decorate(subject);
  const { events } = await startWorker(subject, { dedupeStore: new MemoryDedupeStore() });
  await broker.publishAll('', queue, bodies, () => ({ contentType }));
  await waitFor(() => events.handled.length + events.duplicate.length + events.deadLetter.length === bodies.length);
  return { seen: seen.flat(), reasons: events.deadLetter.map(({ reason }) => reason) };
}

const byContract = (schema, more?) => (queue) => ({
  message: defineMessage({ exchange: '', routingKey: queue, schema }),
  ...more,
});

describe.each(['text/plain', 'application/octet-stream'])('JSON that is labelled %s', (label) => {
  const dedupe = ({ id }) => id;

  it.each([
    ['a DTO', () => ({ dedupe }), Order],
    ['a contract', byContract(z.object({ id: z.string().optional() }), { dedupe }), Object],
    ['a batch', () => ({ dedupe, batch: { size: 5, waitMs: 10, type: Order } }), Array],
  ])('is read for %s, and for its key function', async (_name, optionsFor, type) => {
    const { seen, reasons } = await received(optionsFor, type, label, [BODY, `\ufeff\r\n${BODY}`, '{"id":']);
    expect(seen).toEqual([{ id: 'Köln' }]);
    expect(reasons).toEqual([expect.stringMatching(/object/)]);
  });

  it.each([
    ['no schema', () => ({}), Object],
    ['validate: false', () => ({ validate: false }), Order],
    ['a schema that takes it', byContract(z.union([z.string(), z.instanceof(Buffer)])), Object],
  ])('stays as it came for a handler with %s', async (_name, optionsFor, type) => {
    expect((await received(optionsFor, type, label)).seen.map(String)).toEqual([BODY]);
  });

  it('is left to a pipe that parses it', async () => {
    const parsing = UsePipes({ transform: (value, { type }) => (type === 'body' ? JSON.parse(value) : value) });
    expect((await received(() => ({}), Order, label, [BODY], parsing)).seen).toEqual([{ id: 'Köln' }]);
  });
});
