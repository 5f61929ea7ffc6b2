import { Fifo } from '../collections/fifo.js';
import type { Job } from './job.js';

interface Turn {
  current: Job;
  behind: Fifo<Job> | undefined;
}

/** Lets one job of each key run at a time, in order of arrival. It outlives channels, as a running handler does. */
export class KeyOrder {
  private readonly turns = new Map<string, Turn>();

  constructor(private readonly start: (job: Job) => void) {}

  admit(job: Job, key: string): void {
    const turn = this.turns.get(key);
    if (turn) return (turn.behind ??= new Fifo()).push(job);
    this.turns.set(key, { current: job, behind: undefined });
    this.start(job);
  }

  /** Does nothing unless it is this job's turn. */
  release(job: Job, key: string): void {
    const turn = this.turns.get(key);
    if (turn?.current !== job) return;
    let next = turn.behind?.shift();
    while (next && !next.isHeld) next = turn.behind?.shift();
    if (!next) return void this.turns.delete(key);
    turn.current = next;
    this.start(next);
  }
}
