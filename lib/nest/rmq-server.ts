import { Server, Transport } from '@nestjs/microservices';
import type { CustomTransportStrategy, MessageHandler } from '@nestjs/microservices';
import { Link } from '../broker/link.js';
import { QueueConsumer } from '../consume/queue-consumer.js';
import type { QueueHealth } from '../consume/queue-consumer.js';
import { SetupError } from '../common/errors.js';
import { show } from '../common/schema.js';
import type { RmqServerEvents } from '../telemetry/events.js';
import { definitionsOf } from '../topology/definitions.js';
import type { RmqDefinitions } from '../topology/definitions.js';
import { layoutOf } from '../topology/layout.js';
import { handlersOf } from './nest-handler.js';
import type { CallWrapper, NestHandler } from './nest-handler.js';
import { installHooks, normalizePattern, takeValidationPipe } from './nest-internals.js';
import type { Runtime } from './runtime.js';
import { Role } from './tokens.js';

export type RmqServerStatus = 'connected' | 'disconnected' | 'blocked' | 'unblocked';

/** In the shape of a @nestjs/terminus indicator's result. */
export type RmqHealth = {
  /** Up while every queue is consuming, paused or braked, and publishing is ready. */
  readonly status: 'up' | 'down';
  readonly publishing: 'ready' | 'blocked' | 'disconnected';
  readonly queues: Readonly<Record<string, QueueHealth>>;
};

/** The transport strategy. `RmqModule` provides it; pass it to `createMicroservice` or `connectMicroservice`. */
@Role('server')
export class RmqServer extends Server<RmqServerEvents, RmqServerStatus> implements CustomTransportStrategy {
  private readonly link: Link;
  private readonly handlers: NestHandler[] = [];
  private readonly consumers: QueueConsumer[];
  private isAttached = false;
  private isListening = false;
  private isAppReady = false;
  private preparing: Promise<void> | undefined;
  private closing: Promise<void> | undefined;

  constructor(private readonly runtime: Runtime) {
    super();
    installHooks();
    const { settings, driver, sender, reporter } = runtime;
    const services = { ...settings, driver, sender, reporter, normalizePattern };
    this.link = new Link(driver, settings, 'consume');
    this.consumers = runtime.queues.map((queue) => {
      const handlers = handlersOf(queue);
      this.handlers.push(...handlers);
      return new QueueConsumer(queue, handlers, this.link, settings.declare, services);
    });
    reporter.watch(this.link);
    const showConnection = (): void => this._status$.next(this.isConnected ? 'connected' : 'disconnected');
    reporter.on('connect', () => this.isConnected && showConnection());
    reporter.on('disconnect', showConnection);
    reporter.on('blocked', () => this._status$.next('blocked'));
    reporter.on('unblocked', () => this._status$.next('unblocked'));
  }

  /** Stops one queue, or all. No handler starts after the call; what is prefetched goes back to the broker. */
  async pause(queue?: string): Promise<void> {
    await Promise.all(this.select(queue).map((consumer) => consumer.pause()));
  }

  resume(queue?: string): void {
    for (const consumer of this.select(queue)) consumer.resume();
  }

  health(): RmqHealth {
    const { connection, blockedBy } = this.runtime.link;
    const publishing = !connection ? 'disconnected' : blockedBy === undefined ? 'ready' : 'blocked';
    const queues = this.consumers.map((consumer) => [consumer.settings.name, consumer.health()] as const);
    const isUp =
      publishing === 'ready' && queues.every(([, { state }]) => ['consuming', 'paused', 'braked'].includes(state));
    return { status: isUp ? 'up' : 'down', publishing, queues: Object.fromEntries(queues) };
  }

  /** The app's topology as RabbitMQ definitions. Needs no broker. The default is the URL's virtual host. */
  definitions(vhost = decodeURIComponent(this.link.address.pathname.slice(1)) || '/'): RmqDefinitions {
    return definitionsOf(
      this.runtime.queues.filter(({ broadcast }) => !broadcast).map(layoutOf),
      this.runtime.exchanges,
      vhost,
    );
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof RmqServerEvents, Listener extends RmqServerEvents[Name] = RmqServerEvents[Name]>(
    event: Name,
    listener: Listener,
  ): () => void {
    return this.runtime.reporter.on(event, listener);
  }

  /** The amqplib connection that consumes. A reconnect replaces it. */
  unwrap<T>(): T {
    if (!this.link.connection)
      throw new Error('RmqServer is not connected; call unwrap() once its status is connected');
    return this.link.connection.native as T;
  }

  /** Called by Nest. In a hybrid app that has not been initialised, consuming starts once it has. */
  listen(callback: (error?: unknown) => void): void {
    this.isListening = true;
    this.advance().then(() => callback(), callback);
  }

  /** Stops taking messages, finishes those it has within `shutdownTimeoutMs`, and disconnects. */
  close(): Promise<void> {
    return (this.closing ??= this.drain());
  }

  /** Called by Nest for each pattern of each method that is not tied to another server. */
  override addHandler(pattern: unknown, callback: MessageHandler, _isEvent?: boolean, extras?: object): void {
    this.isAttached = true;
    const key = normalizePattern(pattern);
    const appPipe = takeValidationPipe();
    // Controllers that inherit a method share its `extras`, and come in the order in which they were discovered.
    this.runtime.handlers
      .filter((declared) => declared.extras === extras)
      .map(({ name }) => this.handlers.find(({ settings }) => settings.name === name))
      .find((handler) => !handler?.callbacks.has(key))
      ?.bind(key, callback, appPipe);
  }

  override setOnProcessingStartHook(hook: Parameters<Server['setOnProcessingStartHook']>[0]): void {
    super.setOnProcessingStartHook(hook);
    const transport = this.transportId ?? Transport.RMQ;
    const wrapCall: CallWrapper = (delivery, call) =>
      new Promise((resolve) => {
        hook(transport, delivery, async () => {
          const result = call();
          resolve(result);
          await result.catch(() => undefined);
          this.onProcessingEndHook?.(transport, delivery);
        });
      });
    for (const handler of this.handlers) handler.wrapCall = wrapCall;
  }

  /** @internal Before the app's own modules start, so that they can publish to these queues. */
  async beforeAppInit(): Promise<void> {
    await (this.isAttached ? this.advance() : this.closeOnFailure(this.runtime.start()));
  }

  /** @internal After every `onModuleInit`. */
  async afterAppInit(): Promise<void> {
    this.isAppReady = true;
    if (this.isListening) await this.advance();
  }

  /** @internal Shortly after start-up, when the app's `main` has had its chance. */
  warnOfOmissions(): void {
    const warn = (line: string): void => this.runtime.reporter.say('warn', line);
    if (this.closing) return;
    if (!this.isListening && this.handlers.length) {
      const names = this.handlers.map(({ settings }) => settings.name).join(', ');
      warn(
        `No server is running, so these handlers get no messages: ${names}. Call ` +
          'app.connectMicroservice({ strategy: app.get(RmqServer) }) and app.startAllMicroservices()',
      );
    } else if (this.isListening && !this.handlers.length) {
      warn(
        'RmqServer has no handlers. Add @RmqHandler to a controller, or set defaults.queue for @EventPattern methods',
      );
    } else if (this.isListening && process.listenerCount('SIGTERM') === 0) {
      warn('Shutdown hooks are off, so SIGTERM cuts running handlers short. Call app.enableShutdownHooks()');
    }
  }

  private get isConnected(): boolean {
    return !!this.link.connection && !!this.runtime.link.connection;
  }

  private async advance(): Promise<void> {
    await (this.preparing ??= this.closeOnFailure(this.prepare()));
    if (!this.isListening || !this.isAppReady) return;
    const { startupTimeoutMs } = this.runtime.settings;
    await this.closeOnFailure(Promise.all(this.consumers.map((consumer) => consumer.start(startupTimeoutMs))));
    const queues = this.consumers.map(({ settings }) => settings.name).join(', ');
    if (queues) this.runtime.reporter.once('log', `Consuming from ${queues}`);
  }

  private async prepare(): Promise<void> {
    const unbound = this.handlers.filter(({ callbacks }) => !callbacks.size).map(({ settings }) => settings.name);
    if (unbound.length) {
      throw SetupError.listing(
        'Nest did not give RmqServer these handlers; do not call setTransportId on it:',
        unbound,
      );
    }
    for (const { name, batch, validate } of this.handlers.map(({ settings }) => settings)) {
      if (!batch || batch.type || validate !== true) continue;
      this.runtime.reporter.say(
        'warn',
        `${name} gets its batches unvalidated; set batch.type to the DTO, or validate: false`,
      );
    }
    await this.runtime.start();
    await this.link.start();
    await Promise.all(this.consumers.map((consumer) => consumer.prepare(this.runtime.settings.startupTimeoutMs)));
  }

  /** Nest runs no shutdown hooks after a failed start, and an open connection would keep the process alive. */
  private async closeOnFailure(starting: Promise<unknown>): Promise<void> {
    try {
      await starting;
    } catch (error) {
      await this.close();
      await this.runtime.close();
      throw error;
    }
  }

  private async drain(): Promise<void> {
    const held = this.consumers.reduce((sum, consumer) => sum + consumer.health().held, 0);
    if (held) this.runtime.reporter.say('log', `Shutting down; messages still to finish or hand back: ${held}`);
    await Promise.all(this.consumers.map((consumer) => consumer.stop(this.runtime.settings.shutdownTimeoutMs)));
    await this.link.close();
    this._status$.next('disconnected');
  }

  private select(queue: string | undefined): QueueConsumer[] {
    const selected = this.consumers.filter(({ settings }) => queue === undefined || settings.name === queue);
    if (selected.length || queue === undefined) return selected;
    const names = this.consumers.map(({ settings }) => settings.name).join(', ');
    throw new RangeError(`No handler consumes from ${show(queue)}; use one of: ${names}`);
  }
}
