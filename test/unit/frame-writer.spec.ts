import { once } from 'node:events';
import { PassThrough, Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { FrameWriter } from '../../lib/broker/frame-writer.js';

/** Two channels on a socket that records each system call, and completes it at once unless it `stalls`. */
function connection({ stalls = false } = {}) {
  const [calls, stalled] = [[], []];
  const socket = new Writable({
    highWaterMark: 20_000,
    writev(chunks, done) {
      calls.push(chunks.map(({ chunk }) => chunk.toString()));
      if (stalls) stalled.push(done);
      else done();
    },
  });
  const writer = new FrameWriter(socket as any);
  const channels = [new PassThrough(), new PassThrough()];
  for (const channel of channels) writer.takeOver(channel);
  return { calls, stalled, channels };
}

it("writes one tick's frames in one call, in order across channels", async () => {
  const { calls, channels } = connection();
  for (const [at, frame] of ['a', 'b', 'c'].entries()) channels[at % 2].write(Buffer.from(frame));
  expect(calls).toEqual([]);
  await nextTurn();
  expect(calls).toEqual([['a', 'b', 'c']]);
});

it('writes a long burst in parts, without waiting for its end', async () => {
  const { calls, channels } = connection();
  for (let n = 0; n < 20; n++) channels[0].write(Buffer.alloc(1_024));
  expect(calls.map(({ length }) => length)).toEqual([8, 8]);
  await nextTurn();
  expect(calls.map(({ length }) => length)).toEqual([8, 8, 4]);
});

it('pauses each channel that meets a full socket, and tells it of the drain', async () => {
  const { stalled, channels } = connection({ stalls: true });
  const frame = Buffer.alloc(15_000);
  expect([channels[0].write(frame), channels[0].write(frame), channels[1].write(frame)]).toEqual([true, false, false]);
  const drained = Promise.all(channels.map((channel) => once(channel, 'drain')));
  while (stalled.length) {
    stalled.shift()();
    await nextTurn();
  }
  await drained;
  expect(channels[1].write(frame)).toBe(true);
});
