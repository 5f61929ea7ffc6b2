import assert from 'node:assert/strict';
import { RmqDeadLetters } from 'nestjs-warren';
import { startClock } from '../tally.js';
import type { Timing } from '../tally.js';
import type { Task } from '../task.js';
import { createContext } from './ours-app.js';

async function secondsOf(operation: () => Promise<void>): Promise<number> {
  const readClock = startClock();
  await operation();
  return readClock().seconds;
}

/** Lists all the dead letters, finds the last by its id, and replays them all. */
export async function timeDeadLetters({ url, queues: [queue = ''], count }: Task): Promise<Timing> {
  const app = await createContext({ url });
  const letters = app.get(RmqDeadLetters);
  const id = String(count - 1);
  const readClock = startClock();
  const list = await secondsOf(async () => assert.equal((await letters.list(queue)).total, count));
  const filter = await secondsOf(async () => {
    const { messages } = await letters.show(queue, { id });
    assert.deepEqual(
      messages.map((letter) => letter.id),
      [id],
    );
  });
  const replay = await secondsOf(async () => assert.equal((await letters.replay(queue)).replayed, count));
  const timing = readClock();
  await app.close();
  return { ...timing, extra: { list, filter, replay } };
}
