// How each role is driven and timed. It is the same code for every library.
import { setTimeout as sleep } from 'node:timers/promises';
import { orderOf } from './order.js';
import { inParallel } from './pacing.js';
import { machineNow, startClock, Tally } from './tally.js';
import type { Timing } from './tally.js';
import type { Contender, Role, Task } from './task.js';

const ROWS_PER_TRANSACTION = 1_000;

export interface Part {
  finish(): Promise<Timing>;
  stop(): Promise<unknown>;
}

type Play = (contender: Required<Contender>, task: Task) => Promise<Part>;

const receive: Play = async (contender, task) => {
  const tally = new Tally(task);
  const app = await contender[task.role as 'consume' | 'serve'](task, tally.work);
  return { finish: () => tally.finished, stop: () => app.close().then(() => tally.verify()) };
};

const send: Play = async (contender, task) => {
  const sender = await contender[task.role as 'publish' | 'call'](task);
  return {
    async finish() {
      const readClock = startClock();
      await inParallel(task.count, task.inFlight ?? 1, async (number) => {
        const reply = await sender.send(orderOf(number));
        if (task.role === 'call' && reply !== number) throw new Error(`call ${number} got ${JSON.stringify(reply)}`);
      });
      return readClock();
    },
    stop: () => sender.close(),
  };
};

const loop: Play = async (contender, task) => {
  const { count, inFlight = 1, gapMs, delayMs = 0 } = task;
  const tally = new Tally(task);
  const sender = await contender.loop(task, tally.work);
  return {
    async finish() {
      tally.start();
      await inParallel(count, inFlight, async (number) => {
        if (gapMs) await sleep(gapMs);
        await sender.send(orderOf(number, String(machineNow() + delayMs)));
      });
      const timing = await tally.finished;
      return { ...timing, extra: { ...timing.extra, ...(await sender.measureIdle?.()) } };
    },
    stop: () => sender.close().then(() => tally.verify()),
  };
};

const enqueue: Play = async (contender, task) => {
  const outbox = await contender.enqueue(task);
  return {
    async finish() {
      const readClock = startClock();
      for (let first = 0; first < task.count; first += ROWS_PER_TRANSACTION) {
        const length = Math.min(ROWS_PER_TRANSACTION, task.count - first);
        await outbox.add(Array.from({ length }, (_, index) => orderOf(first + index)));
      }
      return readClock();
    },
    stop: () => outbox.close(),
  };
};

const relay: Play = async (contender, task) => {
  const { watchArrivals } = await import('./arrivals.js');
  const { finished } = await watchArrivals(task);
  const running = await contender.relay(task);
  return { finish: () => finished, stop: () => running.close() };
};

const deadLetters: Play = async (_contender, task) => {
  const { timeDeadLetters } = await import('./contenders/dead-letters.js');
  return { finish: () => timeDeadLetters(task), stop: () => Promise.resolve() };
};

export const PLAYS: Record<Role, Play> = {
  consume: receive,
  serve: receive,
  publish: send,
  call: send,
  loop,
  enqueue,
  relay,
  'dead-letters': deadLetters,
};
