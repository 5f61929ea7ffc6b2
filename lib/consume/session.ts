import { performance } from 'node:perf_hooks';
import type { Connection } from '../broker/driver.js';
import { atMost, until } from '../common/timing.js';
import type { QueueSettings } from '../options/handler-options.js';
import { SUSPECT_FROM } from '../policy/suspicion.js';
import { gate } from './gate.js';
import type { GateMember } from './gate.js';
import type { Job } from './job.js';
import type { Pipeline } from './pipeline.js';
import { PrefetchTuner } from './prefetch-tuner.js';
import type { QueueTopology } from './queue-topology.js';
import { Subscription } from './subscription.js';
import { SuspectLane } from './suspect-lane.js';

const CANCEL_TIMEOUT_MS = 2_000;
/** How long waiting suspects are given to start ahead of the normal flow. */
const SUSPECTS_HEAD_START_MS = 100;

/** One stretch of consuming a queue: its channels, from their opening to their loss or orderly close. */
export class Session implements GateMember {
  /** Resolves when either channel has closed. */
  ended!: Promise<Error | undefined>;

  private main!: Subscription;
  private suspects: SuspectLane | undefined;
  private tuner: PrefetchTuner | undefined;
  private isProbe = false;
  private hasStopped = false;

  private constructor(
    private readonly settings: QueueSettings,
    private readonly topology: QueueTopology,
    private readonly pipeline: Pipeline,
  ) {}

  static async open(
    connection: Connection,
    settings: QueueSettings,
    topology: QueueTopology,
    pipeline: Pipeline,
  ): Promise<Session> {
    const session = new Session(settings, topology, pipeline);
    session.main = await Subscription.open(connection, settings.name, topology.isOwn, {
      onJob: (job) => session.receive(job),
      onEnd: (returned) => pipeline.abandon(returned),
      onFlush: () => session.tuner?.onFlush(),
    });
    try {
      if (!settings.ordered)
        session.suspects = await SuspectLane.open(connection, topology.layout.suspect.name, pipeline);
    } catch (error) {
      await session.main.close();
      throw error;
    }
    session.ended = Promise.race(session.subscriptions.map(({ ended }) => ended));
    gate.members.add(session);
    return session;
  }

  get prefetch(): number {
    return this.main.window;
  }

  /** Messages that this process holds. */
  get held(): number {
    return this.main.held + (this.suspects?.subscription.held ?? 0);
  }

  get isLost(): boolean {
    return this.subscriptions.some(({ signal }) => signal.aborted);
  }

  /** A probe has taken its one message, and that has been dealt with. */
  get hasProbed(): boolean {
    return this.main.received > 0 && this.isQuiet && this.pipeline.scheduler.waiting === 0;
  }

  async consume(): Promise<void> {
    const { pipeline, settings, main, suspects } = this;
    this.isProbe = this.hasStopped = pipeline.scheduler.isHalted = false;
    pipeline.scheduler.pump();
    await suspects?.setTaking(true);
    // After a crash, this is the one moment at which a suspect need not wait for the process to fall quiet.
    if (suspects && (await this.topology.hasSuspects())) await until(() => !gate.isOpen, SUSPECTS_HEAD_START_MS);
    if (settings.prefetch === 'auto') {
      const tuner = (this.tuner = new PrefetchTuner(main, pipeline, settings));
      pipeline.scheduler.onTick = (now) => tuner.onTick(now);
      await tuner.measure();
    }
    if (!this.hasStopped) await main.setWindow(this.tuner?.window ?? Number(settings.prefetch));
  }

  /** Takes one message and no more. */
  async probe(): Promise<void> {
    this.isProbe = true;
    this.pipeline.scheduler.isHalted = false;
    await this.main.setWindow(1);
  }

  /** Takes nothing more from the broker. With `halt`, what is prefetched does not start either. */
  async stopTaking(halt: boolean): Promise<void> {
    const { pipeline, settings } = this;
    this.hasStopped = true;
    pipeline.scheduler.onTick = undefined;
    // A cancel would make another replica the active consumer while this one still works.
    pipeline.scheduler.isHalted ||= halt || settings.ordered;
    if (settings.ordered) return;
    await atMost(CANCEL_TIMEOUT_MS, Promise.all([this.main.setWindow(0), this.suspects?.setTaking(false)]));
  }

  /** Lets running handlers finish, and prefetched ones while they are likely to in time. */
  async finish(deadline: () => number): Promise<void> {
    const { scheduler } = this.pipeline;
    scheduler.longestMs = 0;
    await until(() => {
      const now = performance.now();
      const longestMs = scheduler.ages(now).reduce((a, b) => Math.max(a, b), scheduler.longestMs);
      if (now + 1.5 * longestMs > deadline()) scheduler.isHalted = true;
      this.pipeline.flushBatches();
      const isDone = this.isQuiet && (scheduler.isHalted || scheduler.waiting === 0);
      return isDone || this.main.signal.aborted || now > deadline();
    });
  }

  /** Hands back whatever is still held. */
  async close(): Promise<void> {
    this.pipeline.scheduler.isHalted = true;
    gate.members.delete(this);
    await Promise.all(this.subscriptions.map((subscription) => subscription.close()));
  }

  async standBy(): Promise<void> {
    await this.suspects?.standBy();
  }

  async verdictsArrived(): Promise<void> {
    await until(() => this.pipeline.settler.busy === 0, CANCEL_TIMEOUT_MS);
    await Promise.all(this.subscriptions.map((subscription) => subscription.verdictsArrived()));
  }

  proceed(): void {
    void this.suspects?.proceed();
    this.pipeline.scheduler.pump();
  }

  private get subscriptions(): Subscription[] {
    return this.suspects ? [this.main, this.suspects.subscription] : [this.main];
  }

  private get isQuiet(): boolean {
    return this.pipeline.isQuiet && !this.suspects?.moving;
  }

  private receive(job: Job): void {
    this.pipeline.reader.readHistory(job, this.topology.counting);
    if (this.tuner && !this.hasStopped && !this.tuner.admits(job)) return;
    // Cancelled first, so that the probe's ack does not fetch another.
    if (this.isProbe) void this.main.setWindow(0).then(() => this.dispatch(job));
    else this.dispatch(job);
  }

  private dispatch(job: Job): void {
    if (job.interruptions >= SUSPECT_FROM && this.suspects) void this.suspects.admit(job);
    else this.pipeline.accept(job);
    if (this.isProbe) this.pipeline.flushBatches();
  }
}
