import type { ValidationError } from '@nestjs/common';

/** Up to this many keys, class-transformer's search for repeated keys costs no more than the rest of its work. */
const WIDE_FROM = 1_000;
const MAX_WIDE_KEYS = 10_000;

/**
 * Nest's `ValidationPipe` takes time that grows with the square of an object's keys. This is the violation of a value
 * that would hold it up for long.
 */
export function widthViolation(value: unknown): ValidationError | undefined {
  let wideKeys = 0;
  // A set is iterated as it grows, and ends a cycle.
  const objects = new Set([value]);
  for (const object of objects) {
    if (typeof object !== 'object' || object === null || ArrayBuffer.isView(object)) continue;
    const members = Object.values(object);
    if (members.length > WIDE_FROM && !Array.isArray(object)) wideKeys += members.length;
    if (wideKeys > MAX_WIDE_KEYS) {
      const maxKeys = `the payload is too wide: objects of over ${WIDE_FROM} keys may have ${MAX_WIDE_KEYS} keys in all; send a list instead`;
      return { property: 'payload', constraints: { maxKeys }, children: [] };
    }
    for (const member of members) if (typeof member === 'object') objects.add(member);
  }
  return undefined;
}
