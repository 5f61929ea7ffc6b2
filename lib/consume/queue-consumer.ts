import { performance } from 'node:perf_hooks';
import { explained } from '../broker/declarer.js';
import type { Link } from '../broker/link.js';
import { backoffMs, sleep, until } from '../common/timing.js';
import { SetupError } from '../common/errors.js';
import type { QueueSettings } from '../options/handler-options.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { Brake } from './brake.js';
import type { Handler } from './attempt.js';
import { Pipeline } from './pipeline.js';
import type { Services } from './pipeline.js';
import { QueueTopology } from './queue-topology.js';
import { Session } from './session.js';

/** How long handlers get to finish where one of a session's two channels is lost. */
const TROUBLE_GRACE_MS = 5_000;

export type QueueState = 'starting' | 'consuming' | 'paused' | 'braked' | 'recovering' | 'stopped';

export interface QueueHealth {
  readonly state: QueueState;
  /** Handlers running now. */
  readonly inFlight: number;
  /** Messages that this process holds unacknowledged, running or not. */
  readonly held: number;
  /** The window in force. */
  readonly prefetch: number;
  readonly lastError?: { readonly reason: string; readonly at: Date };
}

/** Keeps one queue consumed: opens a session, and a new one after each loss, pause or probe. */
export class QueueConsumer {
  private readonly topology: QueueTopology;
  private readonly pipeline: Pipeline;
  private readonly brake: Brake | undefined;

  private session: Session | undefined;
  private phase: 'starting' | 'consuming' | 'recovering' = 'starting';
  private isDeclared = false;
  private isPaused = false;
  private stopBy = Infinity;
  private lastTrouble: unknown;
  /** Aborts whenever what is wanted of the queue changes. */
  private change = new AbortController();
  private supervising: Promise<void> | undefined;

  constructor(
    readonly settings: QueueSettings,
    handlers: readonly Handler[],
    private readonly link: Link,
    mayDeclare: boolean,
    private readonly services: Services,
  ) {
    this.topology = new QueueTopology(settings, link, mayDeclare, services.reporter);
    this.brake = settings.brake && new Brake(settings.brake, () => this.onBrakeChange());
    this.pipeline = new Pipeline(settings, handlers, this.topology, this.brake, services);
  }

  /** Declares the topology, so that what is published from now on is kept. Rejects with a `SetupError`. */
  async prepare(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    for (let failures = 0; !this.isDeclared && !this.isStopping; failures++) {
      try {
        await this.declare();
      } catch (error) {
        if (error instanceof SetupError) throw error;
        if (performance.now() > deadline) throw this.startFailure(error);
        await sleep(backoffMs(failures));
      }
    }
  }

  /** Resolves once it consumes, or is paused or stopped. */
  async start(timeoutMs: number): Promise<void> {
    this.supervising ??= this.supervise();
    const hasStarted = (): boolean => this.phase !== 'starting' || this.isPaused || this.isStopping;
    await until(() => hasStarted() || this.lastTrouble instanceof SetupError, timeoutMs);
    if (!hasStarted()) throw this.startFailure(this.lastTrouble ?? 'no answer');
  }

  async pause(): Promise<void> {
    this.isPaused = true;
    await this.interrupt(true);
  }

  resume(): void {
    if (!this.isPaused) return;
    this.isPaused = false;
    this.change.abort();
  }

  async stop(timeoutMs: number): Promise<void> {
    this.stopBy = Math.min(this.stopBy, performance.now() + timeoutMs);
    await this.interrupt(false);
    // With no session, the supervisor may be waiting for a broker that does not answer.
    if (this.session) await this.supervising;
    this.pipeline.stop();
  }

  health(): QueueHealth {
    const { scheduler, settler } = this.pipeline;
    const { held = 0, prefetch = 0 } = this.session ?? {};
    return { state: this.state, inFlight: scheduler.running, held, prefetch, lastError: settler.lastError };
  }

  private get isStopping(): boolean {
    return this.stopBy < Infinity;
  }

  private get state(): QueueState {
    if (this.isStopping) return 'stopped';
    if (this.isPaused) return 'paused';
    if (this.phase === 'consuming' && (!this.link.connection || this.session?.isLost)) return 'recovering';
    return this.phase === 'consuming' && this.brake?.isOn ? 'braked' : this.phase;
  }

  private async interrupt(halt: boolean): Promise<void> {
    this.change.abort();
    await this.session?.stopTaking(halt);
  }

  private async supervise(): Promise<void> {
    let failures = 0;
    while (!this.isStopping) {
      const { signal } = (this.change = new AbortController());
      if (this.isPaused) await aborted(signal);
      else if (this.brake?.isOn) await sleep(this.brake.settings.probeMs, signal);
      await until(() => !!this.link.connection || signal.aborted);
      if (signal.aborted) continue;
      const { connection } = this.link;
      const since = performance.now();
      await this.runSession(signal).catch((error: unknown) => this.noteTrouble(error));
      if (this.session) await this.windDown(this.session);
      // A lost connection has its own back-off.
      const failedAtOnce = !this.isDeclared && connection === this.link.connection && performance.now() - since < 1_000;
      failures = failedAtOnce ? failures + 1 : 0;
      if (failures) await sleep(backoffMs(failures - 1), signal);
    }
  }

  /** Resolves when the session should close, and rejects when it is lost. */
  private async runSession(change: AbortSignal): Promise<void> {
    if (!this.isDeclared) await this.declare();
    const { connection } = this.link;
    if (!connection || change.aborted) return;
    const session = (this.session = await Session.open(connection, this.settings, this.topology, this.pipeline));
    await this.use(session, change);
  }

  private async use(session: Session, change: AbortSignal): Promise<void> {
    const isProbe = this.brake?.isOn;
    if (!change.aborted) await Promise.race([isProbe ? session.probe() : session.consume(), aborted(change)]);
    if (!session.isLost) this.phase = 'consuming';
    const probed = isProbe ? [until(() => session.hasProbed || session.isLost || change.aborted)] : [];
    await Promise.race([session.ended, aborted(change), ...probed]);
    if (session.isLost) throw (await session.ended) ?? new Error('the connection was lost');
  }

  /** A session that is wanted again while a slow handler finishes goes on, so that the queue does not wait for it. */
  private async windDown(session: Session): Promise<void> {
    const isWanted = (): boolean => this.isDeclared && !this.isStopping && !this.isPaused && !this.brake?.isOn;
    for (;;) {
      await session.stopTaking(!this.isStopping);
      const latest = this.isDeclared ? Infinity : performance.now() + TROUBLE_GRACE_MS;
      await session.finish(() => (isWanted() ? 0 : Math.min(this.stopBy, latest)));
      if (!isWanted()) break;
      this.change = new AbortController();
      await this.use(session, this.change.signal).catch((error: unknown) => this.noteTrouble(error));
    }
    await session.close();
    this.session = undefined;
  }

  private async declare(): Promise<void> {
    await this.topology.ensure();
    this.isDeclared = true;
  }

  private noteTrouble(error: unknown): void {
    const { name } = this.settings;
    this.isDeclared = false;
    this.lastTrouble = explained(error, `consuming from ${show(name)}`);
    if (this.phase === 'consuming') this.phase = 'recovering';
    this.pipeline.settler.lastError = { reason: reasonOf(error), at: new Date() };
    // The loss of a connection is logged once, not for each of its queues.
    if (this.link.connection && !this.isStopping) {
      this.services.reporter.say('warn', `Consuming from ${name} was interrupted and will resume: ${reasonOf(error)}`);
    }
  }

  private onBrakeChange(): void {
    const { name, brake } = this.settings;
    const line = this.brake?.isOn
      ? `The brake is on for ${name} after ${brake?.failures} transient failures in a row; probing every ${brake?.probeMs} ms`
      : `The brake is off for ${name}`;
    this.services.reporter.say(this.brake?.isOn ? 'warn' : 'log', line);
    void this.interrupt(true);
  }

  private startFailure(error: unknown): SetupError {
    if (error instanceof SetupError) return error;
    return new SetupError(
      `The queue ${show(this.settings.name)} was not ready within startupTimeoutMs: ${reasonOf(error)}`,
    );
  }
}

function aborted(signal: AbortSignal): Promise<void> {
  return signal.aborted
    ? Promise.resolve()
    : new Promise((resolve) => signal.addEventListener('abort', () => resolve()));
}
