import { Semaphore } from '../collections/semaphore.js';
import type { SqlAdapter } from '../sql/adapter.js';

/** Registered, so that the stores of both builds of this package share one count for a pool. */
const SLOTS = Symbol.for('nestjs-warren.claimSlots');

/** The connections that claims may hold, over all the stores on the adapter's pool. */
export function slotsOf({ client, claimLimit }: SqlAdapter): Semaphore {
  if (!(claimLimit >= 1)) {
    throw new RangeError('PostgresDedupeStore needs a pool with a max of 2 or more: a claim holds one connection.');
  }
  const byClient = ((globalThis as { [SLOTS]?: WeakMap<object, Semaphore> })[SLOTS] ??= new WeakMap<
    object,
    Semaphore
  >());
  const slots = byClient.get(client) ?? new Semaphore(claimLimit);
  byClient.set(client, slots);
  return slots;
}
