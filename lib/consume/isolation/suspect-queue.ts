import { SINGLE_FROM, SUSPECT_FROM, TRIAL_FROM } from '../../policy/suspicion.js';
import { fingerprintOf } from '../../wire/history.js';
import type { Job } from '../admission/job.js';
import type { ProcessGate } from '../execution/process-gate.js';
import type { Delivery } from '../source/delivery.js';
import type { Source } from '../source/source.js';
import type { Isolation, IsolationHost } from './isolation.js';
import type { Trials } from './trials.js';

/**
 * Isolation for a queue whose messages may be moved. A suspect goes to `<queue>.suspect`, where the broker counts each
 * further interruption. That queue is consumed as wide as the handlers run, and for the likelier suspects one at a time.
 */
export class SuspectQueue implements Isolation {
  source!: Source;

  private isTaking = false;
  private isWide = false;
  /** The window while a suspect has to be the only one held. */
  private examiningWindow: 0 | 1 | undefined;
  /** Suspects that have to be the only one held. */
  private readonly singles: Job[] = [];
  private moves = 0;

  /** `width` is how many messages run at once. */
  constructor(
    private readonly width: number,
    private readonly gate: ProcessGate,
    private readonly trials: Trials,
    private readonly host: IsolationHost,
  ) {}

  get isSettled(): boolean {
    return this.moves === 0;
  }

  /** A suspect that cannot be moved runs where it is. */
  admit(job: Job): void {
    if (job.delivery.channel === this.source) return this.receive(job);
    if (job.delivery.past.interruptions < SUSPECT_FROM) return this.host.accept(job);
    void this.move(job).then((isMoved) => isMoved || this.host.accept(job));
  }

  setTaking(isTaking: boolean): Promise<void> {
    this.isTaking = isTaking;
    // A new consumer would have room for a second suspect.
    if (!isTaking) this.examiningWindow &&= 0;
    return this.resize(this.isWide);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  private receive(job: Job): void {
    if (job.delivery.past.interruptions >= SINGLE_FROM) {
      this.singles.push(job);
      if (this.examiningWindow === undefined) void this.examineSingles();
      return;
    }
    if (!this.isWide && this.examiningWindow === undefined) void this.resize((this.isWide = true));
    this.host.accept(job);
  }

  private resize(isWide: boolean): Promise<void> {
    return this.source.setWindow(this.isTaking ? (this.examiningWindow ?? (isWide ? this.width : 1)) : 0);
  }

  private async examineSingles(): Promise<void> {
    // A window of one is full already. A cancel is best avoided: if the channel's node then dies, a quorum queue keeps
    // what a cancelled consumer held until its leader changes.
    this.examiningWindow = this.source.window === 1 && !this.isWide ? 1 : 0;
    await this.resize((this.isWide = false));
    const [first, ...others] = this.singles.splice(0);
    // A crash would count against every one that is held.
    const areMoved = await Promise.all(others.map((job) => this.move(job)));
    for (const job of [first as Job, ...others.filter((_, at) => !areMoved[at])]) await this.examine(job);
    this.examiningWindow = undefined;
    await (this.singles.length > 0 ? this.examineSingles() : this.resize(this.isWide));
  }

  private async examine(job: Job): Promise<void> {
    const { delivery } = job;
    const { interruptions } = delivery.past;
    if (!delivery.isHeld) return this.host.leave(job);
    if (interruptions >= TRIAL_FROM) {
      const suspect = { job, id: idOf(delivery), interruptions };
      const finding = await this.trials.judge(suspect);
      if (finding === 'convicted') return;
      // Nothing but other suspects waits for it here, so it can wait for a process that is truly quiet.
      if (finding === 'likely') await this.gate.interruptedEnded();
      return this.trials.run(suspect, finding);
    }
    const ended = job.ended();
    job.runsSingly = true;
    this.host.accept(job);
    await ended;
    await delivery.channel.verdictsArrived();
  }

  private async move(job: Job): Promise<boolean> {
    const { delivery } = job;
    this.moves++;
    const isMoved = await this.gate.move(async () => {
      const isCopied = await this.host.moveToSuspects(delivery);
      await delivery.channel.verdictsArrived();
      return isCopied;
    });
    this.moves--;
    if (isMoved) this.host.leave(job);
    this.host.onChange();
    return isMoved;
  }
}

/** Leaves out the headers, which each copy rewrites. */
function idOf({ message, past }: Delivery): string {
  return `${fingerprintOf({ ...message, properties: { ...message.properties, headers: undefined } })}/${past.attempts}`;
}
