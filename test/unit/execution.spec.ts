import { setImmediate as turn } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { DeferError, MemoryDedupeStore, PermanentError } from '../../lib/index.js';
import { composeHandle } from '../../lib/consume/behaviours/compose.js';
import { invoke } from '../../lib/consume/behaviours/invoke.js';
import { ProcessGate } from '../../lib/consume/execution/process-gate.js';
import { processStateOf } from '../../lib/consume/execution/process-state.js';
import { Runner } from '../../lib/consume/execution/runner.js';
import { StallWatch } from '../../lib/consume/execution/stall-watch.js';
import { SuspectQueue } from '../../lib/consume/isolation/suspect-queue.js';
import { INITIAL_STATUS, modeOf, stateOf, transition } from '../../lib/consume/queue-state.js';
import { OrderedSize } from '../../lib/consume/window/ordered-window.js';
import { fakeDelivery, fakeExecution, fakeHandler, fakeJob, silentReporter } from '../support/deliveries.js';
import { latch, waitFor } from '../support/wait.js';

describe('behaviours', () => {
  const context = () => ({
    queue: 'q',
    reporter: silentReporter(),
    dedupeStore: new MemoryDedupeStore(),
    isHalted: () => false,
  });

  it('add nothing to a handler that has none turned on', () => {
    expect(composeHandle(fakeHandler().settings, context())).toBe(invoke);
  });

  it('turn what a handler throws into a result', async () => {
    const resultOf = (error) =>
      invoke(
        fakeExecution(
          [fakeJob()],
          fakeHandler({}, () => Promise.reject(error)),
        ).attempt,
      );
    expect(await resultOf(undefined)).toEqual({ kind: 'failed', error: undefined });
    expect(await resultOf(new DeferError('x', { retryAfterMs: 5 }))).toMatchObject({ kind: 'defer', ms: 5 });
    expect(await resultOf(new PermanentError('x', { cause: new DeferError() }))).toMatchObject({ kind: 'failed' });
  });

  it('give a batch handler with dedupe only the new members', async () => {
    const sizes = [];
    const handler = fakeHandler({ dedupe: true, batch: { size: 3 } }, async (batch) => sizes.push(batch.length));
    const handle = composeHandle(handler.settings, context());
    const run = (ids) =>
      handle(
        fakeExecution(
          ids.map((messageId) => fakeJob({ properties: { messageId } })),
          handler,
        ).attempt,
      );
    await run(['a']);
    const { kind, skipped } = await run(['a', 'b', 'b', undefined]);
    expect([sizes, kind, [...skipped.values()]]).toEqual([
      [1, 2],
      'done',
      [{ kind: 'duplicate' }, { kind: 'duplicate' }],
    ]);
  });
});

describe('Runner', () => {
  it('gives one result and frees one slot for a handler that ends after its time-out', async () => {
    const [results, end] = [[], latch()];
    let freed = 0;
    const listener = { onResult: (_, result) => results.push(result), onSlotFree: () => freed++ };
    const runner = new Runner(processStateOf({ process: {} } as any), listener);
    const execution = fakeExecution([fakeJob()], fakeHandler({ timeoutMs: 1 }));
    runner.start(execution, () => end.opened);
    await waitFor(() => results.length);
    end.open({ kind: 'done' });
    await turn();
    expect([results, freed, runner.running]).toEqual([[expect.objectContaining({ timedOut: true })], 1, 0]);
    expect(execution.attempt.signal.aborted).toBe(true);
  });
});

it('notices what was running while the event loop stood still', () => {
  const [watch, running] = [new StallWatch(), [fakeExecution()]];
  watch.look(10_000);
  watch.watched.add(running);
  expect(watch.recent(10_100)).toBeUndefined();
  expect(watch.recent(14_100)).toMatchObject({ ms: 4_000, executions: running });
});

describe('ProcessGate', () => {
  const starts = (gate) => ({
    event: gate.mayStart(true, false),
    request: gate.mayStart(false, false),
    interrupted: gate.mayStart(false, true),
  });

  it('holds back only interrupted messages during a move', async () => {
    const gate = new ProcessGate();
    expect(await gate.move(async () => starts(gate))).toEqual({ event: true, request: true, interrupted: false });
    expect(starts(gate).interrupted).toBe(true);
  });

  it('lets a running event end before a trial, and only requests start during it', async () => {
    const [gate, running, seen] = [new ProcessGate(), { isEvent: true, wasInterrupted: false }, []];
    gate.onStart(running, 0);
    const run = async (isAlone) => void seen.push(isAlone, starts(gate));
    const holding = gate.hold({ run, onCompany: async () => {} });
    await turn();
    expect(seen).toEqual([]);
    gate.onEnd(running);
    await holding;
    expect([seen, starts(gate).event]).toEqual([[true, { event: false, request: true, interrupted: false }], true]);
  });
});

it('takes suspects wide, and then the likelier ones singly with the others put back', async () => {
  const [windows, accepted, moved] = [[], [], []];
  const host = {
    accept: (job) => accepted.push(job),
    moveToSuspects: async (delivery) => moved.push(delivery),
    leave() {},
    onChange() {},
  };
  const suspects = new SuspectQueue(32, new ProcessGate(), undefined, host as any);
  suspects.source = { setWindow: async (window) => void windows.push(window) } as any;
  await suspects.setTaking(true);
  const jobs = [2, 3, 3].map((interruptions) => fakeJob({ past: { interruptions } }));
  for (const job of jobs) suspects.receive(job);
  await waitFor(() => accepted.length === 2);
  expect([windows, accepted, moved]).toEqual([[1, 32, 0], jobs.slice(0, 2), [jobs[2].delivery]]);
  jobs[1].end();
  await waitFor(() => windows.at(-1) === 1);
});

it("narrows an ordered queue's next channel to the cap on bytes, and frees the bodies that come meanwhile", async () => {
  const [size, windows] = [new OrderedSize(256), []];
  const source: any = { held: 17, heldBytes: 68 * 2 ** 20, setWindow: async (window) => windows.push(window) };
  const open = () => size.windowOn(source, { ages: () => [] } as any, () => windows.push('reopen'));
  const [window, late] = [open(), fakeDelivery()];
  expect([window.admits(fakeDelivery()), window.admits(late), late.hasBody]).toEqual([true, false, false]);
  await open().open();
  expect(windows).toEqual(['reopen', 8]);
});

it("keeps a queue's state and mode in step, and never leaves stopped", async () => {
  const event = fc.constantFrom('opened', 'lost', 'pause', 'resume', 'brake', 'lift', 'stop');
  const modes = { consuming: 'consume', braked: 'probe', paused: 'pause', stopped: 'stop' };
  const property = fc.property(fc.array(event, { maxLength: 12 }), (events: any[]) => {
    const status = events.reduce(transition, INITIAL_STATUS);
    const state = stateOf(status);
    if (state in modes) expect(modeOf(status)).toBe(modes[state]);
    expect(state === 'stopped').toBe(events.includes('stop'));
    if (state === 'recovering') expect(events).toContain('opened');
  });
  await fc.assert(property, { seed: 5, numRuns: 300 });
});
