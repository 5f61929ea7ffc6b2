import type { Driver } from '../../broker/driver.js';
import { PermanentError } from '../../common/errors.js';
import { reasonOf } from '../../common/reason.js';
import { sleep } from '../../common/timing.js';
import type { NoteWriter } from '../../notes/note-writer.js';
import type { HandlerSettings } from '../../options/handler-options.js';
import { diagnose } from '../../policy/classify.js';
import type { Classifier, Diagnosis } from '../../policy/classify.js';
import { decide, MAX_HOLD_MS, SHORT_WAIT_MS } from '../../policy/decide.js';
import type { Again, Outcome, RetryPolicy, Setback, Situation } from '../../policy/decide.js';
import { nextWaitMs } from '../../policy/waits.js';
import type { FailureEvent } from '../../telemetry/events.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { INTERNAL_ERROR_REPLY } from '../../wire/envelope.js';
import type { Ending } from '../attempt/attempt.js';
import { isUnsendable } from '../attempt/reply.js';
import type { Reply } from '../attempt/reply.js';
import { showsNack } from '../read/past-reader.js';
import type { Delivery } from '../source/delivery.js';
import type { QueueTopology } from '../source/queue-topology.js';
import type { Brake } from './brake.js';
import type { Copier, Note } from './copier.js';

/** A message whose attempt has not ended in success. */
export interface Subject {
  readonly delivery: Delivery;
  /** The attempt that ran, or would have. */
  readonly attempt: number;
  /** Undefined where it did not get as far as a handler. */
  readonly handler?: HandlerSettings;
  readonly payload?: unknown;
  readonly reply?: Reply;
  readonly isOrdered?: boolean;
}

export type Unfinished = Extract<Ending, { kind: 'failed' | 'defer' }>;

export interface RecoveryParts {
  readonly queue: string;
  /** For a message that has reached no handler. */
  readonly fallbackPolicy: RetryPolicy;
  readonly topology: Pick<QueueTopology, 'ladder' | 'layout' | 'ensureDead'>;
  readonly copier: Pick<Copier, 'mayCopy' | 'toMain' | 'toWait' | 'toDead'>;
  readonly notes: Pick<NoteWriter, 'write' | 'writeWaits'>;
  readonly brake: Brake | undefined;
  readonly reporter: Reporter;
  readonly driver: Pick<Driver, 'now'>;
  readonly classify: Classifier | undefined;
}

/** Carries out what `decide` says of a message that is not done. Its promises never reject. */
export class Recovery {
  lastError: { readonly reason: string; readonly at: Date } | undefined;
  /** Messages that can be neither copied to the dead letters nor rejected, and wait for the broker to take a copy. */
  stuck = 0;

  constructor(private readonly parts: RecoveryParts) {}

  /** Milliseconds since 1970, on the clock of the wait queues. */
  get now(): number {
    return this.parts.driver.now?.() ?? Date.now();
  }

  /** Resolves to a time where the message is to wait in the process and run again. */
  recover(subject: Subject, ending: Unfinished): Promise<number | undefined> {
    return this.guarded(() => {
      const setback = this.setbackOf(subject, ending);
      const event = setback.kind === 'wait' ? undefined : this.eventOf(subject, ending.error);
      return this.carryOut(subject, setback, event);
    });
  }

  /** Dead-letters a message that is not to run again, with the reason on it where a copy can be made. */
  convict(subject: Subject, reason: string): Promise<number | undefined> {
    const setback: Setback = { kind: 'failure', permanent: true, timedOut: false };
    const policy = { ...this.parts.fallbackPolicy, annotate: true };
    return this.guarded(() =>
      this.carryOut(subject, setback, this.eventOf(subject, new PermanentError(reason)), policy),
    );
  }

  /** A request has succeeded. The work is done, so it is acked even if the caller cannot be told. */
  async answer(delivery: Delivery, reply: Reply, handler: string): Promise<undefined> {
    try {
      await reply.end();
    } catch (error) {
      this.parts.reporter.say('error', `A reply from ${handler} was not sent: ${reasonOf(error)}`);
      if (isUnsendable(error)) await reply.fail(error, INTERNAL_ERROR_REPLY).catch(() => undefined);
    }
    delivery.settle('ack');
  }

  private async guarded(work: () => Promise<number | undefined>): Promise<number | undefined> {
    try {
      return await work();
    } catch (error) {
      this.parts.reporter.say('error', `Could not settle a message of ${this.parts.queue}: ${reasonOf(error)}`);
      return SHORT_WAIT_MS;
    }
  }

  /** `event` is undefined where the library itself puts the message off, which can only lead to a wait. */
  private async carryOut(
    subject: Subject,
    setback: Setback,
    event: FailureEvent | undefined,
    policy: RetryPolicy = subject.handler ?? this.parts.fallbackPolicy,
  ): Promise<number | undefined> {
    const { delivery, reply } = subject;
    let situation = this.situationOf(subject);
    let outcome = decide(setback, situation, policy);
    if (outcome.action !== 'reply') reply?.discard();
    if ('delayMs' in outcome && event) this.announce(setback, outcome, event);
    else if (event && setback.kind === 'deferral') event = this.overdue(subject, event, policy);
    if (event && (setback.kind === 'failure' || !('delayMs' in outcome))) {
      this.lastError = { reason: event.reason, at: new Date() };
    }

    while (delivery.isHeld) {
      if (outcome.action === 'hold') return this.hold(subject, setback, outcome);
      if (await this.apply(subject, setback, outcome, event)) break;
      if (outcome.action === 'reply') {
        // Nobody has been told, so the request is kept.
        setback = { kind: 'failure', permanent: true, timedOut: false };
        situation = { ...situation, isRequest: false };
      } else if (outcome.action === 'annotate' && !situation.mayReject) {
        // This queue might drop what is rejected, so the message stays until a copy gets through.
        this.stuck++;
        await sleep(SHORT_WAIT_MS, delivery.channel.signal);
        this.stuck--;
      } else {
        situation = { ...situation, mayCopy: false };
      }
      outcome = decide(setback, situation, policy);
    }
    return undefined;
  }

  /** Resolves to whether it was done. */
  private async apply(subject: Subject, setback: Setback, outcome: Outcome, given?: FailureEvent): Promise<boolean> {
    const { delivery, reply } = subject;
    const { topology, copier, reporter } = this.parts;
    const event = given as FailureEvent;
    switch (outcome.action) {
      case 'requeue':
        return delivery.settle('requeue');
      case 'copy':
      case 'hold':
        return this.copy(subject, setback, outcome, given);
      case 'reject':
        // Even with no dead queue the broker keeps a rejected message, and moves it once there is one.
        await topology.ensureDead().catch(() => undefined);
        return delivery.settle('reject') && this.recordDeadLetter(delivery, event);
      case 'annotate': {
        const note = { attempts: subject.attempt, error: event.reason, handler: event.handler };
        return (await copier.toDead(delivery, note)) && this.recordDeadLetter(delivery, event);
      }
      case 'reply':
        try {
          await reply?.fail(event.error);
        } catch {
          return false;
        }
        if (delivery.settle('ack')) reporter.requestFailed(event);
        return true;
      case 'drop':
        if (delivery.settle('ack')) reporter.dropped(event);
        return true;
    }
  }

  private async copy(subject: Subject, setback: Setback, again: Again, event?: FailureEvent): Promise<boolean> {
    const { copier, topology, notes } = this.parts;
    const { delayMs, isStep } = again;
    const note = { ...this.progressOf(subject, setback, again), error: event?.reason };
    if (delayMs === 0) return copier.toMain(subject.delivery, note);
    if (!isStep && topology.ladder.length === 0) return false;
    notes.writeWaits(topology.layout.waitsMs);
    const waitMs = isStep ? delayMs : nextWaitMs(delayMs, topology.ladder);
    const dueAt = waitMs < delayMs ? this.now + delayMs : undefined;
    return copier.toWait(subject.delivery, waitMs, { ...note, dueAt });
  }

  private hold(subject: Subject, setback: Setback, again: Again): number {
    const { delivery } = subject;
    const { attempts, interruptions = 0, deferredAt } = this.progressOf(subject, setback, again);
    const dueAt = again.delayMs > MAX_HOLD_MS ? this.now + again.delayMs : undefined;
    const settled = { mayHaveFailed: false, failure: undefined, hasWaited: true };
    delivery.past = { ...delivery.past, attempts, interruptions, deferredAt, dueAt, ...settled };
    return Math.min(again.delayMs, MAX_HOLD_MS);
  }

  /** What the message has behind it when it comes back. A run that has ended clears it of suspicion. */
  private progressOf({ delivery: { past }, attempt }: Subject, { kind }: Setback, { spendsAttempt }: Again): Note {
    return {
      attempts: spendsAttempt ? attempt : attempt - 1,
      interruptions: kind === 'wait' ? past.interruptions : 0,
      deferredAt: past.deferredAt ?? (kind === 'deferral' ? this.now : undefined),
    };
  }

  private setbackOf({ delivery, handler, reply }: Subject, ending: Unfinished): Setback {
    if (ending.kind === 'defer') {
      if (ending.error === undefined) return { kind: 'wait', ms: ending.ms };
      return { kind: 'deferral', ms: ending.ms, deferredForMs: this.now - (delivery.past.deferredAt ?? this.now) };
    }
    const diagnosis = this.diagnose(ending.error);
    if (!diagnosis.permanent && handler && !reply) this.parts.brake?.failed();
    return { kind: 'failure', ...diagnosis, timedOut: ending.timedOut ?? false };
  }

  private situationOf({ delivery, attempt, handler, reply, isOrdered = false }: Subject): Situation {
    const { message, past, channel } = delivery;
    // After a wait or an interruption, a nack would hide what the message has behind it.
    const isUntouched = !message.fields.redelivered && !past.hasWaited && past.interruptions === 0;
    return {
      attempt,
      isRequest: reply !== undefined,
      isOrdered,
      isBraked: handler !== undefined && (this.parts.brake?.isOn ?? false),
      hasDeadLetters: channel.kind.hasSideQueues,
      mayReject: channel.kind.mayRefuse,
      mayRequeue: isUntouched && handler !== undefined && showsNack(message, channel.kind),
      mayCopy: this.parts.copier.mayCopy(delivery),
    };
  }

  private announce(setback: Setback, { delayMs, spendsAttempt }: Again, event: FailureEvent): void {
    if (setback.kind === 'deferral') this.parts.reporter.emit('deferred', { ...event, delayMs });
    else if (spendsAttempt) this.parts.reporter.retry({ ...event, delayMs });
  }

  private overdue(subject: Subject, event: FailureEvent, { maxDeferMs }: RetryPolicy): FailureEvent {
    if (subject.reply) return event;
    const problem = `it has been deferred for the whole maxDeferMs of ${maxDeferMs}`;
    return this.eventOf(subject, new PermanentError(problem, { cause: event.error }));
  }

  private recordDeadLetter({ message }: Delivery, event: FailureEvent): true {
    const { reason, error, handler, attempt } = event;
    this.parts.notes.write(message, { reason, error, handler, attempts: attempt });
    this.parts.reporter.deadLetter(event);
    return true;
  }

  private diagnose(error: unknown): Diagnosis {
    try {
      return diagnose(error, this.parts.classify);
    } catch (problem) {
      this.parts.reporter.say('error', `classify threw, so the built-in rules apply: ${reasonOf(problem)}`);
      return diagnose(error);
    }
  }

  private eventOf({ delivery, attempt, handler, payload }: Subject, error: unknown): FailureEvent {
    const { messageId, routingKey, headers, message } = delivery;
    return {
      queue: this.parts.queue,
      handler: handler?.name,
      messageId,
      routingKey,
      attempt,
      reason: reasonOf(error),
      error,
      message: { payload, body: message.content, headers, properties: message.properties },
    };
  }
}
