import type { Connection } from '../broker/driver.js';
import { atMost, until } from '../common/timing.js';
import { ALONE_FROM, FATAL_FROM } from '../policy/suspicion.js';
import { gate } from './gate.js';
import type { Job } from './job.js';
import type { Pipeline } from './pipeline.js';
import { Subscription } from './subscription.js';

/** How long a process that has gone quiet for a trial waits to be given the suspect. Another replica may have it. */
const TRIAL_OFFER_MS = 500;

/** Takes the messages that may be killing the process one at a time, until the one that does is found alone. */
export class SuspectLane {
  subscription!: Subscription;
  /** Copies under way, which a close would turn into duplicates. */
  moving = 0;

  private isTaking = false;
  private awaitsTrial = false;
  private onTrialSuspect: ((job: Job) => void) | undefined;
  private examining: Promise<unknown> = Promise.resolve();

  private constructor(private readonly pipeline: Pipeline) {}

  static async open(connection: Connection, queue: string, pipeline: Pipeline): Promise<SuspectLane> {
    const lane = new SuspectLane(pipeline);
    lane.subscription = await Subscription.open(connection, queue, false, {
      onJob: (job) => lane.receive(job),
      onEnd: (returned) => pipeline.abandon(returned),
    });
    return lane;
  }

  /** Moves a message here from the main queue. If it cannot be moved, it runs where it is. */
  async admit(job: Job): Promise<void> {
    if (!(await this.move(job)) && job.isHeld) this.pipeline.accept(job);
  }

  setTaking(isTaking: boolean): Promise<void> {
    this.isTaking = isTaking;
    return this.proceed();
  }

  proceed(): Promise<void> {
    return this.subscription.setWindow(this.isTaking && !this.awaitsTrial && !gate.isInTrial ? 1 : 0);
  }

  /** A suspect that is held while another kills the process would share the blame. */
  async standBy(): Promise<void> {
    await this.subscription.setWindow(0);
    await this.examining;
  }

  private receive(job: Job): void {
    this.pipeline.reader.readHistory(job, 'exact', true);
    if (this.onTrialSuspect) return this.onTrialSuspect(job);
    const examined = this.examine(job);
    this.examining = Promise.all([this.examining, examined]).then(() => undefined);
    void examined.then((needsTrial) => (needsTrial ? gate.alone(() => this.holdTrial(job)) : undefined));
  }

  /** Resolves to whether a trial is needed. */
  private async examine(job: Job): Promise<boolean> {
    if (job.interruptions >= FATAL_FROM) {
      await gate.briefly(() => this.condemn(job));
    } else if (job.interruptions < ALONE_FROM) {
      await gate.briefHoldsEnded();
      await this.pipeline.runSuspect(job);
    } else {
      // It goes back while the process falls quiet, so that a crash in the meantime is not held against it.
      this.awaitsTrial = true;
      await this.subscription.setWindow(0);
      await this.move(job);
      return true;
    }
    return false;
  }

  private async holdTrial(putBack: Job): Promise<void> {
    this.awaitsTrial = false;
    if (!this.isTaking) return;
    const job = putBack.isHeld ? putBack : await this.takeOne();
    if (!job) return;
    await (job.interruptions >= FATAL_FROM ? this.condemn(job) : this.pipeline.runSuspect(job));
    // Other events start next, and one of them may crash the process before this verdict has left it.
    await until(() => !job.isHeld, TRIAL_OFFER_MS);
    await this.subscription.verdictsArrived();
  }

  private async takeOne(): Promise<Job | undefined> {
    let taken: Job | undefined;
    const offered = new Promise((resolve) => (this.onTrialSuspect = (job) => resolve((taken = job))));
    await this.subscription.setWindow(1);
    await atMost(TRIAL_OFFER_MS, offered);
    await this.subscription.setWindow(0);
    this.onTrialSuspect = undefined;
    return taken;
  }

  private async move(job: Job): Promise<boolean> {
    this.moving++;
    const moved = await gate.briefly(async () => {
      const isMoved = await this.pipeline.copier.toSuspects(job);
      await job.subscription.verdictsArrived();
      return isMoved;
    });
    this.moving--;
    return moved;
  }

  private async condemn(job: Job): Promise<void> {
    await this.pipeline.settler.killer(job);
    await this.subscription.verdictsArrived();
  }
}
