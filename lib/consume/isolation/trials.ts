import { FATAL_DEATHS_ALONE, reasonToConvict, TRIAL_FROM } from '../../policy/suspicion.js';
import type { Reporter } from '../../telemetry/reporter.js';
import type { Job } from '../admission/job.js';
import type { ProcessGate } from '../execution/process-gate.js';
import type { IsolationHost } from './isolation.js';
import type { TrialRecord } from './trial-record.js';

export interface Suspect {
  readonly job: Job;
  /** The same on each delivery of the message, for as long as it is the same attempt. */
  readonly id: string;
  readonly interruptions: number;
}

/** Wraps the part of a trial in which the message is at work. */
export type Observer = (work: () => Promise<void>) => Promise<void>;

/** Runs one queue's suspects while the process stands still, or dead-letters those that have died that way. */
export class Trials {
  /** Those that are running. */
  count = 0;

  constructor(
    private readonly queue: string,
    private readonly gate: ProcessGate,
    private readonly record: Pick<TrialRecord, 'write' | 'deathsOf'>,
    private readonly host: IsolationHost,
    private readonly reporter: Reporter,
  ) {}

  /** Resolves to whether it was dead-lettered. */
  async convictIfGuilty({ job, id, interruptions }: Suspect): Promise<boolean> {
    if (interruptions < TRIAL_FROM + FATAL_DEATHS_ALONE) return false;
    const reason = reasonToConvict(interruptions, await this.record.deathsOf(id, interruptions));
    if (reason === undefined) return false;
    await this.gate.move(async () => {
      await this.host.convict(job, reason);
      await job.delivery.channel.verdictsArrived();
    });
    return true;
  }

  /** Tries the job's handler. Resolves when the job has ended, or has left without a run. */
  async run(suspect: Suspect, observe: Observer = (work) => work()): Promise<void> {
    const { job } = suspect;
    const left = job.ended();
    if (hasDiedOnTrial(suspect.interruptions)) await this.gate.trialsEnded();
    // Before the process stands still, or it might do so for nothing but the queue's own slow handlers.
    const reserving = this.host.reserve();
    const slot = await Promise.race([reserving, left]);
    if (!slot) return void reserving.then((late) => late.release());
    let isUsed = false;
    await this.hold(suspect, () =>
      observe(async () => {
        if (!job.delivery.isHeld) return;
        isUsed = job.isOnTrial = job.runsSingly = true;
        slot.use(job);
        await left;
        // Others start next, and one of them may end the process before this verdict has left it.
        await job.delivery.channel.verdictsArrived();
      }),
    );
    job.isOnTrial = false;
    if (isUsed) return;
    slot.release();
    this.host.leave(job);
  }

  /** Does any `work` on a suspect as a trial. */
  hold({ job: { delivery }, id, interruptions }: Suspect, work: () => Promise<void>): Promise<void> {
    const event = { queue: this.queue, messageId: delivery.messageId };
    return this.gate.hold({
      yieldsToSlowTrials: hasDiedOnTrial(interruptions),
      onCompany: () => this.record.write({ id, interruptions, kind: 'late' }),
      run: async (isAlone) => {
        if (!delivery.isHeld) return;
        this.count++;
        const facts = `queue=${this.queue} messageId=${delivery.messageId ?? '(none)'}`;
        this.reporter.say('warn', `Trying a message alone, as it was running when the process died: ${facts}`);
        this.reporter.emit('trial', { ...event, isOn: true });
        await this.record.write({ id, interruptions, kind: isAlone ? 'alone' : 'crowded' });
        await work();
        this.count--;
        this.reporter.emit('trial', { ...event, isOn: false });
      },
    });
  }
}

function hasDiedOnTrial(interruptions: number): boolean {
  return interruptions > TRIAL_FROM;
}
