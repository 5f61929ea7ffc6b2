import { backoffMs, sleep } from '../common/timing.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { targetOf } from '../publish/parcel.js';
import type { Sender } from '../publish/sender.js';
import type { Reporter } from '../telemetry/reporter.js';
import { waitName } from '../wire/format.js';
import { copyOf, shedToFit } from '../wire/copy.js';
import type { CopyNote } from '../wire/copy.js';
import type { Origin } from '../wire/history.js';
import type { Job } from './job.js';
import type { QueueTopology } from './queue-topology.js';

type Note = Omit<CopyNote, 'queue' | 'origin'>;

const TRIES = 4;

/**
 * Moves a message: a copy, its confirm, and only then the ack. Each method resolves to false where that cannot be
 * done now, and the original is then still held, or back with the broker.
 */
export class Copier {
  private readonly queue: string;

  constructor(
    private readonly topology: QueueTopology,
    private readonly sender: Sender,
    private readonly reporter: Reporter,
  ) {
    this.queue = topology.layout.main.name;
  }

  /** To the back of the queue, after a stay in a wait queue unless `delayMs` is 0. */
  toQueue(job: Job, delayMs: number, note: Note): Promise<boolean> {
    const target = { exchange: '', routingKey: delayMs ? waitName(this.queue, delayMs) : this.queue };
    const prepare = delayMs ? () => this.topology.ensureWait(delayMs) : undefined;
    return this.move(job, target, note, !job.subscription.isOwnQueue, prepare);
  }

  toSuspects(job: Job): Promise<boolean> {
    const target = { exchange: '', routingKey: this.topology.layout.suspect.name };
    return this.move(job, target, { attempts: job.attempt - 1, interruptions: job.interruptions }, true);
  }

  toDead(job: Job, error: string): Promise<boolean> {
    const target = { exchange: this.topology.layout.deadExchange, routingKey: this.queue };
    const note = { attempts: job.attempt, error, handler: job.handler?.settings.name, deadAt: new Date() };
    return this.move(job, target, note, !job.subscription.isOwnQueue, () => this.topology.ensureDead());
  }

  private async move(
    job: Job,
    target: Origin,
    note: Note,
    mayShed: boolean,
    prepare?: () => Promise<void>,
  ): Promise<boolean> {
    const { link } = this.sender;
    const options = { exempt: true, isWithdrawn: () => !job.isHeld };
    let copy = copyOf(job.message, target, { ...note, queue: this.queue, origin: job });

    for (let tries = 1; tries <= TRIES && job.isHeld && link.blockedBy === undefined; tries++) {
      try {
        await prepare?.();
        await this.sender.send(copy, options);
        return job.settle('ack');
      } catch (error) {
        if (!job.isHeld) return false;
        const code = error instanceof PublishError ? error.code : undefined;
        const subject = code === 'invalid' ? `message ${job.messageId ?? '(no id)'}` : 'a message';
        this.reporter.say(
          'warn',
          `Could not copy ${subject} from ${this.queue} to ${targetOf(target)}: ${reasonOf(error)}`,
        );
        if (code === 'too-large' || code === 'closed' || (code === 'invalid' && !mayShed)) return false;
        if (code === 'invalid') copy = shedToFit(copy, link.connection?.maxHeaderBytes);
        else await this.recover(tries, job);
      }
    }
    return false;
  }

  private async recover(tries: number, job: Job): Promise<void> {
    // A failure here shows again in the next try.
    await this.topology.ensure().catch(() => undefined);
    await sleep(backoffMs(tries - 1), job.subscription.signal);
  }
}
