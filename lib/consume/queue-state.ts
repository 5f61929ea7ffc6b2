import { Condition } from '../common/condition.js';

export type QueueState = 'starting' | 'consuming' | 'paused' | 'braked' | 'recovering' | 'stopped';

/** What is wanted of the queue. */
export type Mode = 'consume' | 'probe' | 'pause' | 'stop';

export type QueueEvent = 'opened' | 'lost' | 'pause' | 'resume' | 'brake' | 'lift' | 'stop';

/** Three independent parts: the channel, the user's wish, and the brake. */
export interface Status {
  readonly channel: 'unopened' | 'open' | 'lost';
  readonly wish: 'run' | 'pause' | 'stop';
  readonly isBraked: boolean;
}

export const INITIAL_STATUS: Status = { channel: 'unopened', wish: 'run', isBraked: false };

export function transition(status: Status, event: QueueEvent): Status {
  if (status.wish === 'stop') return status;
  switch (event) {
    case 'opened':
      return { ...status, channel: 'open' };
    case 'lost':
      return { ...status, channel: status.channel === 'unopened' ? 'unopened' : 'lost' };
    case 'pause':
    case 'stop':
      return { ...status, wish: event };
    case 'resume':
      return { ...status, wish: 'run' };
    case 'brake':
    case 'lift':
      return { ...status, isBraked: event === 'brake' };
  }
}

export function modeOf({ wish, isBraked }: Status): Mode {
  if (wish !== 'run') return wish;
  return isBraked ? 'probe' : 'consume';
}

export function stateOf({ channel, wish, isBraked }: Status): QueueState {
  if (wish !== 'run') return wish === 'stop' ? 'stopped' : 'paused';
  if (channel !== 'open') return channel === 'lost' ? 'recovering' : 'starting';
  return isBraked ? 'braked' : 'consuming';
}

/** The state of one queue. It changes only through `send`. */
export class QueueMachine {
  /** Notified at each event. */
  readonly changes = new Condition();

  private status = INITIAL_STATUS;
  private period = new AbortController();

  get state(): QueueState {
    return stateOf(this.status);
  }

  get mode(): Mode {
    return modeOf(this.status);
  }

  /** Aborts when the mode changes, or at `interrupt`. */
  get signal(): AbortSignal {
    return this.period.signal;
  }

  send(event: QueueEvent): void {
    const before = this.mode;
    this.status = transition(this.status, event);
    if (this.mode === before) this.changes.notify();
    else this.interrupt();
  }

  interrupt(): void {
    const { period } = this;
    this.period = new AbortController();
    period.abort();
    this.changes.notify();
  }
}
