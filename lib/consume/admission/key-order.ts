import { Fifo } from '../../collections/fifo.js';
import type { Admission, Job } from './job.js';

interface Turn {
  current: Job;
  behind: Fifo<Job> | undefined;
}

/** Lets one job of each key run at a time, in order of arrival. It outlives channels, as a running handler does. */
export class KeyOrder implements Admission {
  private readonly turns = new Map<string, Turn>();
  private readonly due = new Fifo<Job>();
  private isPassingOn = false;

  constructor(private readonly next: (job: Job) => void) {}

  /** A job whose turn it is already goes straight on, as one does after a wait in the process. */
  add(job: Job): void {
    const key = job.route?.orderKey;
    const turn = key === undefined ? undefined : this.turns.get(key);
    if (turn && turn.current !== job) return (turn.behind ??= new Fifo()).push(job);
    if (key !== undefined && !turn) this.turns.set(key, { current: job, behind: undefined });
    this.next(job);
  }

  /** Does nothing unless it is this job's turn. */
  release(job: Job): void {
    const key = job.route?.orderKey;
    const turn = key === undefined ? undefined : this.turns.get(key);
    if (key === undefined || turn?.current !== job) return;
    let next = turn.behind?.shift();
    while (next && !next.delivery.isHeld) next = turn.behind?.shift();
    if (!next) return void this.turns.delete(key);
    turn.current = next;
    this.passOn(next);
  }

  takeWaiting(): Job[] {
    return [...this.turns.values()].flatMap(({ behind }) => behind?.reset() ?? []);
  }

  /** A loop, since a job can be released at once and a key can have thousands waiting. */
  private passOn(job: Job): void {
    this.due.push(job);
    if (this.isPassingOn) return;
    this.isPassingOn = true;
    for (let next = this.due.shift(); next; next = this.due.shift()) this.next(next);
    this.isPassingOn = false;
  }
}
