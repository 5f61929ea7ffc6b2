import { reasonOf } from '../common/reason.js';
import type { Apps } from './apps.js';
import type { Clock } from './clock.js';

/** Drives the relays of the apps' outboxes, so that a test waits for no poll. */
export class Outboxes {
  private cancelStop: (() => void) | undefined;

  /** `clock` is the kit's, where the test moves it. */
  constructor(
    private readonly apps: Apps,
    private readonly clock: Clock | undefined,
    private readonly now: () => number,
  ) {}

  /** Relays what is committed and due. Resolves to what is then still pending, in lines for a person. */
  async flush(): Promise<string[]> {
    try {
      const results = await Promise.all(this.apps.outboxes.map((outbox) => outbox.flush()));
      this.stopClockAt(Math.min(...results.map(({ nextDueAt }) => nextDueAt ?? Infinity)));
      return results.some(({ moved }) => moved > 0) ? ['the outbox keeps relaying'] : [];
    } catch (error) {
      return [`the outbox cannot be read: ${reasonOf(error)}`];
    }
  }

  /** Sets an empty timer. `advance` stops at every timer and flushes, which relays the row at its time. */
  private stopClockAt(dueAt: number): void {
    const ms = dueAt - this.now();
    this.cancelStop?.();
    this.cancelStop = ms > 0 && ms < Infinity ? this.clock?.after(ms, () => undefined) : undefined;
  }
}
