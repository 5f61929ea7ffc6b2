import { Condition } from '../common/condition.js';
import { HEADER } from '../wire/format.js';
import { Admissions } from './admission/admissions.js';
import type { Job, Slot } from './admission/job.js';
import { routeOf } from './admission/route.js';
import type { Handler } from './attempt/attempt.js';
import type { Handle } from './behaviours/behaviour.js';
import { composeHandle } from './behaviours/compose.js';
import { endingOf } from './behaviours/invoke.js';
import { BodyReader } from './read/body-reader.js';
import type { Reading } from './read/body-reader.js';
import { obstacleIn, Preparer } from './execution/preparer.js';
import { Runner } from './execution/runner.js';
import type { IsolationHost } from './isolation/isolation.js';
import type { QueueParts } from './queue-parts.js';
import { attemptOf } from './read/past-reader.js';
import type { Unfinished } from './recovery/recovery.js';
import { Settler } from './recovery/settler.js';
import type { Delivery } from './source/delivery.js';
import { OVERFLOW_BYTES } from './window/window.js';

/** A job's way through one queue: admission, reading, behaviours and handler, and then its verdict. */
export class Pipeline implements IsolationHost {
  /** Notified whenever a job has moved on. */
  readonly activity = new Condition();
  readonly admissions: Admissions;
  readonly runner: Runner;
  /** Asked before each start. Once it says no, the queue is halted. */
  hasTimeToStart: (() => boolean) | undefined;

  private readonly preparer: Preparer;
  private readonly settler: Settler;
  private readonly handles = new Map<Handler, Handle>();
  private isHandingBack = false;

  constructor(
    handlers: readonly Handler[],
    private readonly parts: QueueParts,
  ) {
    const { settings, services, process, recovery, brake } = parts;
    const onChange = (): void => this.onChange();
    this.preparer = new Preparer(new BodyReader(settings.name, handlers, services), services.sender, services.codec);
    this.admissions = new Admissions(settings, services, {
      mayStart: (job) => this.mayStart(job),
      start: (job) => this.start(job),
      postpone: (job, ms) => this.postpone(job, ms),
      onInvalid: (job, error) => this.fail(job, this.preparer.readingOf(job), { kind: 'failed', error }),
      onChange,
    });
    this.settler = new Settler(settings, recovery, brake, services, {
      again: (job) => this.accept(job),
      leave: (job) => this.leave(job),
      onChange,
    });
    this.runner = new Runner(process, {
      onResult: (execution, result) => this.settler.conclude(execution, result),
      onSlotFree: () => this.freeSlot(),
    });
  }

  /** No verdict is being worked on, and no job is between two steps. */
  get isSettled(): boolean {
    return this.settler.isIdle && this.admissions.isSettled;
  }

  resume(): void {
    this.isHandingBack = this.admissions.slots.isHalted = false;
    this.admissions.slots.pump();
  }

  /** No handler starts after the call. */
  halt(): void {
    this.admissions.slots.isHalted = true;
  }

  /** Halts, and gives back to the broker what waits now or comes later. Not for a queue that keeps an order. */
  handBackWaiting(): void {
    this.halt();
    this.isHandingBack = true;
    for (const job of this.admissions.takeWaiting()) this.handBack(job);
  }

  handBackSurplus(keep: number): void {
    if (!this.parts.topology.kind.hasSideQueues) return;
    for (const job of this.admissions.slots.takeSurplus(keep).flatMap((job) => job.takeApart())) this.handBack(job);
  }

  /** A job that cannot be copied stays, and goes on to `otherwise`. */
  handBack(job: Job, otherwise = (): void => this.admit(job)): void {
    if (!job.delivery.isHeld) return this.leave(job);
    this.settler.meanwhile(async () => {
      const isBack = await this.parts.handBack.toItsQueue(job.delivery);
      return isBack || !job.delivery.isHeld ? this.leave(job) : otherwise();
    });
  }

  /** The channels have closed, so all that waits is back with the broker. */
  dropWaiting(): void {
    for (const job of this.admissions.takeWaiting()) this.leave(job);
  }

  accept(job: Job): void {
    const { dueAt } = job.delivery.past;
    job.hasRun = false;
    if (dueAt !== undefined && dueAt > this.parts.recovery.now) this.postpone(job, dueAt - this.parts.recovery.now);
    else if (this.isHandingBack) this.handBack(job);
    else this.admit(job);
  }

  proceed(job: Job): void {
    this.admissions.proceed(job);
  }

  reserve(): Promise<Slot> {
    return this.admissions.slots.reserve();
  }

  moveToSuspects(delivery: Delivery): Promise<boolean> {
    return this.parts.handBack.toSuspects(delivery);
  }

  convict(job: Job, reason: string): Promise<void> {
    const subject = { delivery: job.delivery, attempt: this.nextAttempt(job), handler: job.route?.handler.settings };
    return this.settler.track(job, this.parts.recovery.convict(subject, reason));
  }

  leave(job: Job): void {
    this.admissions.release(job);
    job.end();
  }

  onChange(): void {
    this.activity.notify();
  }

  private admit(job: Job): void {
    const { delivery } = job;
    if (!this.admissions.needsRoute || job.route) return this.admissions.add(job);
    const { settings, process, services } = this.parts;
    // Reading can kill too. An ordered queue's isolation has seen to that, and must keep the order.
    if (delivery.wasInterrupted && !settings.ordered && !process.gate.mayStart(true, true)) {
      return void process.gate.opened().then(() => (delivery.isHeld ? this.accept(job) : this.leave(job)));
    }
    const reading = this.preparer.readingOf(job);
    const obstacle = obstacleIn(reading);
    if (obstacle || !reading.handler) return this.fail(job, reading, { kind: 'failed', error: obstacle?.error });
    try {
      job.route = routeOf(delivery, reading, reading.handler);
    } catch (error) {
      return this.fail(job, reading, endingOf(error) as Unfinished);
    }
    const { name, orderBy } = reading.handler.settings;
    if (orderBy && job.route.orderKey === undefined) {
      services.reporter.once('warn', `orderBy of ${name} gave no key for a message; those run in no order`);
    }
    job.runsSingly ||=
      delivery.past.runsSingly === true || !!delivery.past.failure || HEADER.singly in delivery.headers;
    this.admissions.add(job);
  }

  private mayStart({ delivery }: Job): boolean {
    if (this.hasTimeToStart?.() === false) {
      this.halt();
      return false;
    }
    const isEvent = delivery.message.properties.replyTo === undefined;
    return (
      this.runner.inflatedBytes < OVERFLOW_BYTES && this.parts.process.gate.mayStart(isEvent, delivery.wasInterrupted)
    );
  }

  private start(leader: Job): void {
    let jobs = leader.takeApart();
    if (!jobs.every(isHeld)) {
      for (const job of jobs) if (!isHeld(job)) this.leave(job);
      jobs = jobs.filter(isHeld);
    }
    const job = jobs[0];
    if (!job) return this.freeSlot();
    const reading = this.preparer.readingOf(job);
    const { handler } = reading;
    const { failure } = job.delivery.past;
    const obstacle = obstacleIn(reading);
    if (handler && !obstacle && !failure) {
      return this.runner.start(this.preparer.prepare(jobs, reading, handler), this.handleOf(handler));
    }
    this.fail(job, reading, { kind: 'failed', error: obstacle ? obstacle.error : failure, timedOut: !obstacle });
    for (const other of jobs.slice(1)) this.accept(other);
    this.freeSlot();
  }

  /** Composed on first use, since tracing is turned on after the queues are made. */
  private handleOf(handler: Handler): Handle {
    let handle = this.handles.get(handler);
    if (!handle) {
      const { services, settings } = this.parts;
      const isHalted = (): boolean => this.admissions.slots.isHalted;
      handle = composeHandle(handler.settings, { ...services, queue: settings.name, isHalted });
      this.handles.set(handler, handle);
    }
    return handle;
  }

  private freeSlot(): void {
    this.admissions.slots.free();
    this.activity.notify();
  }

  /** For a job that fails before its handler is called. */
  private fail(job: Job, reading: Reading<Handler>, ending: Unfinished): void {
    const { delivery, route } = job;
    const handler = reading.handler?.settings;
    const reply = this.preparer.replyTo(delivery, reading);
    const isOrdered = route?.orderKey !== undefined;
    const attempt = attemptOf(delivery.past, handler ?? this.parts.fallbackPolicy, !!reply, isOrdered);
    job.hasRun = true;
    this.settler.recover(job, { delivery, attempt, handler, payload: reading.payload, reply, isOrdered }, ending);
  }

  private postpone(job: Job, ms: number): void {
    this.settler.recover(job, { delivery: job.delivery, attempt: this.nextAttempt(job) }, { kind: 'defer', ms });
  }

  private nextAttempt({ delivery, route }: Job): number {
    const policy = route?.handler.settings ?? this.parts.fallbackPolicy;
    return attemptOf(delivery.past, policy, route?.isRequest, route?.orderKey !== undefined);
  }
}

function isHeld({ delivery }: Job): boolean {
  return delivery.isHeld;
}
