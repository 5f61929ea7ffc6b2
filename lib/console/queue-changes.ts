import { show } from '../common/schema.js';
import type { DeadLetter } from '../operate/dead-letter.js';
import type { DeadLetterFilter } from '../operate/options.js';
import { withPayload } from '../operate/payload.js';
import { Job } from './job.js';
import type { JobState, Mend, Selection, PayloadCheck } from './protocol.js';
import { listChanged } from './queue-view.js';
import type { QueueView } from './queue-view.js';
import { codeOf, Refusal } from './refusal.js';

/** Does the work on the letters that `filter` selects, and counts them in `job.done`. */
type Work = (job: Job, filter: DeadLetterFilter & { fingerprints: string[] }) => Promise<void>;

const OUTCOME_SHOWN_MS = 60_000;

/** Replays, mends, purges and exports the dead letters that a view shows, one job at a time, and logs each. */
export class QueueChanges {
  private job: Job | undefined;
  private endedAt = 0;
  private finished: Promise<void> = Promise.resolve();

  constructor(
    private readonly view: QueueView,
    private readonly log: (line: string) => void,
  ) {}

  /** The job that is running or has just ended. */
  get latest(): JobState | undefined {
    return this.job?.isRunning || Date.now() - this.endedAt < OUTCOME_SHOWN_MS ? this.job?.describe() : undefined;
  }

  replay(user: string, selection: Selection, rate: number | undefined): Promise<JobState> {
    const { backend, queue } = this.view;
    return this.start('replay', user, selection, async (job, filter) => {
      const onReplayed = (count: number): number => (job.done = count);
      const { replayed, problems } = await backend.deadLetters.replay(queue.name, { ...filter, rate, onReplayed });
      job.done = replayed;
      if (problems.length) throw new Refusal(409, 'Some are still dead letters', problems.join('\n'));
    });
  }

  purge(user: string, selection: Selection): Promise<JobState> {
    const { backend, queue } = this.view;
    return this.start('purge', user, selection, async (job, filter) => {
      const onPurged = (count: number): number => (job.done = count);
      job.done = (await backend.deadLetters.purge(queue.name, { ...filter, onPurged })).purged;
    });
  }

  /** Resolves once it has ended, to whether every letter was written. */
  async export(
    user: string,
    selection: Selection,
    write: (lines: string, signal: AbortSignal) => Promise<void>,
  ): Promise<boolean> {
    const { backend, queue } = this.view;
    let isWhole = false;
    await this.start('export', user, selection, async (job, filter) => {
      const onLines = async (lines: string): Promise<void> => {
        await write(lines, job.signal);
        job.done += lines.split('\n').length - 1;
      };
      isWhole = (await backend.deadLetters.export(queue.name, onLines, filter)).exported === job.total;
    });
    await this.finished;
    return isWhole;
  }

  async check({ scan, row, text }: Mend): Promise<PayloadCheck> {
    const { backend, queue } = this.view;
    const letter = await this.view.stored(this.view.require(scan), row);
    let message: DeadLetter;
    try {
      message = { ...letter, ...withPayload(letter.properties, text) };
    } catch (error) {
      return { hasSchema: false, violations: [(error as Error).message] };
    }
    const { body, properties, exchange, routingKey } = message;
    const violations = await backend.check?.(queue.name, { body, properties, exchange, routingKey });
    return { hasSchema: !!violations, violations: violations ?? [] };
  }

  async mend(user: string, mend: Mend): Promise<JobState> {
    const { violations } = await this.check(mend);
    if (violations.length) throw new Refusal(422, 'The payload is not valid', violations.join('\n'));
    const { backend, queue } = this.view;
    const selection = { scan: mend.scan, rows: [mend.row], count: 1 };
    return this.start('mend', user, selection, async (job, { fingerprints: [fingerprint], from, signal }) => {
      await backend.deadLetters.mend(queue.name, fingerprint!, mend.text, { from, signal });
      job.done = 1;
    });
  }

  cancel(user: string, id: string): void {
    if (this.job?.id !== id || !this.job.isRunning) return;
    this.log(`${show(user)} cancelled the ${this.job.kind} by ${show(this.job.user)} in ${this.place}`);
    this.job.cancel();
  }

  /** Cancels the job, and waits until the queue is let go of. */
  async close(): Promise<void> {
    this.job?.cancel();
    await this.finished;
    await this.view.hold(() => Promise.resolve());
  }

  private get place(): string {
    const { backend, queue } = this.view;
    return show(queue.name) + (backend.name === undefined ? '' : ` on ${show(backend.name)}`);
  }

  private async start(kind: JobState['kind'], user: string, selection: Selection, work: Work): Promise<JobState> {
    const { scan, rows } = await this.view.resolve(selection);
    if (this.job?.isRunning) {
      throw new Refusal(409, 'The queue is busy', `Wait for the ${this.job.kind} by ${this.job.user}, or cancel it.`);
    }
    // Another job may have ended while the selection was being resolved.
    if (rows.some((row) => this.view.require(scan.id).entries[row]!.isGone)) throw listChanged();

    const job = (this.job = new Job(kind, user, rows.length));
    const fingerprints = rows.map((row) => scan.entries[row]!.fingerprint);
    const subject = `${rows.length} dead ${rows.length === 1 ? `letter (${fingerprints[0]})` : 'letters'}`;
    this.log(`${show(user)} began to ${kind} ${subject} of ${this.place}`);
    this.finished = this.view
      .hold(async () => {
        await work(job, { fingerprints, from: this.view.queue.from, signal: job.signal });
        if (job.done < job.total) {
          const detail = `Something else has removed ${job.total - job.done} since the queue was read.`;
          throw new Refusal(409, 'Some were no longer there', detail);
        }
      })
      .then(
        () => {
          if (kind !== 'export') scan.remove(rows);
          job.succeed();
        },
        (error: unknown) => {
          job.fail(error);
          // Only the queue can tell which of them are left.
          const isUntouched = codeOf(error) === 'busy' || (kind === 'export' && !(error instanceof Refusal));
          if (!isUntouched) this.view.rescan();
        },
      )
      .then(() => {
        this.endedAt = Date.now();
        const { state, problem } = job.describe();
        const outcome = `${state}, with ${job.done} of ${job.total}${problem ? `: ${problem.title}` : ''}`;
        this.log(`The ${kind} by ${show(user)} in ${this.place} ended as ${outcome}`);
      });
    return job.describe();
  }
}
