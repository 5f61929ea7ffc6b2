// The clock of every relay. It reads the queue's depth, so that no relay's start-up is timed.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'amqplib';
import { extrapolate, STALL_MS, startClock } from './tally.js';
import type { Timing } from './tally.js';
import type { Task } from './task.js';

const LOOK_MS = 10;

/** Times the messages that arrive after the first look that finds any, and scales that to all of them. */
export async function watchArrivals({
  url,
  queues: [queue = ''],
  count,
}: Task): Promise<{ finished: Promise<Timing> }> {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  const depthAbove = async (seen: number): Promise<number> => {
    for (const deadline = performance.now() + STALL_MS; performance.now() < deadline;) {
      await sleep(LOOK_MS);
      const { messageCount } = await channel.checkQueue(queue);
      if (messageCount > seen) return messageCount;
    }
    throw new Error(`stalled at ${seen} of ${count} messages`);
  };
  const watch = async (): Promise<Timing> => {
    const readWhole = startClock();
    const first = await depthAbove(0);
    const readClock = startClock();
    for (let depth = first; depth < count;) depth = await depthAbove(depth);
    // Too few are left to time, as in a first warm-up.
    if (first > count / 2) return readWhole();
    // Too few are left to time, as in a first warm-up.
    return first > count / 2 ? readWhole() : extrapolate(readClock(), 1 - first / count);
  };
  return { finished: watch().finally(() => connection.close()) };
}
