import { reasonToDeadLetter, TRIAL_FROM } from '../../policy/suspicion.js';
import type { Reporter } from '../../telemetry/reporter.js';
import type { Job, Slot } from '../admission/job.js';
import type { ProcessGate } from '../execution/process-gate.js';
import type { IsolationHost } from './isolation.js';
import type { Entry, TrialRecord } from './trial-record.js';

export interface Suspect {
  readonly job: Job;
  /** The same on each delivery of the message, for as long as it is the same attempt. */
  readonly id: string;
  readonly interruptions: number;
}

/** A `likely` suspect has died on trial. It waits for all other trials to end, as its crash would count against them. */
export type Finding = 'untried' | 'likely' | 'convicted';

/** Wraps the part of a trial in which the message is at work. */
export type Observer = (work: () => Promise<void>) => Promise<void>;

/** Runs one queue's suspects while the process stands still, or dead-letters those that have died that way. */
export class Trials {
  private readonly running = new Set<Suspect>();

  constructor(
    private readonly queue: string,
    private readonly gate: ProcessGate,
    private readonly record: Pick<TrialRecord, 'write' | 'deathsOf'>,
    private readonly host: IsolationHost,
    private readonly reporter: Reporter,
  ) {}

  get isOn(): boolean {
    return this.running.size > 0;
  }

  /** For an orderly close, which ends the trials that are running through no fault of their messages. */
  async callOff(): Promise<void> {
    const suspects = [...this.running];
    this.running.clear();
    await Promise.all(suspects.map((suspect) => this.note(suspect, 'void')));
  }

  /** Looks at a suspect's earlier trials, and dead-letters it if they are enough. */
  async judge({ job, id, interruptions }: Suspect): Promise<Finding> {
    if (interruptions === TRIAL_FROM) return 'untried';
    const deaths = await this.record.deathsOf(id, interruptions);
    const reason = reasonToDeadLetter(interruptions, deaths);
    if (reason === undefined) return !deaths || Object.values(deaths).some(Boolean) ? 'likely' : 'untried';
    await this.gate.move(async () => {
      await this.host.convict(job, reason);
      await job.delivery.channel.verdictsArrived();
    });
    return 'convicted';
  }

  /** Tries the job's handler. Resolves when the job has ended, or has left without a run. */
  async run(suspect: Suspect, finding: Finding, observe: Observer = (work) => work()): Promise<void> {
    const { job } = suspect;
    const left = job.ended();
    // The slot comes first, or the process might stand still for nothing but the queue's own slow handlers.
    let slot = await this.slotUnless(left);
    while (slot && finding === 'likely' && this.gate.hasTrials) {
      slot.release();
      await this.gate.trialsEnded();
      slot = await this.slotUnless(left);
    }
    if (!slot) return;
    let isUsed = false;
    await this.hold(suspect, finding, () =>
      observe(async () => {
        if (!job.delivery.isHeld) return;
        job.isOnTrial = job.runsSingly = true;
        isUsed = slot.startsNow(job);
        if (!isUsed) return this.note(suspect, 'void');
        slot.use(job);
        await left;
        // It keeps its count while it waits, and a later crash must not be laid to this trial.
        if (!job.hasRun) await this.note(suspect, 'void');
        // Others start next, and one of them may end the process before this verdict has left it.
        await job.delivery.channel.verdictsArrived();
      }),
    );
    job.isOnTrial = false;
    if (isUsed) return;
    slot.release();
    // The queue was paused meanwhile, so the trial begins again when it resumes.
    if (job.delivery.isHeld) return this.run(suspect, finding, observe);
    this.host.leave(job);
  }

  /** Does any `work` on a suspect as a trial. */
  async hold(suspect: Suspect, finding: Finding, work: () => Promise<void>): Promise<void> {
    const { delivery } = suspect.job;
    const event = { queue: this.queue, messageId: delivery.messageId };
    while (finding === 'likely' && this.gate.hasTrials) await this.gate.trialsEnded();
    await this.gate.hold({
      onCompany: () => (this.running.has(suspect) ? this.note(suspect, 'late') : Promise.resolve()),
      run: async (isAlone) => {
        if (!delivery.isHeld) return;
        this.running.add(suspect);
        const facts = `queue=${this.queue} messageId=${delivery.messageId ?? '(none)'}`;
        this.reporter.say('warn', `Trying a message alone, as it was running when the process died: ${facts}`);
        this.reporter.emit('trial', { ...event, isOn: true });
        await this.note(suspect, isAlone ? 'alone' : 'crowded');
        await work();
        this.running.delete(suspect);
        this.reporter.emit('trial', { ...event, isOn: false });
      },
    });
  }

  private note({ id, interruptions }: Suspect, kind: Entry['kind']): Promise<void> {
    return this.record.write({ id, interruptions, kind });
  }

  private async slotUnless(left: Promise<void>): Promise<Slot | undefined> {
    const reserving = this.host.reserve();
    const slot = await Promise.race([reserving, left]);
    if (slot) return slot;
    void reserving.then((late) => late.release());
    return undefined;
  }
}
