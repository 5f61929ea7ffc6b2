import { show } from '../common/schema.js';
import { hasReplacementCharacter } from './byte-string.js';

/** A double tells apart all decimals with up to this many significant digits. */
const EXACT_DIGITS = 15;

/**
 * What a user's key function returned, as a key. Undefined where there is none, or where decoding may have made it
 * from several different values. Throws a `TypeError` for a value that is no key.
 */
export function keyText(value: unknown): string | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value === 'string') return hasReplacementCharacter(value) ? undefined : value;
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number') return mayBeRounded(value) ? undefined : String(value);
  throw new TypeError(`${show(value)} is not a key; return a string, a number or a bigint`);
}

function mayBeRounded(value: number): boolean {
  if (Number.isSafeInteger(value)) return false;
  return Math.abs(value) > Number.MAX_SAFE_INTEGER || Number(value.toPrecision(EXACT_DIGITS)) !== value;
}
