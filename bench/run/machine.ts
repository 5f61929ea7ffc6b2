import { cpus } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';

const LOOK_MS = 50;
/** The system counts in ticks of 10 ms, so this allows one. */
const IDLE_BUSY_MS = 10;

const busyMs = (): number =>
  cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys + times.irq, 0);

/** The broker and PostgreSQL go on writing after they have confirmed, which would slow whoever runs next. */
export async function untilIdle(patienceMs: number): Promise<void> {
  for (const deadline = performance.now() + patienceMs; performance.now() < deadline;) {
    const before = busyMs();
    await sleep(LOOK_MS);
    if (busyMs() - before <= IDLE_BUSY_MS) return;
  }
}
