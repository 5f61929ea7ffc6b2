import { Fifo } from '../../collections/fifo.js';
import { Semaphore } from '../../collections/semaphore.js';
import { SINGLE_FROM, TRIAL_FROM } from '../../policy/suspicion.js';
import { fingerprintOf } from '../../wire/history.js';
import type { Job } from '../admission/job.js';
import type { ProcessGate } from '../execution/process-gate.js';
import type { Delivery } from '../source/delivery.js';
import type { Isolation, IsolationHost } from './isolation.js';
import type { StartLog } from './start-log.js';
import type { Suspect, Trials } from './trials.js';

interface Unread {
  readonly job: Job;
  /** Undefined for a first delivery, which no process has died with. */
  readonly fingerprint: string | undefined;
}

/**
 * Isolation for an ordered queue, where nothing may be moved and the broker's count is the same for all that were
 * held. Redelivered messages run in their place and at full speed, with each start in a log. Reading comes long before
 * the run here, since it gives the key, so it is logged as a start of its own.
 */
export class OrderedIsolation implements Isolation {
  readonly isSettled = true;

  private readonly unread = new Fifo<Unread>();
  private isReading = false;
  private loading: Promise<void> | undefined;
  /** The redelivered messages of this channel. Undefined once the log has been cleared of all others. */
  private seen: Set<string> | undefined = new Set();
  /** So that the log names no more messages than really run. */
  private readonly running: Semaphore;
  private readonly single = new Semaphore(1);

  constructor(
    concurrency: number,
    private readonly gate: ProcessGate,
    private readonly log: StartLog,
    private readonly trials: Trials,
    private readonly host: IsolationHost,
  ) {
    this.running = new Semaphore(concurrency);
  }

  admit(job: Job): void {
    const { message } = job.delivery;
    const { redelivered } = message.fields;
    if (!redelivered && !this.isReading && !(this.loading && this.seen)) return this.host.accept(job);
    this.unread.push({ job, fingerprint: redelivered ? fingerprintOf(message) : undefined });
    if (!this.isReading) void this.readInOrder();
  }

  setTaking(): Promise<void> {
    return Promise.resolve();
  }

  async close(held: readonly Delivery[] | undefined): Promise<void> {
    // A delivery that arrives from now on must not clear the log.
    this.seen = undefined;
    const retrying = held?.filter(({ past }) => past.hasWaited) ?? [];
    if (retrying.length > 0) await (this.loading ??= this.log.load());
    for (const delivery of retrying) this.log.noteProgress(fingerprintOf(delivery.message), delivery.past);
    await this.log.close(held !== undefined);
  }

  private async readInOrder(): Promise<void> {
    this.isReading = true;
    await (this.loading ??= this.log.load());
    for (let next = this.unread.first; next; next = this.unread.first) {
      if (!next.job.delivery.isHeld) this.unread.shift();
      else if (next.fingerprint === undefined) this.readFresh();
      else if (this.readingOf(next).interruptions >= SINGLE_FROM) await this.readSuspect();
      else await this.readTogether();
    }
    this.isReading = false;
  }

  /** Redeliveries come first, so whatever else the log names has left the queue. */
  private readFresh(): void {
    const { seen } = this;
    this.seen = undefined;
    if (seen) void this.log.keepOnly((key) => seen.has(key.split('/')[0] ?? ''));
    this.host.accept((this.unread.shift() as Unread).job);
  }

  private async readTogether(): Promise<void> {
    await this.gate.holdEnded();
    const group: Unread[] = [];
    const belongs = (next: Unread | undefined): boolean =>
      next?.fingerprint !== undefined && this.readingOf(next).interruptions < SINGLE_FROM;
    while (belongs(this.unread.first)) group.push(this.unread.shift() as Unread);
    await this.read(group);
  }

  private async readSuspect(): Promise<void> {
    const next = this.unread.shift() as Unread;
    const suspect = this.readingOf(next);
    if (suspect.interruptions < TRIAL_FROM) return this.gate.holdEnded().then(() => this.read([next]));
    const finding = await this.trials.judge(suspect);
    if (finding === 'convicted') return this.log.forget(suspect.id);
    await this.trials.hold(suspect, finding, () => this.read([next]).then(() => this.log.save()));
  }

  private async read(group: readonly Unread[]): Promise<void> {
    const keys = group.map((unread) => this.readingOf(unread).id);
    await Promise.all(keys.map((key) => this.log.begin(key)));
    const wasRead = group.some(({ job }) => job.delivery.isHeld);
    for (const { job, fingerprint = '' } of group) {
      this.seen?.add(fingerprint);
      this.restoreProgress(job.delivery, fingerprint);
      job.guard = () => void this.run(job, fingerprint);
      if (job.delivery.isHeld) this.host.accept(job);
    }
    for (const key of keys) void this.log.end(key, wasRead);
  }

  /** Attempts that an earlier process made while the message kept its place. */
  private restoreProgress(delivery: Delivery, fingerprint: string): void {
    const progress = this.log.progressOf(fingerprint);
    const { past } = delivery;
    if (!progress || progress.attempts < past.attempts) return;
    // A failure that this process remembers is stale once another has gone further.
    const failure = progress.attempts === past.attempts ? past.failure : undefined;
    delivery.past = { ...past, ...progress, failure, hasWaited: true, mayHaveFailed: false };
  }

  private readingOf({ job, fingerprint }: Unread): Suspect {
    const id = `${fingerprint}/read`;
    return { job, id, interruptions: this.log.interruptionsOf(id) };
  }

  private async run(job: Job, fingerprint: string): Promise<void> {
    const { past } = job.delivery;
    // A message may kill only on a retry, and its first attempt must not clear it.
    const id = past.attempts === 0 ? fingerprint : `${fingerprint}/${past.attempts}`;
    const interruptions = Math.max(this.log.interruptionsOf(id), past.interruptions);
    const suspect = { job, id, interruptions };
    if (interruptions < SINGLE_FROM || past.failure) return this.running.run(() => this.runBesideOthers(suspect));
    await this.single.run(async () => {
      job.runsSingly = true;
      if (interruptions < TRIAL_FROM) return this.runBesideOthers(suspect);
      const finding = await this.trials.judge(suspect);
      if (finding === 'convicted') return this.log.forget(id);
      await this.trials.run(suspect, finding, (work) => this.logged(suspect, work));
    });
  }

  private async runBesideOthers(suspect: Suspect): Promise<void> {
    const { job } = suspect;
    await this.gate.opened();
    if (!job.delivery.isHeld) return this.host.leave(job);
    await this.logged(suspect, () => {
      const ended = job.ended();
      this.host.proceed(job);
      return ended;
    });
  }

  private async logged({ job, id, interruptions }: Suspect, work: () => Promise<void>): Promise<void> {
    await this.log.begin(id);
    await work();
    // A handler that has timed out may still end the process, which must not give it its attempts back.
    const { isHeld, past, message } = job.delivery;
    if (job.hasRun) this.log.noteProgress(fingerprintOf(message), isHeld && past.hasWaited ? past : undefined);
    // The end of an ordinary run goes along with the next start.
    const struckOut = this.log.end(id, job.hasRun);
    if (interruptions >= SINGLE_FROM) await struckOut;
  }
}
