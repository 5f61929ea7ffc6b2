import { Fifo } from '../collections/fifo.js';
import type { SqlAdapter } from '../sql/adapter.js';

/** A fair semaphore. */
export class Slots {
  private readonly waiting = new Fifo<() => void>();

  constructor(private free: number) {}

  async take(): Promise<void> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((resolve) => this.waiting.push(resolve));
  }

  give(): void {
    const next = this.waiting.shift();
    if (next) next();
    else this.free++;
  }
}

/** Registered, so that the stores of both builds of this package share one count for a pool. */
const SLOTS = Symbol.for('nestjs-warren.claimSlots');

/** The connections that claims may hold, over all the stores on the adapter's pool. */
export function slotsOf({ client, claimLimit }: SqlAdapter): Slots {
  if (!(claimLimit >= 1)) {
    throw new RangeError('PostgresDedupeStore needs a pool with a max of 2 or more: a claim holds one connection.');
  }
  const byClient = ((globalThis as { [SLOTS]?: WeakMap<object, Slots> })[SLOTS] ??= new WeakMap<object, Slots>());
  const slots = byClient.get(client) ?? new Slots(claimLimit);
  byClient.set(client, slots);
  return slots;
}
