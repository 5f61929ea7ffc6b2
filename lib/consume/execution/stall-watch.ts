import type { Execution } from './execution.js';

/** A time in which the event loop did not turn, and what was running in the process. */
export interface Stall {
  readonly ms: number;
  readonly endedAt: number;
  readonly executions: readonly Execution[];
}

/** The broker can lower the heartbeat to a second, and drops a connection after two. */
const MIN_STALL_MS = 1_500;
/** A connection that the broker dropped during a stall is seen to be gone well within this. */
const REMEMBER_MS = 5_000;

/** Notices a blocked event loop, so that a connection which was dropped for it is blamed on the right message. */
export class StallWatch {
  /** The unfinished executions of each queue that has any. */
  readonly watched = new Set<readonly Execution[]>();

  private lastLookAt = 0;
  private latest: Stall | undefined;

  /** Called before each start and each end, and every few milliseconds while anything runs. */
  look(now: number): void {
    const ms = now - this.lastLookAt;
    this.lastLookAt = now;
    if (this.latest && now - this.latest.endedAt > REMEMBER_MS) this.latest = undefined;
    if (ms < MIN_STALL_MS) return;
    const executions = [...this.watched].flat().filter(({ hasSlot }) => hasSlot);
    if (executions.length > 0) this.latest = { ms, endedAt: now, executions };
  }

  /** The stall that has just ended, if there was one. */
  recent(now: number): Stall | undefined {
    this.look(now);
    return this.latest;
  }
}
