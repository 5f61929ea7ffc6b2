import type { Driver } from '../broker/driver.js';
import { sleep } from '../common/timing.js';
import { diagnose } from '../policy/classify.js';
import type { Classifier, Diagnosis } from '../policy/classify.js';
import { decide, MAX_HOLD_MS, SHORT_WAIT_MS } from '../policy/decide.js';
import type { RetryPolicy } from '../policy/decide.js';
import { PermanentError } from '../common/errors.js';
import type { QueueSettings } from '../options/handler-options.js';
import { reasonOf } from '../common/reason.js';
import { KILLER_REASON } from '../policy/suspicion.js';
import type { FailureEvent } from '../telemetry/events.js';
import type { Reporter } from '../telemetry/reporter.js';
import { INTERNAL_ERROR_REPLY } from '../wire/envelope.js';
import type { Brake } from './brake.js';
import type { Copier } from './copier.js';
import type { Job } from './job.js';
import type { QueueTopology } from './queue-topology.js';
import { isUnsendable } from './reply.js';
import type { Reply } from './reply.js';
import type { Failure } from './attempt.js';

export interface SettlerParts {
  readonly settings: QueueSettings;
  readonly topology: QueueTopology;
  readonly copier: Copier;
  readonly brake: Brake | undefined;
  readonly reporter: Reporter;
  readonly driver: Driver;
  readonly classify: Classifier | undefined;
  /** Runs a job again after it has waited in the process. */
  rerun(job: Job): void;
  /** The job has left the process, or will not run in it again. */
  release(job: Job): void;
}

/** Carries out every ending other than a plain ack. Its promises never reject. */
export class Settler {
  /** Endings under way, not counting messages that wait in the process. */
  busy = 0;
  lastError: { readonly reason: string; readonly at: Date } | undefined;

  /** For a message that reached no handler: that of the most patient one. */
  private readonly queuePolicy: RetryPolicy;

  constructor(private readonly parts: SettlerParts) {
    this.queuePolicy = parts.settings.handlers.reduce((a, b) => (b.maxRetries > a.maxRetries ? b : a));
  }

  failed(job: Job, failure: Failure, reply: Reply | undefined): Promise<void> {
    return this.track(job, async () => {
      const event = this.eventOf(job, failure.error);
      const diagnosis = this.diagnose(failure.error);
      const { isOwnQueue } = job.subscription;
      const situation = {
        attempt: job.attempt,
        timedOut: failure.timedOut ?? false,
        isRequest: reply !== undefined,
        isOrdered: job.orderKey !== undefined,
        mayReject: isOwnQueue,
        mayRequeue: isOwnQueue && !job.message.fields.redelivered && !job.hasWaited && job.handler !== undefined,
      };
      const outcome = decide(
        diagnosis,
        situation,
        job.handler?.settings ?? this.queuePolicy,
        this.parts.topology.ladder,
      );
      if (outcome.action === 'reply') return this.replyWithError(job, event, reply as Reply);
      reply?.discard();
      if (!diagnosis.permanent && job.handler && this.isOutage()) return this.putOff(job, 0, event.reason);
      if (outcome.action === 'reject') return this.reject(job, event);
      if (outcome.action === 'bury') return this.bury(job, event);

      const delayMs = outcome.action === 'requeue' ? 0 : outcome.delayMs;
      this.parts.reporter.retry({ ...event, delayMs });
      if (outcome.action === 'requeue') return void job.settle('requeue');
      const note = { attempts: job.attempt, error: event.reason };
      if (outcome.action === 'retry' && (await this.parts.copier.toQueue(job, delayMs, note))) return;
      job.attempt++;
      return delayMs;
    });
  }

  /** A request has succeeded. The work is done, so it is acked even if the caller cannot be told. */
  answered(job: Job, reply: Reply): Promise<void> {
    return this.track(job, async () => {
      try {
        await reply.end();
      } catch (error) {
        this.parts.reporter.say('error', `A reply from ${job.handler?.settings.name} was not sent: ${reasonOf(error)}`);
        if (isUnsendable(error)) await reply.fail(error, INTERNAL_ERROR_REPLY).catch(() => undefined);
      }
      job.settle('ack');
    });
  }

  /** The message comes round again without spending an attempt. */
  postponed(job: Job, delayMs: number): Promise<void> {
    return this.track(job, () => this.putOff(job, delayMs));
  }

  /** Always by a copy, which can say why. */
  killer(job: Job): Promise<void> {
    return this.track(job, () => this.bury(job, this.eventOf(job, new PermanentError(KILLER_REASON))));
  }

  /** `ending` resolves to a time where the message is to wait in the process and run again. */
  private async track(job: Job, ending: () => Promise<number | void>): Promise<void> {
    this.busy++;
    const holdMs = await ending().catch((error: unknown) => {
      this.parts.reporter.say('error', `Could not settle a message of ${this.parts.settings.name}: ${reasonOf(error)}`);
      return SHORT_WAIT_MS;
    });
    this.busy--;
    if (holdMs === undefined || !job.isHeld) return this.parts.release(job);
    job.hasWaited = true;
    void this.parts.driver.wait(Math.min(holdMs, MAX_HOLD_MS), job.subscription.signal).then(() => {
      if (job.isHeld) this.parts.rerun(job);
      else this.parts.release(job);
    });
  }

  private async putOff(job: Job, delayMs: number, error?: string): Promise<number | void> {
    const note = { attempts: job.attempt - 1, interruptions: job.interruptions, error };
    if (job.orderKey === undefined && (await this.parts.copier.toQueue(job, delayMs, note))) return;
    return delayMs || SHORT_WAIT_MS;
  }

  private async reject(job: Job, event: FailureEvent): Promise<void> {
    // Even with no dead queue the broker keeps a rejected message, and moves it once there is one.
    await this.parts.topology.ensureDead().catch(() => undefined);
    if (job.settle('reject')) this.parts.reporter.deadLetter(event);
  }

  private async bury(job: Job, event: FailureEvent): Promise<void> {
    while (job.isHeld) {
      if (await this.parts.copier.toDead(job, event.reason)) return this.parts.reporter.deadLetter(event);
      if (job.subscription.isOwnQueue) return this.reject(job, event);
      // Any other queue might drop what is rejected, so the message stays until a copy gets through.
      this.busy--;
      await sleep(SHORT_WAIT_MS, job.subscription.signal);
      this.busy++;
    }
  }

  private async replyWithError(job: Job, event: FailureEvent, reply: Reply): Promise<void> {
    try {
      await reply.fail(event.error);
    } catch {
      // Nobody has been told, so the request is kept.
      return this.bury(job, event);
    }
    if (job.settle('ack')) this.parts.reporter.requestFailed(event);
  }

  private isOutage(): boolean {
    this.parts.brake?.failed();
    return this.parts.brake?.isOn ?? false;
  }

  private diagnose(error: unknown): Diagnosis {
    try {
      return diagnose(error, this.parts.classify);
    } catch (problem) {
      this.parts.reporter.say('error', `classify threw, so the built-in rules apply: ${reasonOf(problem)}`);
      return diagnose(error);
    }
  }

  private eventOf(job: Job, error: unknown): FailureEvent {
    const reason = reasonOf(error);
    this.lastError = { reason, at: new Date() };
    return { ...job.describe(this.parts.settings.name), reason, error };
  }
}
