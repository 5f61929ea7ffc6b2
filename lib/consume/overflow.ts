import { MAX_PREFETCH_BYTES } from '../policy/prefetch.js';
import type { Job } from './job.js';
import type { Pipeline } from './pipeline.js';
import type { Subscription } from './subscription.js';

/** Well over what a window is sized for, so that only a sudden change of size gets here. */
const OVERFLOW_BYTES = 2 * MAX_PREFETCH_BYTES;
const NO_BYTES = Buffer.alloc(0);

/** Turns deliveries away while a window that grew on small bodies is filling with large ones. */
export class Overflow {
  /** Defined until the broker has sent all that the wide window let it. */
  private refused: Job[] | undefined;

  constructor(
    private readonly subscription: Subscription,
    private readonly pipeline: Pipeline,
    private readonly narrowWindow: number,
    private readonly narrow: () => Promise<void>,
  ) {}

  /** Returns whether the job has been dealt with. It goes back to its queue without spending an attempt here. */
  takes(job: Job): boolean {
    const { subscription, pipeline } = this;
    if (!this.refused) {
      const isWide = Math.min(subscription.window, subscription.held) > this.narrowWindow;
      if (subscription.heldBytes <= OVERFLOW_BYTES || !isWide) return false;
      void this.requeueOnceNarrow((this.refused = []));
    }
    if (subscription.isOwnQueue) {
      pipeline.reader.excuses.remember([job]);
      job.message = { ...job.message, content: NO_BYTES };
      this.refused.push(job);
    } else {
      void pipeline.settler.postponed(job, 0);
    }
    return true;
  }

  /** Any sooner, the broker would send them straight back. */
  private async requeueOnceNarrow(refused: readonly Job[]): Promise<void> {
    await this.narrow();
    this.refused = undefined;
    for (const job of refused) job.settle('requeue');
  }
}
