import { performance } from 'node:perf_hooks';
import { explained } from '../broker/declarer.js';
import type { Connection } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { SetupError, TransientError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { atMost, backoffMs, sleep, unlessAborted } from '../common/timing.js';
import type { QueueSettings } from '../options/handler-options.js';
import type { Handler } from './attempt/attempt.js';
import { Pipeline } from './pipeline.js';
import { partsOf } from './queue-parts.js';
import type { QueueParts } from './queue-parts.js';
import { QueueMachine } from './queue-state.js';
import type { QueueState } from './queue-state.js';
import type { Services } from './services.js';
import { Session } from './session.js';
import { GapWatch } from './source/gap-watch.js';
import { ConsumerCancelled } from './source/source.js';

export type { QueueState } from './queue-state.js';
export type { Services } from './services.js';

export interface QueueHealth {
  readonly state: QueueState;
  /** Handlers running now. */
  readonly inFlight: number;
  /** Messages that this process holds unacknowledged, running or not. */
  readonly held: number;
  /** The window in force. */
  readonly prefetch: number;
  /** One of its messages is on trial, or it stands still for another queue's. */
  readonly trial: boolean;
  readonly lastError?: { readonly reason: string; readonly at: Date };
}

/** How long handlers get to finish where one of a queue's channels is lost and the main one is not. */
const TROUBLE_GRACE_MS = 5_000;
const DELETE_TIMEOUT_MS = 2_000;
/** A session that ends sooner than this has failed, and the next one backs off. */
const STEADY_MS = 1_000;

/** Keeps one queue in the mode that is wanted of it: it opens a session, and a new one after each loss. */
export class QueueConsumer {
  private readonly machine = new QueueMachine();
  private readonly parts: QueueParts;
  private readonly pipeline: Pipeline;
  private readonly gaps: GapWatch | undefined;

  private session: Session | undefined;
  private isDeclared = false;
  private stopBy = Infinity;
  private lastTrouble: unknown;
  private supervising: Promise<void> | undefined;
  private stopping: Promise<void> | undefined;
  /** The machine's signal at the time when the session last carried out a pause. */
  private suspendedUnder: AbortSignal | undefined;

  constructor(
    readonly settings: QueueSettings,
    handlers: readonly Handler[],
    private readonly link: Link,
    mayDeclare: boolean,
    services: Services,
  ) {
    this.parts = partsOf(settings, link, mayDeclare, services, (isOn) => this.onBrake(isOn));
    this.pipeline = new Pipeline(handlers, this.parts);
    this.gaps = settings.broadcast ? new GapWatch(settings, this.parts.topology, services.reporter) : undefined;
  }

  /** Declares the topology, so that what is published from now on is kept. Rejects with a `SetupError`. */
  async prepare(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    for (let failures = 0; !this.isDeclared && this.machine.mode !== 'stop'; failures++) {
      try {
        await this.declare();
      } catch (error) {
        if (error instanceof SetupError || performance.now() > deadline) throw this.startFailure(error);
        await sleep(backoffMs(failures), this.machine.signal);
      }
    }
  }

  /** Resolves once it consumes, or is paused or stopped. */
  async start(timeoutMs: number): Promise<void> {
    const { machine } = this;
    this.supervising ??= this.supervise();
    await machine.changes.until(
      () => machine.state !== 'starting' || this.lastTrouble instanceof SetupError,
      timeoutMs,
    );
    if (machine.state === 'starting') throw this.startFailure(this.lastTrouble ?? 'no answer');
  }

  async pause(): Promise<void> {
    const { machine } = this;
    machine.send('pause');
    if (machine.mode !== 'pause') return;
    this.pipeline.halt();
    const { signal } = machine;
    await machine.changes.until(
      () => !this.session || !!this.session.end || signal.aborted || this.suspendedUnder === signal,
    );
  }

  resume(): void {
    this.machine.send('resume');
  }

  stop(timeoutMs: number): Promise<void> {
    this.stopBy = Math.min(this.stopBy, performance.now() + timeoutMs);
    this.machine.send('stop');
    this.pipeline.onChange();
    return (this.stopping ??= this.shutDown());
  }

  health(): QueueHealth {
    const { session, machine, pipeline, parts } = this;
    return {
      state: machine.state,
      inFlight: pipeline.runner.running,
      held: session?.held ?? 0,
      prefetch: session?.prefetch ?? 0,
      trial: session !== undefined && (session.hasTrial || parts.process.gate.isHolding),
      lastError: parts.recovery.lastError,
    };
  }

  private async shutDown(): Promise<void> {
    // With no session, the supervisor may be waiting for a broker that does not answer.
    await this.machine.changes.until(() => !this.session);
    this.pipeline.runner.giveUp(new TransientError('the app has closed'));
    await this.parts.notes.flush();
    if (this.gaps) await atMost(DELETE_TIMEOUT_MS, this.parts.topology.deleteMain());
  }

  private async supervise(): Promise<void> {
    const { machine, link } = this;
    const onConnect = (): void => machine.changes.notify();
    const isStopped = (): boolean => machine.mode === 'stop';
    link.on('connect', onConnect);
    if (this.gaps) link.on('disconnect', this.gaps.onLoss);
    for (let failures = 0; !isStopped();) {
      await machine.changes.until(() => isStopped() || (machine.mode !== 'pause' && !!link.connection));
      const { connection } = link;
      if (!connection || isStopped()) continue;
      const since = performance.now();
      await this.runSession(connection).catch((error: unknown) => this.noteTrouble(error));
      // A lost connection has its own back-off.
      const failedAtOnce = !this.isDeclared && connection === link.connection && performance.now() - since < STEADY_MS;
      failures = failedAtOnce ? failures + 1 : 0;
      if (failures && !isStopped()) await sleep(backoffMs(failures - 1), machine.signal);
    }
    link.off('connect', onConnect);
    if (this.gaps) link.off('disconnect', this.gaps.onLoss);
  }

  /** Rejects where the session is lost. */
  private async runSession(connection: Connection): Promise<void> {
    const { machine } = this;
    if (!this.isDeclared) await this.declare();
    const session = await Session.open(connection, this.parts, this.pipeline, ({ kind }) => {
      if (kind === 'lost') machine.send('lost');
      machine.interrupt();
    });
    this.session = session;
    try {
      await this.drive(session);
      const latest = session.end?.kind === 'lost' ? performance.now() + TROUBLE_GRACE_MS : Infinity;
      await session.drain(() => Math.min(this.stopBy, latest), machine.mode === 'stop' && !session.end);
    } finally {
      await session.close();
      this.session = undefined;
      machine.changes.notify();
    }
    if (session.end?.kind === 'lost') throw await this.causeOf(session.end.reason);
  }

  /** Carries out each mode in turn. Resolves when the session is to close. */
  private async drive(session: Session): Promise<void> {
    const { machine, settings } = this;
    while (!session.end && machine.mode !== 'stop') {
      const { mode, signal } = machine;
      if (mode === 'consume') await unlessAborted(session.consume(), signal);
      else await session.suspend();
      if (signal.aborted) continue;
      // With nothing held, a standby can take over at no cost.
      if (mode === 'pause' && settings.ordered && !settings.broadcast && session.held === 0) return;
      if (mode === 'pause') this.suspendedUnder = signal;
      machine.send('opened');
      if (mode === 'probe') await this.probe(session, signal);
      await machine.changes.until(() => signal.aborted);
    }
  }

  private async probe(session: Session, signal: AbortSignal): Promise<void> {
    const { brake } = this.parts;
    while (brake && !signal.aborted) {
      await sleep(brake.settings.probeMs, signal);
      if (signal.aborted) return;
      // A failure here is a lost connection, which ends the session.
      await unlessAborted(
        session.probe(brake.nextRound(), signal).catch(() => undefined),
        signal,
      );
    }
  }

  private async declare(): Promise<void> {
    await this.gaps?.beforeDeclaring();
    await this.parts.topology.ensure();
    this.gaps?.afterDeclaring();
    this.isDeclared = true;
  }

  private async causeOf(reason: Error | undefined): Promise<Error> {
    this.gaps?.onLoss(reason);
    if (!(reason instanceof ConsumerCancelled)) return reason ?? new Error('the connection was lost');
    const exists = (await this.parts.topology.count(this.settings.name).catch(() => undefined)) !== undefined;
    return exists
      ? new ConsumerCancelled("as it does at its consumer time-out, or when a classic queue's node is lost")
      : reason;
  }

  private noteTrouble(error: unknown): void {
    const { name } = this.settings;
    this.isDeclared = false;
    this.lastTrouble = explained(error, `consuming from ${show(name)}`);
    this.parts.recovery.lastError = { reason: reasonOf(error), at: new Date() };
    this.machine.send('lost');
    // The loss of a connection is logged once, not for each of its queues.
    if (this.link.connection && this.machine.mode !== 'stop') {
      this.parts.services.reporter.say(
        'warn',
        `Consuming from ${name} was interrupted and will resume: ${reasonOf(error)}`,
      );
    }
  }

  private onBrake(isOn: boolean): void {
    const { name, brake } = this.settings;
    const line = isOn
      ? `The brake is on for ${name} after ${brake?.failures} transient failures in a row; probing every ${brake?.probeMs} ms`
      : `The brake is off for ${name}`;
    this.parts.services.reporter.say(isOn ? 'warn' : 'log', line);
    if (isOn) this.pipeline.halt();
    this.machine.send(isOn ? 'brake' : 'lift');
  }

  private startFailure(error: unknown): SetupError {
    if (error instanceof SetupError) return error;
    return new SetupError(
      `The queue ${show(this.settings.name)} was not ready within startupTimeoutMs: ${reasonOf(error)}`,
    );
  }
}
