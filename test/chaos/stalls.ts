import type { RmqServer } from 'nestjs-warren';
import { STEADY_QUEUE } from './plan.js';
import { journal } from './work.js';

const SAMPLE_MS = 50;
const SHORTEST_MS = 200;

/** Records each time that the steady queue holds messages and runs none, as it goes, since a crash may end it. */
export function watchForStalls(server: RmqServer): void {
  let lastLookAt = performance.now();
  let [ms, trialMs] = [0, 0];
  server.on('handled', ({ queue }) => void (queue === STEADY_QUEUE && ([ms, trialMs] = [0, 0])));
  setInterval(() => {
    const sinceMs = performance.now() - lastLookAt;
    lastLookAt += sinceMs;
    const health = server.health().queues[STEADY_QUEUE];
    const standsStill = health?.state === 'consuming' && health.held > 0 && health.inFlight === 0;
    ms = standsStill ? ms + sinceMs : 0;
    trialMs = standsStill ? trialMs + (health.trial ? sinceMs : 0) : 0;
    if (ms >= SHORTEST_MS) journal.write({ kind: 'stall', ms, trialMs });
  }, SAMPLE_MS).unref();
}
