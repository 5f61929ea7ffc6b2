import { randomUUID } from 'node:crypto';
import { ClientProxy, RmqRecord } from '@nestjs/microservices';
import type { ReadPacket, WritePacket } from '@nestjs/microservices';
import { defer, distinctUntilChanged, fromEvent, map, merge, mergeMap, Observable, startWith } from 'rxjs';
import { PublishError, SetupError } from '../common/errors.js';
import { problemsIn, show } from '../common/schema.js';
import { isContract } from '../contract/define-message.js';
import type { InputOf, MessageContract, MessageSchema, OutputOf } from '../contract/define-message.js';
import { clientSchema } from '../options/module-options.js';
import type { RmqClientOptions } from '../options/module-options.js';
import type { Publication, PublishOptions } from '../publish/compose.js';
import { bareReplyIn, packetIn } from '../publish/replies.js';
import type { RmqServerEvents } from '../telemetry/events.js';
import type { Message } from '../wire/message.js';
import { normalizePattern } from './nest-internals.js';
import { publishOptionsOf } from './record-options.js';
import type { RmqServerStatus } from './rmq-server.js';
import type { Runtime } from './runtime.js';
import { Role } from './tokens.js';
import { checkReply } from './validation/contract-check.js';

const DEFAULT_TIMEOUT_MS = 30_000;

/** Anything but a contract, so that a payload which does not fit its contract is a compile error. */
type Pattern = string | number | Record<string, unknown> | (object & { schema?: never });
type Data<Schema> = InputOf<Schema> | RmqRecord<InputOf<Schema>>;
type Packet = ReadPacket<unknown> & { metadata?: object };

type ClientEvents = Pick<RmqServerEvents, 'connect' | 'disconnect' | 'blocked' | 'unblocked'>;

/** A `ClientProxy` in stock Nest's wire format, with confirmed messages and a time-out on calls. */
@Role('client')
export class RmqClient extends ClientProxy<ClientEvents, RmqServerStatus> {
  constructor(
    private readonly runtime: Runtime,
    private readonly options: RmqClientOptions = {},
  ) {
    super();
  }

  /** A client for another queue or exchange, on the same connection. It inherits no options. */
  to(options: RmqClientOptions): RmqClient {
    const problems = problemsIn(options, clientSchema);
    if (!hasOneTarget(options)) problems.push('set either queue or exchange');
    if (problems.length) throw SetupError.listing('RmqClient.to got wrong options:', problems);
    return new RmqClient(this.runtime, options);
  }

  override get status(): Observable<RmqServerStatus> {
    const { link } = this.runtime.producer;
    const statuses = {
      connect: 'connected',
      disconnect: 'disconnected',
      blocked: 'blocked',
      unblocked: 'unblocked',
    } as const;
    const changes = Object.entries(statuses).map(([event, status]) => fromEvent(link, event).pipe(map(() => status)));
    const current = (): RmqServerStatus => (link.connection ? 'connected' : 'disconnected');
    return defer(() => merge(...changes).pipe(startWith(current()), distinctUntilChanged()));
  }

  override on<Name extends keyof ClientEvents, Listener extends ClientEvents[Name] = ClientEvents[Name]>(
    event: Name,
    listener: Listener,
  ): void {
    this.runtime.reporter.on(event, (change: { connection: string }) =>
      change.connection === 'publish' ? listener(change as never) : undefined,
    );
  }

  connect(): Promise<void> {
    return this.runtime.start();
  }

  /** Does nothing: the connection belongs to the module, and closes with the app. */
  close(): void {}

  /** The amqplib connection that publishes. A reconnect replaces it. */
  unwrap<T>(): T {
    const { connection } = this.runtime.producer.link;
    if (!connection) throw new Error('RmqClient is not connected; call unwrap() once its status is connected');
    return connection.native as T;
  }

  /** Calls a handler. By contract, the request and its reply are checked, and cross the wire as plain JSON. */
  override send<Schema extends MessageSchema, Reply extends MessageSchema>(
    contract: MessageContract<Schema, Reply>,
    data: Data<Schema>,
  ): Observable<OutputOf<Reply>>;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in ClientProxy
  override send<Result = any, Input = any>(pattern: Pattern, data: Input): Observable<Result>;
  override send(pattern: unknown, given: unknown): Observable<unknown> {
    const data = dataOf(pattern, given);
    if (pattern === undefined || pattern === null || data === undefined || data === null)
      return super.send(pattern, data);
    // Nest's own `send` awaits `connect` through three more operators, and the producer waits for that by itself.
    const replies = new Observable<unknown>((observer) =>
      this.publish(this.packetOf(pattern, data), this.createObserver(observer)),
    );
    if (!isContract(pattern)) return replies;
    const { reply } = pattern;
    return reply ? replies.pipe(mergeMap((value) => this.checkedReply(pattern.routingKey, reply, value))) : replies;
  }

  /** Publishes an event at once, and completes on the broker's confirm. */
  override emit<Schema extends MessageSchema>(contract: MessageContract<Schema>, data: Data<Schema>): Observable<void>;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in ClientProxy
  override emit<Result = any, Input = any>(pattern: Pattern, data: Input): Observable<Result>;
  override emit(pattern: unknown, data: unknown): Observable<unknown> {
    return super.emit(pattern, dataOf(pattern, data));
  }

  protected async dispatchEvent<T>(packet: Packet): Promise<T> {
    const options = this.optionsFor(packet);
    const composed = this.compose(packet, options, undefined);
    const publication = composed instanceof Promise ? await composed : composed;
    return this.runtime.producer.send(publication, { timeoutMs: options.timeoutMs }) as Promise<T>;
  }

  protected publish(packet: Packet, callback: (packet: WritePacket) => void): () => void {
    const { producer, settings } = this.runtime;
    const pattern: unknown = packet.pattern;
    const read = isContract(pattern) ? bareReplyIn : packetIn;
    if (isContract(pattern) && !pattern.reply) {
      throw new SetupError(`The contract of ${show(pattern.routingKey)} has no reply; give it one, or use emit`);
    }
    const options = this.optionsFor(packet);
    // A request is never sent twice, expires, and fails with its channel, so writing it to disk gains nothing.
    options.persistent ??= false;
    options.correlationId = randomUUID();
    const request = this.compose(packet, options, options.correlationId);
    return producer.call(request, options.timeoutMs ?? this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS, {
      onReply: (reply: Message): boolean => {
        const { err, response, isDisposed } = read(reply, settings);
        // eslint-disable-next-line @typescript-eslint/only-throw-error -- the caller gets the very object that was sent
        if (err) throw err;
        callback({ response, isDisposed });
        return !!isDisposed;
      },
      onEnd: (err) => err && callback({ err }),
    });
  }

  /** Does not throw a `PermanentError`, which would dead-letter the message of a handler that made the call. */
  private async checkedReply(routingKey: string, schema: MessageSchema, value: unknown): Promise<unknown> {
    try {
      return await checkReply(schema, value, this.runtime.settings);
    } catch (error) {
      const problem = `The reply to ${show(routingKey)} does not fit its contract: ${(error as Error).message}`;
      throw new PublishError('invalid', problem, true);
    }
  }

  /** Nest 12 has a hook that adds `metadata` to each packet. */
  private packetOf(pattern: unknown, data: unknown): Packet {
    const { createPacket } = this as unknown as { createPacket?: unknown };
    return typeof createPacket === 'function' ? (createPacket.call(this, pattern, data) as Packet) : { pattern, data };
  }

  /** A new object, for the caller to complete. */
  private optionsFor({ data, metadata }: Packet): PublishOptions {
    const { mandatory, headers } = this.options;
    const options = data instanceof RmqRecord ? publishOptionsOf(data.options) : {};
    options.mandatory ??= mandatory;
    if (metadata || headers) options.headers = { ...metadata, ...headers, ...options.headers };
    return options;
  }

  /** `id` is set for a call. */
  private compose(packet: Packet, options: PublishOptions, id: string | undefined): Publication | Promise<Publication> {
    const { composer } = this.runtime.producer;
    const pattern: unknown = packet.pattern;
    const data: unknown = packet.data instanceof RmqRecord ? packet.data.data : packet.data;
    if (isContract(pattern)) return composer.composeFor(pattern, data, options);
    if (!hasOneTarget(this.options)) {
      throw new SetupError(
        "RmqClient needs either a queue or an exchange; set one in the module's client option, or use to()",
      );
    }
    const { queue, exchange = '' } = this.options;
    const target = { exchange, routingKey: queue ?? normalizePattern(pattern) };
    const publication = composer.compose(target, { pattern, data, id }, options, 'envelope');
    // Nest's client sets none, which is part of how an envelope is told from other JSON.
    publication.message.contentType = options.contentType;
    return publication;
  }
}

/** Nest refuses `null`, which a contract may allow. */
function dataOf(pattern: unknown, data: unknown): unknown {
  return data === null && isContract(pattern) ? new RmqRecord(null) : data;
}

function hasOneTarget({ queue, exchange }: RmqClientOptions): boolean {
  return (queue === undefined) !== (exchange === undefined);
}
