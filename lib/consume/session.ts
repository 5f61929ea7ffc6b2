import { performance } from 'node:perf_hooks';
import type { Connection } from '../broker/driver.js';
import { TransientError } from '../common/errors.js';
import { atMost, unlessAborted } from '../common/timing.js';
import { MAX_AUTO_PREFETCH } from '../policy/prefetch.js';
import { NEAR_DELIVERY_LIMIT } from '../policy/suspicion.js';
import { deliveryCountOf } from '../wire/history.js';
import { Job } from './admission/job.js';
import type { Execution } from './execution/execution.js';
import type { GateMember } from './execution/process-gate.js';
import type { Isolation } from './isolation/isolation.js';
import { OrderedIsolation } from './isolation/ordered-isolation.js';
import { SuspectQueue } from './isolation/suspect-queue.js';
import { Trials } from './isolation/trials.js';
import type { Pipeline } from './pipeline.js';
import type { QueueParts } from './queue-parts.js';
import { DueForwarder } from './recovery/due-forwarder.js';
import { pastsAfter } from './recovery/lost-channel.js';
import type { Delivery } from './source/delivery.js';
import { SIDE_QUEUE } from './source/queue-kind.js';
import { Source } from './source/source.js';
import { PrefetchTuner } from './window/prefetch-tuner.js';
import { fixedWindow } from './window/window.js';
import type { Window } from './window/window.js';

/** A channel was lost, or the window needs another size and cannot change it on this one. */
export type SessionEnd = { readonly kind: 'lost'; readonly reason: Error | undefined } | { readonly kind: 'resize' };

const CANCEL_TIMEOUT_MS = 2_000;
const HAND_BACK_TIMEOUT_MS = 3_000;

/** The channels of one queue, from their opening to their loss or orderly close. */
export class Session implements GateMember {
  /** Set once it has to be closed. */
  end: SessionEnd | undefined;
  /** Its messages stay where they are, in the broker's eyes, until it closes. */
  readonly keepsPlace: boolean;

  private readonly sources: Source[] = [];
  private readonly trials: Trials;
  private main!: Source;
  private isolation: Isolation | undefined;
  private forwarder: DueForwarder | undefined;
  private window: Window | undefined;
  private isTaking = false;
  private isClosing = false;

  private constructor(
    private readonly parts: QueueParts,
    private readonly pipeline: Pipeline,
    private readonly onEnd: (end: SessionEnd) => void,
  ) {
    const { settings, process, trialRecord, services } = parts;
    this.keepsPlace = settings.ordered || settings.broadcast;
    this.trials = new Trials(settings.name, process.gate, trialRecord, pipeline, services.reporter);
  }

  /** `onEnd` is called when `end` has been set. */
  static async open(
    connection: Connection,
    parts: QueueParts,
    pipeline: Pipeline,
    onEnd: (end: SessionEnd) => void,
  ): Promise<Session> {
    const session = new Session(parts, pipeline, onEnd);
    try {
      await session.openChannels(connection);
    } catch (error) {
      await Promise.all(session.sources.map((source) => source.close()));
      throw error;
    }
    parts.process.gate.members.add(session);
    return session;
  }

  get prefetch(): number {
    return this.main.window;
  }

  /** Messages that this process holds. */
  get held(): number {
    return this.sources.reduce((sum, { held }) => sum + held, 0);
  }

  get hasTrial(): boolean {
    return this.trials.isOn;
  }

  /** Takes messages from the broker, and starts their handlers. */
  async consume(): Promise<void> {
    const { parts, isolation } = this;
    this.pipeline.resume();
    if (this.isTaking) return;
    this.isTaking = true;
    const window = (this.window = this.windowFor());
    this.pipeline.runner.onTick = window.onTick?.bind(window);
    const take = async (): Promise<boolean> => {
      const suspects = isolation && (await parts.topology.count(parts.topology.layout.suspect.name).catch(() => 0));
      if (this.window === window) await Promise.all([isolation?.setTaking(true), this.forwarder?.start()]);
      if (this.window === window) await window.open();
      return !!suspects;
    };
    await parts.process.gate.headStart(take);
  }

  /** Starts no more handlers. What is prefetched goes back to the broker, unless it would lose its place. */
  async suspend(): Promise<void> {
    this.pipeline.halt();
    if (this.keepsPlace) return;
    await this.stopTaking();
    // Only now, or the copies would come straight back.
    this.pipeline.handBackWaiting();
  }

  /** Runs up to `count` messages of a suspended queue, one after another, and then as many of its suspects. */
  async probe(count: number, signal: AbortSignal): Promise<void> {
    // The messages that would succeed may all be retries.
    await this.forwarder?.start();
    for (const source of [this.main, this.isolation?.source]) {
      if (!source || signal.aborted) continue;
      // No further than once round the queue.
      const ready = (await this.parts.topology.count(source.queue)) || count;
      for (let runs = 0, pulled = 0; runs < count && pulled < ready && !signal.aborted; pulled++) {
        const delivery = await source.pull();
        if (!delivery) break;
        const job = new Job(delivery);
        const ended = job.ended();
        job.runsSingly = true;
        if (!signal.aborted) this.pipeline.resume();
        this.dispatch(job);
        await unlessAborted(ended, signal);
        if (job.hasRun) runs++;
      }
    }
  }

  /** Lets running handlers finish by `deadline`. With `withPrefetched`, more start while they are likely to end in time. */
  async drain(deadline: () => number, withPrefetched: boolean): Promise<void> {
    const { pipeline, main } = this;
    const { runner, admissions, activity } = pipeline;
    // Handing them back yet again would bring the messages of an ordered queue to its delivery limit.
    const urgent = this.keepsPlace && withPrefetched ? main.unsettled.filter(isNearLimit) : [];
    const goesOn = (): boolean => withPrefetched && (!this.keepsPlace || urgent.some(({ isHeld }) => isHeld));
    if (!goesOn()) pipeline.halt();
    runner.longestMs = 0;
    pipeline.hasTimeToStart = () => {
      const now = performance.now();
      return goesOn() && now + 1.5 * runner.ages(now).reduce((a, b) => Math.max(a, b), runner.longestMs) < deadline();
    };
    // A cancel would make another replica the active consumer while this one still works.
    if (!this.parts.settings.ordered) await this.stopTaking();

    const isDone = (): boolean => {
      if (main.signal.aborted) return true;
      const isIdle = runner.running === 0 && pipeline.isSettled && this.isolation?.isSettled !== false;
      const hasMore = this.keepsPlace ? goesOn() : admissions.slots.waiting > 0;
      return isIdle && (admissions.slots.isHalted || !hasMore);
    };
    for (let until = deadline(); performance.now() < until; until = deadline()) {
      admissions.flush();
      if (isDone()) break;
      await activity.until(() => isDone() || deadline() !== until, until - performance.now());
    }
    pipeline.hasTimeToStart = undefined;
  }

  /** Gives back whatever is still held, running or not. */
  async close(): Promise<void> {
    const { pipeline, parts, main } = this;
    this.isClosing = true;
    pipeline.halt();
    pipeline.runner.onTick = undefined;
    this.window?.close?.();
    pipeline.runner.abandon(() => true, new TransientError('the message has gone back to the broker'));
    if (!this.keepsPlace && parts.services.sender.link.isWritable) {
      // A message whose reply or copy is under way would otherwise be there twice.
      if (!main.signal.aborted) await this.settled();
      const held = [main, this.isolation?.source].flatMap((source) => source?.unsettled ?? []);
      await atMost(HAND_BACK_TIMEOUT_MS, Promise.all(held.map((delivery) => parts.handBack.toItsQueue(delivery))));
    }
    if (!main.signal.aborted) await this.trials.callOff();
    await this.isolation?.close(main.signal.aborted ? undefined : main.unsettled);
    parts.process.gate.members.delete(this);
    await Promise.all(this.sources.map((source) => source.close()));
    pipeline.dropWaiting();
  }

  async verdictsArrived(): Promise<void> {
    await this.settled();
    await Promise.all(this.sources.map((source) => source.verdictsArrived()));
  }

  proceed(): void {
    this.pipeline.admissions.slots.pump();
  }

  private settled(): Promise<boolean> {
    return this.pipeline.activity.until(() => this.pipeline.isSettled, CANCEL_TIMEOUT_MS);
  }

  private async openChannels(connection: Connection): Promise<void> {
    const { settings, topology, pasts, process, startLog, copier, services } = this.parts;
    const { pipeline, trials, sources } = this;
    const onEnd = (source: Source, returned: Delivery[]): void => this.onSourceEnd(source, returned);
    this.main = await Source.open(connection, settings.name, topology.kind, {
      pastOf: (message, kind) => pasts.read(message, kind),
      onDelivery: (delivery) => this.receive(delivery),
      onFlush: () => this.window?.onFlush?.(),
      onEnd,
    });
    sources.push(this.main);
    if (settings.broadcast) return;
    if (settings.ordered) {
      this.isolation = new OrderedIsolation(settings.concurrency, process.gate, startLog, trials, pipeline);
    } else {
      const width = settings.concurrency * Math.max(...settings.handlers.map(({ batch }) => batch?.size ?? 1));
      const most = typeof settings.prefetch === 'number' ? settings.prefetch : MAX_AUTO_PREFETCH;
      const suspects = (this.isolation = new SuspectQueue(Math.min(width, most), process.gate, trials, pipeline));
      suspects.source = await Source.open(connection, topology.layout.suspect.name, SIDE_QUEUE, {
        pastOf: (message, kind) => pasts.read(message, kind),
        onDelivery: (delivery) => this.dispatch(new Job(delivery)),
        onEnd,
      });
      sources.push(suspects.source);
    }
    const { dueQueue } = topology;
    if (dueQueue === undefined) return;
    const names = { queue: settings.name, dueQueue };
    this.forwarder = await DueForwarder.open(connection, names, { copier, sender: services.sender }, onEnd);
    sources.push(this.forwarder.source);
  }

  private windowFor(): Window {
    const { main, pipeline } = this;
    const { settings, orderedSize, pasts } = this.parts;
    if (settings.ordered && !settings.broadcast) {
      return orderedSize.windowOn(main, pipeline.runner, () => this.finish({ kind: 'resize' }));
    }
    if (settings.prefetch !== 'auto') return fixedWindow(main, settings.prefetch);
    const listener = {
      handBackSurplus: (keep: number) => pipeline.handBackSurplus(keep),
      onTurnAway: (delivery: Delivery) => pasts.remember(delivery, delivery.past),
    };
    return new PrefetchTuner(main, pipeline.runner, listener, settings);
  }

  private async stopTaking(): Promise<void> {
    this.window?.close?.();
    this.window = this.pipeline.runner.onTick = undefined;
    this.isTaking = false;
    const stopping = Promise.all([this.main.setWindow(0), this.isolation?.setTaking(false), this.forwarder?.stop()]);
    await atMost(CANCEL_TIMEOUT_MS, stopping);
  }

  private receive(delivery: Delivery): void {
    if (this.window?.admits(delivery) !== false) this.dispatch(new Job(delivery));
  }

  private dispatch(job: Job): void {
    const { delivery } = job;
    if (!delivery.message.fields.redelivered || this.keepsPlace) this.admit(job);
    // Its last run is known to have failed, so there is nothing to find out.
    else if (delivery.past.failure) this.pipeline.accept(job);
    else if (isNearLimit(delivery)) this.pipeline.handBack(job, () => this.admit(job));
    else this.admit(job);
  }

  private admit(job: Job): void {
    if (this.isolation) this.isolation.admit(job);
    else this.pipeline.accept(job);
  }

  private onSourceEnd(source: Source, returned: Delivery[]): void {
    const { pasts, process } = this.parts;
    const now = performance.now();

    const isOnChannel = ({ items }: Execution): boolean => items.some(({ delivery }) => delivery.channel === source);
    const stall = this.isClosing ? undefined : process.stalls.recent(now);
    if (!this.isClosing) this.finish({ kind: 'lost', reason: source.endReason });
    const lost = new TransientError('the channel has closed, and the message has gone back to the broker');
    const loss = {
      now,
      reason: source.endReason,
      returned,
      running: this.pipeline.runner.abandon(isOnChannel, lost),
      stall: stall && { ...stall, onChannel: stall.executions.filter(isOnChannel) },
    };
    for (const [delivery, past] of pastsAfter(loss)) if (delivery.hasBody) pasts.remember(delivery, past);
    this.pipeline.onChange();
  }

  private finish(end: SessionEnd): void {
    if (this.end?.kind !== 'lost') this.end = end;
    this.pipeline.halt();
    this.onEnd(this.end);
  }
}

function isNearLimit({ message }: Delivery): boolean {
  return deliveryCountOf(message) >= NEAR_DELIVERY_LIMIT;
}
