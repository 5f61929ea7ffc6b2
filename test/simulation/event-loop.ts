import type { Clock } from '../../lib/testing/clock.js';

const realSetImmediate = setImmediate;
/** Node runs all microtasks between two immediates, so many turns can share one pass of its own loop. */
const TURNS_PER_PASS = 256;

/** Whoever a callback belongs to: a replica's process, or the broker and the rest of the world. */
export interface Actor {
  readonly name: string;
  /** Once false, none of its callbacks runs. */
  isAlive: boolean;
  /** It is stuck in synchronous code until then. */
  blockedUntil: number;
}

export interface Turn {
  at: number;
  order: number;
  readonly actor: Actor;
  run: (() => void) | undefined;
}

/** Simulated time. Each callback is one turn, followed by its microtasks, so `current` owns all that they schedule. */
export class EventLoop implements Clock {
  readonly outside: Actor = { name: '', isAlive: true, blockedUntil: 0 };
  current = this.outside;
  now = 0;
  turns = 0;

  /** A binary heap. */
  private readonly due: Turn[] = [];
  private scheduled = 0;

  /** The time as the current actor sees it. */
  get localNow(): number {
    return Math.max(this.now, this.current.blockedUntil);
  }

  /** Clear the result's `run` to cancel it. */
  at(at: number, actor: Actor, run: () => void): Turn {
    const turn = { at: Math.max(at, this.now), order: this.scheduled++, actor, run };
    this.push(turn);
    return turn;
  }

  after(ms: number, callback: () => void): () => void {
    const turn = this.at(this.now + ms, this.outside, callback);
    return () => (turn.run = undefined);
  }

  /** For the current actor. */
  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.at(this.localNow + ms, this.current, resolve));
  }

  /** Runs turns until `isOver`, or until none is left. */
  async run(isOver: () => boolean): Promise<void> {
    const hasMore = (): boolean => this.due.length > 0 && !isOver();
    const step = (): void => void (hasMore() && this.step());
    while (hasMore()) {
      for (let turn = 0; turn < TURNS_PER_PASS; turn++) realSetImmediate(step);
      await new Promise((resolve) => realSetImmediate(resolve));
    }
  }

  private step(): void {
    for (let turn = this.pop(); turn; turn = this.pop()) {
      const { actor, run } = turn;
      if (!run || !actor.isAlive) continue;
      if (turn.at < actor.blockedUntil) {
        this.push(Object.assign(turn, { at: actor.blockedUntil, order: this.scheduled++ }));
        continue;
      }
      this.now = turn.at;
      this.current = actor;
      this.turns++;
      return run();
    }
  }

  private push(turn: Turn): void {
    const { due } = this;
    let slot = due.length;
    for (let parent; slot > 0 && isBefore(turn, (parent = due[(slot - 1) >> 1]!)); slot = (slot - 1) >> 1) {
      due[slot] = parent;
    }
    due[slot] = turn;
  }

  private pop(): Turn | undefined {
    const { due } = this;
    const first = due[0];
    const last = due.pop();
    if (!last || !due.length) return first;
    let slot = 0;
    for (let child = 1; child < due.length; slot = child, child = 2 * slot + 1) {
      if (child + 1 < due.length && isBefore(due[child + 1]!, due[child]!)) child++;
      if (!isBefore(due[child]!, last)) break;
      due[slot] = due[child]!;
    }
    due[slot] = last;
    return first;
  }
}

function isBefore(a: Turn, b: Turn): boolean {
  return a.at < b.at || (a.at === b.at && a.order < b.order);
}
