import type { Driver } from '../../broker/driver.js';
import { reasonOf } from '../../common/reason.js';
import type { QueueSettings } from '../../options/handler-options.js';
import { SHORT_WAIT_MS } from '../../policy/decide.js';
import type { Reporter } from '../../telemetry/reporter.js';
import type { Job } from '../admission/job.js';
import type { Attempt, Ending, Item, Result } from '../attempt/attempt.js';
import type { Execution } from '../execution/execution.js';
import type { Brake } from './brake.js';
import type { Recovery, Subject, Unfinished } from './recovery.js';

export interface SettlerListener {
  /** The job is to run again in this process. */
  again(job: Job): void;
  /** The job has left the process, or will not run in it again. */
  leave(job: Job): void;
  onChange(): void;
}

/** Takes each job from its result to a verdict, or to another run in this process. */
export class Settler {
  private settling = 0;

  constructor(
    private readonly queue: Pick<QueueSettings, 'name' | 'ordered'>,
    private readonly recovery: Recovery,
    private readonly brake: Brake | undefined,
    private readonly services: { readonly reporter: Reporter; readonly driver: Pick<Driver, 'wait'> },
    private readonly listener: SettlerListener,
  ) {}

  /** No copy or reply is under way. Messages that wait in the process do not count. */
  get isIdle(): boolean {
    return this.settling === this.recovery.stuck;
  }

  conclude({ attempt, jobs, items }: Execution, result: Result): void {
    if (attempt.abortReason && !(result.kind === 'failed' && result.timedOut)) {
      for (const job of jobs) this.leaveAfterRun(job);
      return;
    }
    if (result.kind === 'done') this.brake?.succeeded();
    // A time-out does not say which members were skipped, so there each of them counts.
    const members = result.skipped ? attempt.items.length : jobs.length;
    const isSplit = (result.kind === 'failed' || result.kind === 'defer') && members > 1;
    if (isSplit && result.kind === 'failed') {
      const line = `A batch of ${attempt.handler.settings.name} failed, so its members run singly`;
      this.services.reporter.say('warn', `${line}: ${reasonOf(result.error)}`);
    }
    for (let at = 0; at < jobs.length; at++) {
      const job = jobs[at] as Job;
      const item = items[at] as Item;
      const skipped = result.skipped?.get(item.delivery);
      if (isSplit && !skipped) this.runSingly(job, item, result);
      else this.finish(job, item, attempt, skipped ?? result);
    }
  }

  /** For a job that is not done, whether or not it has run. */
  recover(job: Job, subject: Subject, ending: Unfinished): void {
    void this.track(job, this.recovery.recover(subject, ending));
  }

  /** Resolves when the job has left the process, or waits in it. */
  async track(job: Job, settling: Promise<number | undefined>): Promise<void> {
    this.settling++;
    const waitMs = await settling;
    this.settling--;
    const { delivery } = job;
    if (waitMs === undefined || !delivery.isHeld) {
      this.listener.leave(job);
    } else {
      job.end();
      void this.services.driver
        .wait(waitMs, delivery.channel.signal)
        .then(() => (delivery.isHeld ? this.listener.again(job) : this.listener.leave(job)));
    }
    this.listener.onChange();
  }

  /** Counts other work on a verdict, so that a close waits for it. */
  meanwhile(work: () => Promise<void>): void {
    this.settling++;
    void work().then(() => {
      this.settling--;
      this.listener.onChange();
    });
  }

  private finish(job: Job, item: Item, { handler: { settings }, reply }: Attempt, ending: Ending): void {
    const { delivery, number: attempt, payload } = item;
    const { reporter } = this.services;
    if (ending.kind === 'done' || ending.kind === 'duplicate') {
      const name = ending.kind === 'done' ? 'handled' : 'duplicate';
      if (reporter.hasListeners(name)) {
        const { messageId, routingKey } = delivery;
        reporter.emit(name, { queue: this.queue.name, handler: settings.name, messageId, routingKey, attempt });
      }
      job.hasRun = true;
      if (reply) return void this.track(job, this.recovery.answer(delivery, reply, settings.name));
      delivery.settle('ack');
      return this.listener.leave(job);
    }
    if (!delivery.isHeld) {
      const facts = `queue=${this.queue.name} reason=${reasonOf(ending.error)}`;
      reporter.say('error', `${settings.name} failed after it had acked by hand: ${facts}`);
      reply?.fail(ending.error).catch(() => undefined);
      return this.leaveAfterRun(job);
    }
    job.hasRun = ending.kind === 'failed' || ending.error !== undefined;
    // An ordered queue knows a message that kills the process only for as long as it stays in its place.
    const isOrdered = job.hasRun ? job.route?.orderKey !== undefined : this.queue.ordered;
    this.recover(job, { delivery, attempt, handler: settings, payload, reply, isOrdered }, ending);
  }

  /** After a time-out the members have been held for long, so they go round through the broker first. */
  private runSingly(job: Job, { delivery, number: attempt }: Item, result: Result): void {
    job.runsSingly = true;
    delivery.past = { ...delivery.past, runsSingly: true };
    if (!delivery.isHeld) return this.leaveAfterRun(job);
    if (result.kind !== 'failed' || !result.timedOut) {
      job.end();
      return this.listener.again(job);
    }
    this.recover(job, { delivery, attempt }, { kind: 'defer', ms: SHORT_WAIT_MS });
  }

  private leaveAfterRun(job: Job): void {
    job.hasRun = true;
    this.listener.leave(job);
  }
}
