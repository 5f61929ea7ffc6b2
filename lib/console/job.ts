import { randomUUID } from 'node:crypto';
import type { OperationError } from '../operate/operation-error.js';
import type { JobState, Problem } from './protocol.js';
import { refusalFor } from './refusal.js';

/** Long work on a queue's dead letters, which every viewer can follow. It goes on when its page is closed. */
export class Job {
  readonly id = randomUUID();
  done = 0;

  private state: JobState['state'] = 'running';
  private problem: Problem | undefined;
  private readonly cancelling = new AbortController();

  constructor(
    readonly kind: JobState['kind'],
    readonly user: string,
    readonly total: number,
  ) {}

  get signal(): AbortSignal {
    return this.cancelling.signal;
  }

  get isRunning(): boolean {
    return this.state === 'running' || this.state === 'cancelling';
  }

  cancel(): void {
    if (!this.isRunning) return;
    this.state = 'cancelling';
    this.cancelling.abort();
  }

  succeed(): void {
    this.state = 'done';
  }

  fail(error: unknown): void {
    this.done = Math.max(this.done, (error as Partial<OperationError> | undefined)?.done ?? 0);
    this.state = this.signal.aborted ? 'cancelled' : 'failed';
    if (!this.signal.aborted) this.problem = refusalFor(error).problem;
  }

  describe(): JobState {
    const { id, kind, user, state, done, total, problem } = this;
    return { id, kind, user, state, done, total, problem };
  }
}
