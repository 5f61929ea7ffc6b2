import type { Driver } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import { isContract } from '../contract/define-message.js';
import type { ModuleSettings } from '../options/module-options.js';
import { startOpenTelemetry } from '../telemetry/open-telemetry.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { Outgoing } from '../wire/message.js';
import { Caller } from './caller.js';
import type { Call, CallListener } from './caller.js';
import type { Publication, PublishOptions } from './compose.js';
import { Composer } from './composer.js';
import type { PayloadCheck, PublishArguments } from './composer.js';
import { unsent } from './failures.js';
import type { SendOptions } from './pending-publish.js';
import { PublishTopology } from './publish-topology.js';
import type { OwnQueues } from './publish-topology.js';
import { Sender, sizeOf } from './sender.js';

/** Keeps messages in the broker until they are due, and then publishes them. */
export interface Delays extends OwnQueues {
  /** Begins to publish what is due. */
  start(): void;
  /** Resolves once the broker has the message. */
  hold(message: Outgoing, dueAt: number, options: SendOptions): Promise<void>;
  stop(): Promise<void>;
}

/** Passed in, since the folders that hold them import this one. */
export interface ProducerParts {
  readonly checkPayload: PayloadCheck;
  readonly createDelays: (queue: string, producer: Producer) => Delays;
}

const NO_OPTIONS = {};

/** The publishing side of one module: its connection, and the way of every publish and call. */
export class Producer {
  /** Not the one that consumes: in a resource alarm the broker stops reading from a connection that publishes. */
  readonly link: Link;
  readonly sender: Sender;
  readonly composer: Composer;
  readonly topology: PublishTopology;

  private readonly caller: Caller;
  private readonly delays: Delays | undefined;
  private isStarted = false;
  private starting: Promise<void> | undefined;

  constructor(
    readonly driver: Driver,
    readonly settings: ModuleSettings,
    readonly reporter: Reporter,
    { checkPayload, createDelays }: ProducerParts,
  ) {
    this.link = new Link(driver, settings, 'publish');
    this.sender = new Sender(this.link, settings);
    this.caller = new Caller(this.link, settings);
    this.composer = new Composer(settings, () => this.now(), checkPayload);
    this.delays = settings.delayQueue === undefined ? undefined : createDelays(settings.delayQueue, this);
    this.topology = new PublishTopology(this.link, settings, reporter, this.delays);
    reporter.watch(this.link);
  }

  get state(): 'ready' | 'blocked' | 'disconnected' {
    if (!this.link.connection || this.link.isClosed || !this.topology.isDeclared) return 'disconnected';
    return this.link.isWritable ? 'ready' : 'blocked';
  }

  /** Milliseconds since 1970, on the clock that delays follow. */
  now(): number {
    return this.driver.now?.() ?? Date.now();
  }

  /** Connects and declares. With `waitForBroker: false` that goes on in the background until it succeeds. */
  start(): Promise<void> {
    return (this.starting ??= this.connect());
  }

  /** A user's publish. */
  publish(args: PublishArguments): Promise<void> {
    try {
      const composed = this.composer.composeFrom(args);
      const { timeoutMs } = ((isContract(args[0]) ? args[2] : args[3]) ?? NO_OPTIONS) as PublishOptions;
      const options = timeoutMs === undefined ? NO_OPTIONS : { timeoutMs };
      if (composed instanceof Promise) return composed.then((publication) => this.send(publication, options));
      return this.send(composed, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** The message that a publish would send now, for a `send` at some later time. Needs no broker. */
  async prepare(...args: PublishArguments): Promise<Publication> {
    const publication = await this.composer.composeFrom(args);
    this.reporter.instrumentation?.inject(publication.message);
    sizeOf(publication.message, this.settings.maxBodyBytes);
    return publication;
  }

  /** Resolves on the broker's confirm. Otherwise it rejects with a `PublishError`. */
  send(publication: Publication, options: SendOptions = NO_OPTIONS): Promise<void> {
    if (this.mustStart) return this.start().then(() => this.send(publication, options));
    const { instrumentation } = this.reporter;
    if (!instrumentation) return this.dispatch(publication, options, undefined);
    return instrumentation.send(publication.message, (onSent) => this.dispatch(publication, options, onSent));
  }

  /** Returns a function that cancels the call. */
  call(request: Publication | Promise<Publication>, timeoutMs: number, listener: CallListener): () => void {
    if (request instanceof Promise || this.mustStart) return this.callLater(request, timeoutMs, listener);
    const { message, dueAt } = request;
    if (dueAt !== undefined) throw unsent(message, 'invalid', 'is a call, which cannot be delayed; use emit');
    const prerequisite = this.topology.prerequisiteOf(request);
    const { onReply, onEnd } = listener;
    const { instrumentation } = this.reporter;
    let call: Call | undefined;
    if (instrumentation) {
      const traced = (onSent: () => void): Promise<void> =>
        new Promise((resolve, reject) => {
          const settle = (error?: unknown): void => (error ? reject(error) : resolve());
          call = this.caller.call(message, timeoutMs, { onReply, onEnd: settle, onSent }, prerequisite);
        });
      instrumentation.send(message, traced).then(onEnd, onEnd);
    } else {
      call = this.caller.call(message, timeoutMs, listener, prerequisite);
    }
    return () => call?.end();
  }

  async close(): Promise<void> {
    await this.delays?.stop();
    await Promise.all([this.sender.close(), this.caller.close()]);
    await this.link.close();
  }

  /** A provider may publish before the module's own hook has run. */
  private get mustStart(): boolean {
    return !this.isStarted && !this.link.isClosed;
  }

  private callLater(
    request: Publication | Promise<Publication>,
    timeoutMs: number,
    listener: CallListener,
  ): () => void {
    let cancel: (() => void) | undefined;
    let isCancelled = false;
    Promise.all([request, this.mustStart && this.start()])
      .then(([composed]) => isCancelled || (cancel = this.call(composed, timeoutMs, listener)))
      .catch(listener.onEnd);
    return () => {
      isCancelled = true;
      cancel?.();
    };
  }

  private dispatch(publication: Publication, given: SendOptions, onSent: (() => void) | undefined): Promise<void> {
    const { message, dueAt } = publication;
    const prerequisite = this.topology.prerequisiteOf(publication);
    const options = prerequisite || onSent ? { prerequisite, onSent, ...given } : given;
    if (dueAt !== undefined) {
      const problem = "has a delay, and no queue to wait in; name one in the module's delayQueue option";
      if (!this.delays) return Promise.reject(unsent(message, 'invalid', problem));
      if (dueAt > this.now()) return this.delays.hold(message, dueAt, options);
    }
    return this.sender.send(message, options);
  }

  private async connect(): Promise<void> {
    await startOpenTelemetry(this.reporter, this.link);
    if (this.settings.waitForBroker) {
      await this.link.start();
      await this.topology.declare();
    }
    void this.topology.whenReady().then((isReady) => isReady && this.delays?.start());
    this.isStarted = true;
  }
}
