import { expect, it } from '@jest/globals';
import { Job } from '../../lib/consume/admission/job.js';
import { SuspectQueue } from '../../lib/consume/isolation/suspect-queue.js';
import { SINGLE_FROM, SUSPECT_FROM } from '../../lib/policy/suspicion.js';
import { waitFor } from '../support/wait.js';

async function suspectQueue() {
  const windows = [];
  const accepted = [];
  const source = { window: 0, setWindow: async (size) => void windows.push((source.window = size)) };
  const suspects = Object.assign(new SuspectQueue(8, {}, {}, { accept: (job) => accepted.push(job) }), { source });
  await suspects.setTaking(true);
  const deliver = async (interruptions) => {
    const job = new Job({ channel: source, isHeld: true, past: { interruptions } });
    suspects.admit(job);
    await waitFor(() => accepted.includes(job));
  };
  return { suspects, windows, deliver };
}

it('keeps its consumer while it examines a suspect that fills a window of one', async () => {
  const { windows, deliver } = await suspectQueue();
  await deliver(SINGLE_FROM);
  expect(new Set(windows)).toEqual(new Set([1]));
});

it('takes nothing beside such a suspect after a wide window, or after a pause', async () => {
  const wide = await suspectQueue();
  await wide.deliver(SUSPECT_FROM);
  await wide.deliver(SINGLE_FROM);
  expect(wide.windows).toEqual([1, 8, 0]);

  const paused = await suspectQueue();
  await paused.deliver(SINGLE_FROM);
  await paused.suspects.setTaking(false);
  await paused.suspects.setTaking(true);
  expect(paused.windows.at(-1)).toBe(0);
});
