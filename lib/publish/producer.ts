import { Declarer } from '../broker/declarer.js';
import type { Driver } from '../broker/driver.js';
import { Link } from '../broker/link.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { sleep } from '../common/timing.js';
import { isContract } from '../contract/define-message.js';
import type { MessageContract } from '../contract/define-message.js';
import type { ExchangeOptions } from '../options/handler-options.js';
import type { ModuleSettings } from '../options/module-options.js';
import { startOpenTelemetry } from '../telemetry/open-telemetry.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Outgoing } from '../wire/message.js';
import { Caller } from './caller.js';
import type { Call, CallListener } from './caller.js';
import type { Publication, PublishOptions } from './compose.js';
import { Composer } from './composer.js';
import type { PayloadCheck } from './composer.js';
import { unsent } from './failures.js';
import type { SendOptions } from './pending-publish.js';
import { Prerequisite } from './prerequisite.js';
import { Sender, sizeOf } from './sender.js';

export type PublishArguments =
  | [exchange: string, routingKey: string, payload: unknown, options?: PublishOptions]
  | [contract: MessageContract, payload: unknown, options?: PublishOptions];

export interface Topology {
  readonly exchanges: readonly ExchangeOptions[];
  readonly queues: readonly QueueDeclaration[];
  readonly bindings: readonly Binding[];
}

/** Keeps messages in the broker until they are due, and then publishes them. */
export interface Delays {
  readonly topology: Topology;
  declare(): Promise<void>;
  /** Begins to publish what is due. */
  start(): void;
  /** Resolves once the broker has the message. */
  hold(message: Outgoing, dueAt: number, options: SendOptions): Promise<void>;
  stop(): Promise<void>;
}

/** What comes from the layers above. */
export interface ProducerParts {
  readonly checkPayload: PayloadCheck;
  readonly createDelays: (queue: string, producer: Producer) => Delays;
}

const NO_TOPOLOGY: Topology = { exchanges: [], queues: [], bindings: [] };
const NO_OPTIONS = {};
const SETUP_RETRY_MS = 5_000;
const MAX_REMEMBERED_EXCHANGES = 10_000;

/** The publishing side of one module: its connection, its exchanges, and the way of every publish and call. */
export class Producer {
  /** Not the one that consumes: in a resource alarm the broker stops reading from a connection that publishes. */
  readonly link: Link;
  readonly sender: Sender;
  readonly composer: Composer;
  /** The module's own. */
  readonly exchanges: readonly ExchangeOptions[];
  /** With `waitForBroker: false`, why the broker refuses the module's topology. */
  setupError: unknown;

  private readonly caller: Caller;
  private readonly declarer: Declarer;
  private readonly delays: Delays | undefined;
  /** The module's exchanges and its delay queue. */
  private readonly declared: Prerequisite;
  /** What a user's message waits for: `declared`, and whatever `holdUntil` was given. */
  private readonly ready: Prerequisite;
  private readonly contractExchanges = new Map<string, Prerequisite>();
  private hold: Promise<unknown> | undefined;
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
    this.declarer = new Declarer(this.link);
    this.composer = new Composer(settings, () => this.now(), checkPayload);
    this.exchanges = (settings.exchanges ?? []).map((listed) => {
      const { mandatory: _mandatory, ...exchange } = typeof listed === 'string' ? { name: listed } : listed;
      return exchange;
    });
    this.declared = new Prerequisite(this.link, () => this.declare());
    this.ready = new Prerequisite(this.link, () => this.declared.meet().then(() => this.hold));
    this.delays = settings.delayQueue === undefined ? undefined : createDelays(settings.delayQueue, this);
    reporter.watch(this.link);
  }

  /** What the delay queue needs in the broker. */
  get topology(): Topology {
    return this.delays?.topology ?? NO_TOPOLOGY;
  }

  get state(): 'ready' | 'blocked' | 'disconnected' {
    if (!this.link.connection || this.link.isClosed || !this.declared.isMet) return 'disconnected';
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

  /** Users' messages wait in the buffer until `work` has ended either way. Call it before `start`. */
  holdUntil(work: Promise<unknown>): void {
    this.hold = work.catch(() => undefined);
  }

  /** A user's publish. */
  publish(args: PublishArguments): Promise<void> {
    try {
      const composed = this.compose(args);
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
    const publication = await this.compose(args);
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
    const prerequisite = this.prerequisiteOf(request);
    const { onReply } = listener;
    const onEnd = (error?: unknown): void => {
      this.noteFailure(request, error);
      listener.onEnd(error);
    };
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
      call = this.caller.call(message, timeoutMs, { onReply, onEnd }, prerequisite);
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

  /** A promise only where a contract's schema answers with one. Throws a `PublishError`. */
  private compose(args: PublishArguments): Publication | Promise<Publication> {
    if (isContract(args[0])) return this.composer.composeFor(args[0], args[1], args[2] ?? NO_OPTIONS);
    const [exchange, routingKey, payload, options] = args as [string, string, unknown, PublishOptions?];
    return this.composer.compose({ exchange, routingKey }, payload, options ?? NO_OPTIONS);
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

  /** Has a contract's exchange declared again before its next message, if `error` says that it is gone. */
  private noteFailure({ exchange }: Publication, error: unknown): void {
    if (exchange && error instanceof PublishError && error.code === 'no-exchange') {
      this.contractExchanges.get(exchange.name)?.reset();
    }
  }

  private dispatch(publication: Publication, given: SendOptions, onSent: (() => void) | undefined): Promise<void> {
    const { message, dueAt } = publication;
    const prerequisite = this.prerequisiteOf(publication);
    const options = prerequisite?.isMet === false || onSent ? { prerequisite, onSent, ...given } : given;
    if (dueAt !== undefined) {
      const problem = "has a delay, and no queue to wait in; name one in the module's delayQueue option";
      if (!this.delays) return Promise.reject(unsent(message, 'invalid', problem));
      if (dueAt > this.now()) return this.delays.hold(message, dueAt, options);
    }
    const sending = this.sender.send(message, options);
    if (!publication.exchange) return sending;
    return sending.catch((error: unknown) => {
      this.noteFailure(publication, error);
      throw error;
    });
  }

  private prerequisiteOf({ exchange }: Publication): Prerequisite | undefined {
    if (!exchange?.name || !this.settings.declare) return this.ready.isMet ? undefined : this.ready;
    let prerequisite = this.contractExchanges.get(exchange.name);
    if (!prerequisite) {
      if (this.contractExchanges.size >= MAX_REMEMBERED_EXCHANGES) this.contractExchanges.clear();
      const wanted = this.exchanges.find(({ name }) => name === exchange.name) ?? exchange;
      prerequisite = new Prerequisite(this.link, () => this.ready.meet().then(() => this.declarer.exchange(wanted)));
      this.contractExchanges.set(exchange.name, prerequisite);
    }
    return prerequisite;
  }

  private async connect(): Promise<void> {
    await startOpenTelemetry(this.reporter, this.link);
    if (this.settings.waitForBroker) {
      await this.link.start();
      await this.declared.meet();
    }
    void this.becomeReady();
    this.isStarted = true;
  }

  /** Keeps trying, for an app that did not wait for the broker. */
  private async becomeReady(): Promise<void> {
    while (!this.link.isClosed) {
      try {
        await this.ready.meet();
        return this.delays?.start();
      } catch (error) {
        if (this.link.isClosed) return;
        this.setupError = error;
        this.reporter.say('error', `Cannot publish yet: ${reasonOf(error)}`);
        await sleep(SETUP_RETRY_MS, this.link.signal);
      }
    }
  }

  private async declare(): Promise<void> {
    if (!this.settings.declare) await this.declarer.require(this.exchanges);
    else for (const exchange of this.exchanges) await this.declarer.exchange(exchange);
    await this.delays?.declare();
    this.setupError = undefined;
  }
}
