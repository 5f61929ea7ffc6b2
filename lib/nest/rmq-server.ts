import { Server, Transport } from '@nestjs/microservices';
import type { CustomTransportStrategy } from '@nestjs/microservices';
import type { AsyncApiDocument, AsyncApiOptions } from '../asyncapi/describe-app.js';
import { Link } from '../broker/link.js';
import { Registry } from '../consume/registry.js';
import type { MessageContract, MessageSchema, OutputOf } from '../contract/define-message.js';
import type { BatchOptions } from '../options/handler-options.js';
import type { EventOf, RmqServerEvents } from '../telemetry/events.js';
import { topologyOf } from '../consume/topology-of.js';
import { definitionsOf } from '../topology/definitions.js';
import type { RmqDefinitions } from '../topology/definitions.js';
import { HandlerSet } from './handler-set.js';
import type { ReplyOf } from './handler-types.js';
import { healthOf } from './health.js';
import type { RmqHealth } from './health.js';
import { MethodBinder } from './method-binder.js';
import type { MethodSite } from './method-binder.js';
import { ATTACH, installAttachHook, normalizePattern } from './nest-internals.js';
import { QueueCatalog } from './queue-catalog.js';
import type { RmqDelivery } from './rmq-delivery.js';
import type { Runtime } from './runtime.js';
import { ServerLifecycle } from './server-lifecycle.js';
import { resolveSubscription, subscriberIn } from './subscription.js';
import type { RmqSubscribeOptions, RmqSubscription } from './subscription.js';
import { Role } from './tokens.js';

export type RmqServerStatus = 'connected' | 'disconnected' | 'blocked' | 'unblocked';

type ProcessingStartHook = (transport: Transport | symbol, context: unknown, done: () => Promise<unknown>) => void;

/** The transport strategy. `RmqModule` provides it; pass it to `createMicroservice` or `connectMicroservice`. */
@Role('server')
export class RmqServer extends Server<RmqServerEvents, RmqServerStatus> implements CustomTransportStrategy {
  /** @internal */
  readonly lifecycle: ServerLifecycle;
  /** @internal */
  readonly catalog: QueueCatalog;

  private readonly link: Link;
  private readonly registry: Registry;
  private readonly handlers: HandlerSet;

  constructor(private readonly runtime: Runtime) {
    super();
    installAttachHook();
    const { settings, driver, producer, reporter } = runtime;
    const services = { ...settings, driver, sender: producer.sender, reporter, normalizePattern };
    // In a resource alarm the broker stops reading from a connection that publishes, so consuming needs its own.
    this.link = settings.consume ? new Link(driver, settings, 'consume') : producer.link;
    if (settings.consume) reporter.watch(this.link);
    this.registry = new Registry(this.link, services);
    this.handlers = new HandlerSet({ codec: settings.codec, wrapCall: undefined });
    this.catalog = new QueueCatalog(this.registry, this.handlers, services);
    this.lifecycle = new ServerLifecycle(runtime, this.registry, this.handlers, () => this.disconnect());
    for (const queue of runtime.queues) {
      this.registry.add(
        queue,
        this.handlers.add(queue, (name) => runtime.sites.get(name) as MethodSite),
      );
    }
    this.followStatus();
  }

  /**
   * Adds a handler while the app runs. Resolves once its queue is declared and, if the server is running, consumed.
   * The function gets the payload and the delivery, and its result counts as that of an `@RmqHandler` method.
   */
  subscribe<Schema extends MessageSchema, Reply extends MessageSchema | undefined>(
    options: RmqSubscribeOptions & { message: MessageContract<Schema, Reply>; batch?: undefined },
    handle: (payload: OutputOf<Schema>, delivery: RmqDelivery) => ReplyOf<Reply>,
  ): Promise<RmqSubscription>;
  subscribe<Schema extends MessageSchema>(
    options: RmqSubscribeOptions & { message: MessageContract<Schema>; batch: BatchOptions },
    handle: (payloads: OutputOf<Schema>[], delivery: RmqDelivery) => unknown,
  ): Promise<RmqSubscription>;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- so that `(order) => order.id` needs no annotation
  subscribe<Payload = any>(
    options: RmqSubscribeOptions & { message?: undefined },
    handle: (payload: Payload, delivery: RmqDelivery) => unknown,
  ): Promise<RmqSubscription>;
  async subscribe(options: RmqSubscribeOptions, handle: (...args: never[]) => unknown): Promise<RmqSubscription> {
    const { runtime, handlers } = this;
    const queue = resolveSubscription(options, handle, runtime.settings);
    const added = handlers.add(queue, () => subscriberIn(runtime.modules), handle);
    try {
      const close = await this.lifecycle.open(queue, added);
      return { queue: queue.name, close: () => close().then(() => handlers.remove(queue)) };
    } catch (error) {
      handlers.remove(queue);
      throw error;
    }
  }

  /** Stops one queue, or all. No handler starts after the call. */
  pause(queue?: string): Promise<void> {
    return this.registry.pause(queue);
  }

  resume(queue?: string): void {
    this.registry.resume(queue);
  }

  health(): RmqHealth {
    return healthOf(this.runtime, this.registry, this.link);
  }

  /** The app's topology as RabbitMQ definitions. Needs no broker. The default is the URL's virtual host. */
  definitions(vhost = this.virtualHost()): RmqDefinitions {
    const queues = this.catalog.sharedQueues.map(topologyOf);
    return definitionsOf([this.runtime.producer.topology.wanted, ...queues], vhost);
  }

  /** An AsyncAPI 3 document of what the app receives and sends. Needs no broker. */
  async asyncApi(options: AsyncApiOptions): Promise<AsyncApiDocument> {
    const { describeApp } = await import('../asyncapi/describe-app.js');
    const { exchanges } = this.runtime.producer.topology.wanted;
    return describeApp(options, this.registry.queues, (handler) => this.catalog.payloadSchemaOf(handler), exchanges);
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof RmqServerEvents>(event: Name, listener: (event: EventOf<Name>) => unknown): () => void;
  on<Name extends keyof RmqServerEvents, Listener extends RmqServerEvents[Name]>(
    event: Name,
    listener: Listener,
  ): () => void;
  on<Name extends keyof RmqServerEvents>(event: Name, listener: unknown): () => void {
    return this.runtime.reporter.on(event, listener as RmqServerEvents[Name]);
  }

  /** The amqplib connection that consumes. A reconnect replaces it. */
  unwrap<T>(): T {
    if (!this.link.connection)
      throw new Error('RmqServer is not connected; call unwrap() once its status is connected');
    return this.link.connection.native as T;
  }

  /** Called by Nest. In a hybrid app that has not been initialised, consuming starts once it has. */
  listen(callback: (error?: unknown) => void): void {
    this.lifecycle.listen().then(() => callback(), callback);
  }

  /** Stops taking messages, finishes those it has within `shutdownTimeoutMs`, and disconnects. */
  close(): Promise<void> {
    return this.lifecycle.close();
  }

  override setOnProcessingStartHook(hook: ProcessingStartHook): void {
    const transport = this.transportId ?? Transport.RMQ;
    this.handlers.shared.wrapCall = (delivery, call) =>
      new Promise((resolve) => {
        hook(transport, delivery, async () => {
          const result = call();
          resolve(result);
          await result.catch(() => undefined);
          this.onProcessingEndHook?.(transport, delivery);
        });
      });
  }

  /** @internal Called where Nest would register its controllers with this server. */
  [ATTACH](listeners: unknown): void {
    this.handlers.attach(new MethodBinder(listeners));
  }

  private virtualHost(): string {
    const { settings, producer } = this.runtime;
    if (typeof settings.url === 'function' && !producer.link.connection) {
      throw new TypeError("url is a function, so the virtual host is not known yet; name it, as in definitions('/')");
    }
    return decodeURIComponent(producer.link.address.pathname.slice(1)) || '/';
  }

  private followStatus(): void {
    const { reporter, producer } = this.runtime;
    const isConnected = (): boolean => !!this.link.connection && !!producer.link.connection;
    reporter.on('connect', () => isConnected() && this._status$.next('connected'));
    reporter.on('disconnect', () => this._status$.next('disconnected'));
    reporter.on('blocked', () => this._status$.next('blocked'));
    reporter.on('unblocked', () => this._status$.next('unblocked'));
  }

  private async disconnect(): Promise<void> {
    if (this.link !== this.runtime.producer.link) await this.link.close();
    this._status$.next('disconnected');
  }
}
