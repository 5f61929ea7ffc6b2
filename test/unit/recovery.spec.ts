import { describe, expect, it } from '@jest/globals';
import { PermanentError, TransientError } from '../../lib/index.js';
import { attemptOf, PastReader } from '../../lib/consume/read/past-reader.js';
import { Brake } from '../../lib/consume/recovery/brake.js';
import { pastsAfter } from '../../lib/consume/recovery/lost-channel.js';
import { Recovery } from '../../lib/consume/recovery/recovery.js';
import { ADOPTED_QUEUE, BROADCAST_QUEUE, OWN_QUEUE, SIDE_QUEUE } from '../../lib/consume/source/queue-kind.js';
import { ConsumerCancelled } from '../../lib/consume/source/source.js';
import { WAIT_LADDER_MS } from '../../lib/policy/waits.js';
import {
  fakeDelivery,
  fakeExecution,
  fakeHandler,
  fakeJob,
  fakeMessage,
  silentReporter,
} from '../support/deliveries.js';

describe('Recovery', () => {
  const NOW = 1_000_000;

  async function recover(error, { options = {}, copies = true, attempt = 1, ...given }: any = {}) {
    const [delivery, { settings }, calls, notes] = [fakeDelivery(given), fakeHandler(options), [], []];
    const copy =
      (name) =>
      async (_, ...rest) => (calls.push([name, ...rest]), copies && delivery.settle('ack'));
    const recovery = new Recovery({
      queue: 'q',
      fallbackPolicy: settings,
      topology: { ladder: WAIT_LADDER_MS, layout: { waitsMs: [] }, ensureDead: async () => {} },
      copier: {
        mayCopy: () => delivery.channel.kind.hasSideQueues,
        toMain: copy('main'),
        toWait: copy('wait'),
        toDead: copy('dead'),
      },
      notes: { write: (_, note) => notes.push(note.reason), writeWaits() {} },
      reporter: silentReporter(),
      driver: { now: () => NOW },
    } as any);
    const waitMs = await recovery.recover({ delivery, attempt, handler: settings }, { kind: 'failed', error });
    return { waitMs, calls, notes, past: delivery.past, verdict: delivery.isHeld ? 'held' : delivery.verdict };
  }

  it('nacks and rejects on its own queue, and copies on an adopted one', async () => {
    expect(await recover(new Error('x'))).toMatchObject({ verdict: 'requeue', calls: [] });
    expect(await recover(new PermanentError('x'))).toMatchObject({ verdict: 'reject', notes: ['PermanentError: x'] });
    const kind = ADOPTED_QUEUE;
    expect((await recover(new Error('x'), { kind })).calls).toMatchObject([['main', { attempts: 1 }]]);
    expect((await recover(new PermanentError('x'), { kind })).calls).toMatchObject([['dead', { attempts: 1 }]]);
  });

  it('sends 30 minutes to the 15-minute queue, with the time at which it is due', async () => {
    const { calls } = await recover(new TransientError('x', { retryAfterMs: 1_800_000 }));
    expect(calls).toMatchObject([['wait', 900_000, { attempts: 1, dueAt: NOW + 1_800_000 }]]);
  });

  it('falls back on a wait in the process, or on a reject, where no copy gets through', async () => {
    const held = await recover(new Error('x'), { copies: false, attempt: 2 });
    expect(held).toMatchObject({ verdict: 'held', waitMs: 1_000, past: { attempts: 2, hasWaited: true } });
    const options = { annotate: true };
    expect(await recover(new PermanentError('x'), { copies: false, options })).toMatchObject({ verdict: 'reject' });
  });

  it('keeps the retries of a broadcast in the process, and acks its final failure', async () => {
    const kind = BROADCAST_QUEUE;
    expect(await recover(new Error('x'), { kind })).toMatchObject({ verdict: 'held', waitMs: 0 });
    expect(await recover(new PermanentError('x'), { kind })).toMatchObject({ verdict: 'ack', calls: [] });
  });
});

describe('PastReader', () => {
  const { settings } = fakeHandler();
  const again = (count, headers = {}) =>
    fakeMessage({ redelivered: true, properties: { headers: { 'x-delivery-count': count, ...headers } } });

  it('takes a redelivery for the attempt after a nack, unless this process handed it back', () => {
    const reader = new PastReader('q');
    expect(attemptOf(reader.read(again(1), OWN_QUEUE), settings)).toBe(2);
    const delivery = fakeDelivery();
    reader.remember(delivery, delivery.past);
    const past = reader.read(again(1), OWN_QUEUE);
    expect([attemptOf(past, settings), past.interruptions]).toEqual([1, 0]);
  });

  it('starts at attempt 1 for what another queue has dead-lettered', () => {
    const past = new PastReader('q').read(again(1, { 'x-death': [{ queue: 'other' }] }), OWN_QUEUE);
    expect(attemptOf(past, settings)).toBe(1);
  });

  it('lets only the suspect queue count past a suspect', () => {
    const reader = new PastReader('q');
    expect([OWN_QUEUE, SIDE_QUEUE].map((kind) => reader.read(again(7), kind).interruptions)).toEqual([2, 7]);
  });
});

describe('after a lost channel', () => {
  function lose(executions, loss = {}) {
    const returned = executions.flatMap(({ items }) => items.map(({ delivery }) => delivery));
    const now = performance.now() + 60_000;
    return [...pastsAfter({ now, reason: undefined, returned, running: executions, ...loss }).values()];
  }
  const startedIn = (ms, execution = fakeExecution()) =>
    Object.assign(execution, { startedAt: performance.now() + ms });
  const stallOf = (executions) => ({ stall: { ms: 4_000, endedAt: 0, executions, onChannel: executions } });

  it('a run is excused four times, and then has failed', () => {
    const after = (lostChannels) => lose([fakeExecution([fakeJob({ past: { lostChannels } })])])[0];
    expect([after(3), after(4).failure.message]).toEqual([
      expect.not.objectContaining({ failure: expect.anything() }),
      expect.stringContaining('5 times'),
    ]);
  });

  it('a consumer time-out is blamed on the run that took the time, and splits a batch', () => {
    const batch = fakeExecution([fakeJob(), fakeJob()], fakeHandler({ batch: { size: 2 } }));
    const pasts = lose([startedIn(0), startedIn(59_000), startedIn(0, batch)], { reason: new ConsumerCancelled() });
    expect(pasts.map(({ failure, runsSingly }) => [!!failure, !!runsSingly])).toEqual([
      [true, false],
      [false, false],
      [false, true],
      [false, true],
    ]);
  });

  it('a stall is blamed on a run that was alone, and makes suspects of several', () => {
    const [one, two] = [[fakeExecution()], [fakeExecution(), fakeExecution()]];
    expect(lose(one, stallOf(one))[0].failure.message).toContain('event loop was blocked');
    expect(lose(two, stallOf(two)).map(({ failure, interruptions }) => failure ?? interruptions)).toEqual([3, 3]);
  });
});

it('sets the brake after a run of failures, grows its rounds, and lifts it on a success', () => {
  const changes = [];
  const brake = new Brake({ failures: 2, probeMs: 60_000 }, (isOn) => changes.push(isOn));
  for (const step of ['failed', 'succeeded', 'failed']) brake[step]();
  expect(changes).toEqual([]);
  brake.failed();
  expect([1, 2, 3, 4, 5].map(() => brake.nextRound())).toEqual([1, 8, 64, 256, 256]);
  brake.succeeded();
  expect(changes).toEqual([true, false]);
});
