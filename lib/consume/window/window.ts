import { MAX_PREFETCH_BYTES } from '../../policy/prefetch.js';
import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';

/** Sizes the window of one source, from `open` until the source stops taking. */
export interface Window {
  open(): Promise<void>;
  /** Returns false for a delivery that there is no room for. It then goes back to the broker. */
  admits(delivery: Delivery): boolean;
  /** Verdicts have just been sent. */
  onFlush?(): void;
  /** Called every few milliseconds while there is work. */
  onTick?(now: number): void;
  /** It changes the source's window no more. */
  close?(): void;
}

/** What the handlers of a queue are doing. */
export interface Load {
  /** Totals over the runs that have ended. */
  readonly ended: number;
  readonly endedMs: number;
  /** How long each running handler has run. */
  ages(now: number): number[];
}

/** Well over what a window is sized for, so that only a sudden change of size gets here. */
export const OVERFLOW_BYTES = 2 * MAX_PREFETCH_BYTES;

export function fixedWindow(source: Source, size: number): Window {
  return { open: () => source.setWindow(size), admits: () => true };
}
