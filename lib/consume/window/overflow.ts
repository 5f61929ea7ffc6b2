import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';
import { OVERFLOW_BYTES } from './window.js';

export interface OverflowListener {
  /** Resolves when the broker has sent all that the wide window let it. */
  narrow(): Promise<void>;
  onTurnAway(delivery: Delivery): void;
}

/** Turns deliveries away while a window that grew on small bodies is filling with large ones. */
export class Overflow {
  private refused: Delivery[] | undefined;

  constructor(
    private readonly source: Source,
    private readonly narrowWindow: number,
    private readonly listener: OverflowListener,
  ) {}

  /** Returns whether the delivery has been dealt with. Only a requeue frees its body at once. */
  takes(delivery: Delivery): boolean {
    const { source } = this;
    if (!this.refused) {
      const isWide = Math.min(source.window, source.held) > this.narrowWindow;
      if (source.heldBytes <= OVERFLOW_BYTES || !isWide) return false;
      void this.requeueOnceNarrow((this.refused = []));
    }
    // Where the delivery limit is unknown, only a first delivery is sure to be far from it.
    if (delivery.message.fields.redelivered && source.kind.hasSideQueues && !source.kind.mayRefuse) return false;
    this.listener.onTurnAway(delivery);
    delivery.dropBody();
    this.refused.push(delivery);
    return true;
  }

  /** Any sooner, the broker would send them straight back. */
  private async requeueOnceNarrow(refused: readonly Delivery[]): Promise<void> {
    await this.listener.narrow();
    this.refused = undefined;
    for (const delivery of refused) delivery.settle('requeue');
  }
}
