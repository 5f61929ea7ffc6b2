import { inspect } from 'node:util';
import { MAX_TIMER_MS } from '../common/schema.js';
import type { ClaimTerms } from './dedupe-store.js';

/** Gives the value rounded up, or throws unless it is a number above 0 and at most `max`. */
export function positive(name: string, value: number, max: number = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && value > 0 && value <= max) return Math.ceil(value);
  throw new RangeError(`${name} must be a number above 0 and at most ${max}, not ${inspect(value)}.`);
}

export function wholeTerms({ leaseMs, ttlMs }: ClaimTerms): ClaimTerms {
  return { leaseMs: positive('leaseMs', leaseMs, MAX_TIMER_MS), ttlMs: positive('ttlMs', ttlMs) };
}
