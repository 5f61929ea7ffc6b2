import { atMost, sleep } from '../common/timing.js';
import type { Producer } from '../publish/producer.js';
import { databaseReasonOf } from '../sql/sql-state.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { OutboxCounts, OutboxStore, Poll, Turn } from './outbox-store.js';
import { TURN_MS, TurnRunner } from './turn-runner.js';

export interface OutboxHealth extends OutboxCounts {
  /** `unreachable`: the table cannot be read, and the figures are the last that were. */
  readonly state: 'relaying' | 'off' | 'unreachable';
}

export interface Flushed {
  /** Rows that were sent or set aside since the last flush. */
  readonly moved: number;
  readonly nextDueAt: number | undefined;
}

const IDLE_POLL_MS = 600;
const BUSY_POLL_MS = 4;
/** A transaction of this process that has added rows is watched this long, and at least this often. */
const WATCH_MS = 30_000;
const WATCH_POLL_MS = 12;
/** A large backlog is counted less often: a million rows every ten seconds. */
const COUNTED_ROWS_PER_MS = 100;
const START_WAIT_MS = 1_000;

const GAUGES = [
  ['warren.outbox.backlog', '{message}', 'Outbox messages that are due and unsent', ({ backlog }) => backlog],
  ['warren.outbox.age', 's', 'How long the oldest of those has been due', ({ oldestAgeMs }) => oldestAgeMs / 1_000],
  ['warren.outbox.parked', '{message}', 'Outbox messages that the broker refused for good', ({ parked }) => parked],
] as const satisfies [string, string, string, (counts: OutboxCounts) => number][];

/** Watches the outbox, and takes a turn at sending whenever rows are due and the broker is there. */
export class Relay {
  private readonly runner: TurnRunner;
  /** Open transactions of this process that have added rows, with the time of their last. */
  private readonly watched = new Map<string, number>();
  private counts: OutboxCounts = { backlog: 0, oldestAgeMs: 0, parked: 0 };
  private nextCountAt = 0;
  private isUnreachable = false;
  private pollMs = IDLE_POLL_MS;
  private movedSinceFlush = 0;
  private turn: Turn | undefined;
  private timer: NodeJS.Timeout | undefined;
  private timerDueAt = 0;
  /** Steps and flushes run one at a time. */
  private lastWork: Promise<unknown> = Promise.resolve();
  private wake: (() => void) | undefined;
  private starting: Promise<void> | undefined;
  private isClosed = false;
  private stopGauges: ((() => void) | undefined)[] = [];

  constructor(
    readonly store: OutboxStore,
    private readonly producer: Producer,
    private readonly reporter: Reporter,
  ) {
    this.runner = new TurnRunner(producer, reporter);
  }

  /** Never rejects. It waits a moment for the table to be there, and not at all for the broker. */
  start(): Promise<void> {
    if (this.isClosed) return Promise.resolve();
    return (this.starting ??= atMost(START_WAIT_MS, this.run()));
  }

  /** Lets the turn in progress end, so that what it has sent is not sent again. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.wakeIn(0);
    for (const stop of this.stopGauges.splice(0)) stop?.();
    await atMost(2 * TURN_MS, this.lastWork);
    this.turn?.abandon(new Error('The app has closed.'));
  }

  health(): OutboxHealth {
    const state = this.store.isRelayed ? 'relaying' : 'off';
    return { state: this.isUnreachable ? 'unreachable' : state, ...this.counts };
  }

  /** A transaction has added rows. Nothing tells of its commit, so the relay looks often until then. */
  watch(transaction: string): void {
    if (!this.canSend || !this.starting) return;
    this.watched.set(transaction, performance.now());
    this.hurry();
  }

  /** Looks again in a moment. */
  hurry(): void {
    this.wakeIn(BUSY_POLL_MS / 2);
  }

  /** Sends what is due, without waiting for the next poll. */
  flush(): Promise<Flushed> {
    return this.inOrder(async () => {
      let nextDueAt: number | undefined;
      while (this.canSend) {
        const poll = await this.poll();
        nextDueAt = poll.nextDueAt;
        const moved = poll.hasWork ? await this.takeTurn() : 0;
        if (moved === 0) break;
        if (moved === undefined) await sleep(BUSY_POLL_MS);
      }
      const moved = this.movedSinceFlush;
      this.movedSinceFlush = 0;
      return { moved, nextDueAt };
    });
  }

  private get canSend(): boolean {
    return this.store.isRelayed && !this.isClosed && this.producer.state === 'ready';
  }

  /** Resolves after the first step, and goes on until the relay is closed. */
  private run(): Promise<unknown> {
    const { instrumentation } = this.reporter;
    this.stopGauges = GAUGES.map(([name, unit, description, read]) =>
      instrumentation?.gauge({ name, unit, description }, () => (this.isUnreachable ? undefined : read(this.counts))),
    );
    const loop = async (): Promise<void> => {
      while (!this.isClosed) {
        const waitMs = await this.inOrder(() => this.step()).catch((error: unknown) => this.complain(error));
        if (waitMs > 0 && !this.isClosed) await this.pause(waitMs);
      }
    };
    void loop();
    return this.lastWork;
  }

  /** Gives the time until the next step. */
  private async step(): Promise<number> {
    if (this.isClosed) return 0;
    const { hasWork, nextDueAt } = await this.poll();
    if (!this.canSend) {
      this.watched.clear();
      return IDLE_POLL_MS;
    }
    const start = performance.now();
    if (hasWork && (await this.takeTurn())) {
      this.pollMs = BUSY_POLL_MS;
      // A trickle gathers for a moment, so that its rows share a transaction.
      return BUSY_POLL_MS - (performance.now() - start) / 10;
    }
    this.pollMs = Math.min(2 * this.pollMs, IDLE_POLL_MS);
    const dueInMs = hasWork || nextDueAt === undefined ? Infinity : Math.max(1, nextDueAt - this.producer.now());
    return Math.min(this.pollMs, dueInMs, this.watchPollMs());
  }

  private watchPollMs(): number {
    const now = performance.now();
    let pollMs = Infinity;
    for (const [transaction, addedAt] of this.watched) {
      if (now - addedAt > WATCH_MS) this.watched.delete(transaction);
      else pollMs = Math.min(pollMs, 1 + (now - addedAt) / 2, WATCH_POLL_MS);
    }
    return pollMs;
  }

  private async poll(): Promise<Poll> {
    const start = performance.now();
    const poll = await this.store.poll(this.producer.now(), [...this.watched.keys()], start >= this.nextCountAt);
    if (this.isUnreachable) this.reporter.say('log', 'The outbox has its database again');
    this.isUnreachable = false;
    for (const transaction of poll.ended) this.watched.delete(transaction);
    // Should another relay have the turn, its rows may have come too late for it.
    if (poll.ended.length) this.pollMs = BUSY_POLL_MS / 2;
    if (poll.counts) {
      this.counts = poll.counts;
      const rows = poll.counts.backlog + poll.counts.parked;
      this.nextCountAt = start + Math.max(IDLE_POLL_MS / 2, rows / COUNTED_ROWS_PER_MS);
    }
    return poll;
  }

  /** The number of rows moved, or undefined where another relay has the turn. */
  private async takeTurn(): Promise<number | undefined> {
    const turn = (this.turn = await this.store.takeTurn(this.producer.now()));
    if (!turn) return undefined;
    try {
      const moved = this.isClosed ? 0 : await this.runner.run(turn, () => this.isClosed);
      this.movedSinceFlush += moved;
      return moved;
    } finally {
      turn.abandon(new Error('The turn is over.'));
      this.turn = undefined;
    }
  }

  private complain(error: unknown): number {
    this.isUnreachable = true;
    this.watched.clear();
    if (!this.isClosed) this.reporter.say('warn', `The outbox cannot use its database: ${databaseReasonOf(error)}`);
    return IDLE_POLL_MS;
  }

  private inOrder<T>(work: () => Promise<T>): Promise<T> {
    const result = this.lastWork.then(work);
    this.lastWork = result.catch(() => {});
    return result;
  }

  private async pause(ms: number): Promise<void> {
    this.timerDueAt = Infinity;
    await new Promise<void>((resolve) => {
      this.wake = resolve;
      this.wakeIn(ms);
    });
    this.wake = undefined;
  }

  /** Shortens the pause, if there is one. */
  private wakeIn(ms: number): void {
    const dueAt = performance.now() + ms;
    if (!this.wake || dueAt >= this.timerDueAt) return;
    clearTimeout(this.timer);
    this.timerDueAt = dueAt;
    this.timer = setTimeout(this.wake, ms).unref();
  }
}
