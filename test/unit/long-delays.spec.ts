import { expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import * as fc from 'fast-check';
import { wrap } from '../../lib/delay/delayed-message.js';
import { RmqModule, RmqPublisher } from '../../lib/index.js';
import { RmqTestKit } from '../../lib/testing/index.js';
import { recordingLogger } from '../support/app.js';
import { cleanUp } from '../support/cleanup.js';

const YEAR_MS = 366 * 86_400_000;

it('publishes each delay of up to a year once, never early and at most 100 ms late, in simulated time', async () => {
  const kit = new RmqTestKit({ timeoutMs: 50_000 });
  cleanUp(() => kit.close());
  const exchanges = [{ name: 'events', mandatory: false }];
  const imports = [RmqModule.forRoot({ url: 'amqp://127.0.0.1:1', delayQueue: 'later', exchanges })];
  const app = await kit.startWorker(Test.createTestingModule({ imports }).setLogger(recordingLogger().logger));
  // Ten times the one before, give or take, so that every step of the ladder is used.
  const jitter = await fc.sample(fc.nat(99), { seed: 13, numRuns: 8 });
  const delays = [...jitter.map((percent, at) => 10 ** at * (100 + percent)), YEAR_MS];
  for (const delayMs of delays) await app.get(RmqPublisher).publish('events', String(delayMs), {}, { delayMs });

  const start = kit.now();
  const published = () => kit.published.map(({ routingKey }) => Number(routingKey));
  for (const [at, delayMs] of delays.entries()) {
    await kit.advance(start + delayMs - 1 - kit.now());
    expect(published()).toEqual(delays.slice(0, at));
    await kit.advance(101);
    expect(published()).toEqual(delays.slice(0, at + 1));
  }
});

it('stores a waiting message under names that later releases must still read', () => {
  const aside = { mandatory: false, deliveryMode: 1, expiration: '9', priority: 7, userId: 'u' };
  const original = { exchange: 'x', routingKey: 'k', body: Buffer.alloc(0), ...aside, headers: { own: 1, CC: ['c'] } };
  expect(wrap({ original, dueAt: 5, attempts: 2 }, 'later', 'later.wait.100').headers).toEqual({
    own: 1,
    'x-warren-queue': 'later',
    'x-warren-exchange': 'x',
    'x-warren-routing-key': 'k',
    'x-warren-attempts': 2,
    'x-warren-due-at': 5,
    'x-warren-delayed': { ...aside, dueAt: 5, headers: { CC: ['c'] } },
  });
});
