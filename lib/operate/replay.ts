import { performance } from 'node:perf_hooks';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { sleep } from '../common/timing.js';
import type { Sender } from '../publish/sender.js';
import { replayOf } from './dead-letter.js';
import type { DeadLetter } from './dead-letter.js';
import type { ReplayOptions } from './options.js';
import type { Match, Selection } from './selection.js';
import type { Session } from './session.js';

export interface ReplayResult {
  /** Dead letters that met the filter, up to its limit. */
  readonly matched: number;
  /** 0 in a dry run. */
  readonly replayed: number;
  /** Why some that matched are still dead letters. */
  readonly problems: readonly string[];
}

/** Under the broker's consumer time-out of 30 minutes, with time left to read to the end. */
const MAX_HOLD_MINUTES = 20;
/** The most messages that are copied and not yet acked, which a kill would leave in both queues. */
const MAX_IN_DOUBT = 500;
const STEPS_PER_SECOND = 10;
const MAX_PROBLEMS = 10;

/** Moves dead letters back to their queue: a copy, its confirm, and only then the ack. */
export class Replay {
  private readonly problems: string[] = [];
  private readonly rate: number;
  private nextStepAt = 0;
  private isOutOfTime = false;

  constructor(
    private readonly session: Session,
    private readonly selection: Selection,
    private readonly sender: Sender,
    private readonly options: ReplayOptions,
    private readonly mend = (letter: DeadLetter): DeadLetter => letter,
  ) {
    this.rate = options.rate ?? Infinity;
  }

  async run(): Promise<ReplayResult> {
    const { selection, rate } = this;
    const stepSize = Math.min(MAX_IN_DOUBT, Math.ceil(rate / STEPS_PER_SECOND));
    // A slow replay reads only its next step, so as to hold little. After a page without a match it reads a full one.
    let matchedBefore = -1;
    const pageSize = (): number | undefined => {
      const isWorking = selection.matched !== matchedBefore && !this.isOutOfTime;
      matchedBefore = selection.matched;
      return isWorking && stepSize < MAX_IN_DOUBT ? stepSize : undefined;
    };
    for await (const matches of selection.take(pageSize)) {
      for (let at = 0; at < matches.length && this.hasTime(); at += stepSize) {
        const step = matches.slice(at, at + stepSize);
        await this.awaitTurn();
        this.nextStepAt = Math.max(this.nextStepAt, performance.now() - 1_000 / STEPS_PER_SECOND / 2);
        this.nextStepAt += (1_000 * step.length) / rate;
        await this.move(step);
      }
      if (selection.isCopying && this.mayFindMore()) await this.awaitTurn();
    }
    return { matched: selection.matched, replayed: selection.removed, problems: this.problems };
  }

  private mayFindMore(): boolean {
    const { reader, matched } = this.selection;
    const { limit = Infinity, fingerprints } = this.options;
    return reader.seen < reader.total && matched < Math.min(limit, fingerprints?.length ?? Infinity);
  }

  private hasTime(): boolean {
    if (!this.isOutOfTime && this.selection.reader.heldForMs > MAX_HOLD_MINUTES * 60_000) {
      this.isOutOfTime = true;
      this.problems.push(
        `Stopped after holding other dead letters for ${MAX_HOLD_MINUTES} minutes, ahead of the broker's consumer ` +
          'time-out; replay again for the rest, or raise the rate',
      );
    }
    return !this.isOutOfTime;
  }

  private async awaitTurn(): Promise<void> {
    const waitMs = this.nextStepAt - performance.now();
    if (waitMs > 0) await sleep(waitMs, this.session.signal);
    this.session.signal.throwIfAborted();
  }

  private async move(step: readonly Match[]): Promise<void> {
    const { selection } = this;
    const options = { exempt: true, isWithdrawn: () => !selection.reader.isOpen };
    const copies = step.map(({ letter }) => replayOf(this.mend(letter), this.session.queue));
    const outcomes = await Promise.allSettled(copies.map((copy) => this.sender.send(copy, options)));
    await selection.remove(step.filter((_, at) => outcomes[at]?.status === 'fulfilled'));
    this.options.onReplayed?.(selection.removed);
    for (const [at, outcome] of outcomes.entries()) {
      if (outcome.status === 'rejected') this.leave(step[at]?.letter.id, outcome.reason);
    }
  }

  /** A message that can never be sent does not hold up the rest. Any other failure ends the replay. */
  private leave(id: string | undefined, error: unknown): void {
    if (!(error instanceof PublishError && (error.code === 'invalid' || error.code === 'too-large'))) throw error;
    if (this.problems.length >= MAX_PROBLEMS) return;
    this.problems.push(`Left the message ${show(id)}; export, mend and import it. ${reasonOf(error)}`);
  }
}
