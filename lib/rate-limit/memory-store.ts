import type { Rate, RateLimitKey, RateLimitStore, Reservation } from './rate-limit-store.js';
import { intervalOf, nameOf, reservationFrom } from './schedule.js';

const MIN_KEYS_TO_SWEEP = 1_000;

/** Limits one process only: each replica that has its own gets the whole rate. */
export class MemoryRateLimitStore implements RateLimitStore {
  /** For each key, the time of its next free start. */
  private readonly nextStarts = new Map<string, number>();
  private sweepAtSize = MIN_KEYS_TO_SWEEP;

  /** @param now A clock in milliseconds that never goes back. */
  constructor(private readonly now: () => number = () => performance.now()) {}

  reserve(key: RateLimitKey, rate: Rate, count: number, horizonMs: number): Promise<Reservation> {
    const now = this.now();
    const name = nameOf(key);
    const firstInMs = Math.max(0, (this.nextStarts.get(name) ?? now) - now);
    const intervalMs = intervalOf(rate);
    const granted = Math.max(0, Math.min(count, Math.floor((horizonMs - firstInMs) / intervalMs) + 1));
    if (granted > 0) this.nextStarts.set(name, now + firstInMs + granted * intervalMs);
    if (this.nextStarts.size >= this.sweepAtSize) this.forgetIdleKeys(now);
    return Promise.resolve(reservationFrom(firstInMs, granted, intervalMs));
  }

  private forgetIdleKeys(now: number): void {
    for (const [name, nextStart] of this.nextStarts) if (nextStart <= now) this.nextStarts.delete(name);
    this.sweepAtSize = Math.max(MIN_KEYS_TO_SWEEP, 2 * this.nextStarts.size);
  }
}
