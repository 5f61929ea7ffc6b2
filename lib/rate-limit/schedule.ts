// What the stores share. Each keeps one time for a key, its next free start, and moves it on by an interval a start.
import { createHash } from 'node:crypto';
import type { Rate, RateLimitKey, Reservation } from './rate-limit-store.js';

/** 64 hex digits for any key. JSON keeps the parts apart. */
export function nameOf({ queue, handler, key }: RateLimitKey): string {
  return createHash('sha256')
    .update(JSON.stringify([queue, handler, key]))
    .digest('hex');
}

export function intervalOf({ max, perMs }: Rate): number {
  return perMs / max;
}

export function reservationFrom(firstInMs: number, granted: number, intervalMs: number): Reservation {
  const startInMs = (place: number): number => firstInMs + place * intervalMs;
  return { startsInMs: Array.from({ length: granted }, (_, place) => startInMs(place)), nextInMs: startInMs(granted) };
}
