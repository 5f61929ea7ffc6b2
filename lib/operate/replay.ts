import { performance } from 'node:perf_hooks';
import { sleep } from '../common/timing.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import type { Sender } from '../publish/sender.js';
import { replayOf } from './dead-letter.js';
import type { Match, Selection } from './selection.js';
import type { Visit } from './visit.js';

export interface ReplayResult {
  /** Dead letters that met the filter, up to its limit. */
  readonly matched: number;
  /** 0 in a dry run. */
  readonly replayed: number;
  /** Why some that matched are still dead letters. */
  readonly problems: readonly string[];
}

/** Under the broker's consumer time-out of 30 minutes, with time left to finish the pass. */
const MAX_HOLD_MINUTES = 20;
/** The most messages that are copied and not yet acked, which a kill would leave in both queues. */
const MAX_IN_DOUBT = 500;
const STEPS_PER_SECOND = 10;
const MAX_PROBLEMS = 10;

/** Moves dead letters back to their queue: a copy, its confirm, and only then the ack. */
export class Replay {
  replayed = 0;

  private readonly problems: string[] = [];
  private nextStepAt = 0;
  private isOutOfTime = false;

  constructor(
    private readonly visit: Visit,
    private readonly selection: Selection,
    private readonly sender: Sender,
    private readonly rate = Infinity,
  ) {}

  async run(): Promise<ReplayResult> {
    const { selection, rate } = this;
    const stepSize = Math.min(MAX_IN_DOUBT, Math.ceil(rate / STEPS_PER_SECOND));
    // A page that is being worked off lasts a second or so. Those that only pass by can be large.
    let matchedBefore = -1;
    const pageSize = (): number | undefined => {
      const isWorking = selection.matched !== matchedBefore && !this.isOutOfTime;
      matchedBefore = selection.matched;
      return isWorking ? stepSize * STEPS_PER_SECOND : undefined;
    };
    for await (const matches of selection.pages(pageSize)) {
      for (let at = 0; at < matches.length && this.hasTime(); at += stepSize) {
        const step = matches.slice(at, at + stepSize);
        await this.awaitTurn(step.length);
        await this.move(step);
      }
    }
    return { matched: selection.matched, replayed: this.replayed, problems: this.problems };
  }

  private hasTime(): boolean {
    if (!this.isOutOfTime && this.selection.pass.heldForMs > MAX_HOLD_MINUTES * 60_000) {
      this.isOutOfTime = true;
      this.problems.push(
        `Stopped after holding other dead letters for ${MAX_HOLD_MINUTES} minutes, ahead of the broker's consumer ` +
          'time-out; replay again for the rest, or raise the rate',
      );
    }
    return !this.isOutOfTime;
  }

  private async awaitTurn(messages: number): Promise<void> {
    const waitMs = this.nextStepAt - performance.now();
    if (waitMs > 0) await sleep(waitMs, this.visit.signal);
    this.visit.signal.throwIfAborted();
    this.nextStepAt = performance.now() + (1_000 * messages) / this.rate;
  }

  private async move(step: readonly Match[]): Promise<void> {
    const { pass } = this.selection;
    const options = { exempt: true, isWithdrawn: () => !pass.isOpen };
    const outcomes = await Promise.allSettled(
      step.map(({ letter }) => this.sender.send(replayOf(letter, this.visit.queue), options)),
    );
    const confirmed = step.filter((_, at) => outcomes[at]?.status === 'fulfilled');
    pass.remove(confirmed.map(({ tag }) => tag));
    this.replayed += confirmed.length;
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
