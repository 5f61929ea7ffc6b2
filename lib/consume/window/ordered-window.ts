import { performance } from 'node:perf_hooks';
import { MAX_PREFETCH_BYTES } from '../../policy/prefetch.js';
import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';
import { OVERFLOW_BYTES } from './window.js';
import type { Load, Window } from './window.js';

/** It widens again after this many bodies in a row that the full window has room for. */
const SMALL_IN_A_ROW = 256;
/** A new channel has to wait for the running handlers, and nothing starts meanwhile. */
const MAX_AGE_TO_WIDEN_MS = 1_000;

/**
 * Keeps an ordered queue within the cap on bytes. Cancelling a consumer would make another replica the active one,
 * so the size changes only with the channel, and one `OrderedSize` serves all of a queue's channels.
 */
export class OrderedSize {
  private size: number;

  constructor(private readonly most: number) {
    this.size = most;
  }

  /** `reopen` asks for a new channel. */
  windowOn(source: Source, load: Load, reopen: () => void): Window {
    let smallInARow = 0;
    let isReopening = false;
    const resize = (size: number): void => {
      this.size = size;
      isReopening = true;
      reopen();
    };
    const admits = (delivery: Delivery): boolean => {
      if (isReopening) {
        delivery.dropBody();
        return false;
      }
      const { bytes } = delivery;
      smallInARow = bytes * this.most <= MAX_PREFETCH_BYTES ? smallInARow + 1 : 0;
      if (source.heldBytes > OVERFLOW_BYTES && this.size > 1) {
        const typical = Math.max(bytes, source.heldBytes / source.held);
        resize(Math.max(1, Math.min(this.size - 1, Math.floor(MAX_PREFETCH_BYTES / typical))));
      } else if (this.size < this.most && smallInARow >= SMALL_IN_A_ROW) {
        if (load.ages(performance.now()).every((ms) => ms < MAX_AGE_TO_WIDEN_MS)) resize(this.most);
      }
      return true;
    };
    return { open: () => (isReopening ? Promise.resolve() : source.setWindow(this.size)), admits };
  }
}
