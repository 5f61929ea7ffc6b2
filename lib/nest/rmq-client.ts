import { randomUUID } from 'node:crypto';
import { ClientProxy, RmqRecord } from '@nestjs/microservices';
import type { ReadPacket, RmqRecordOptions, WritePacket } from '@nestjs/microservices';
import { defer, distinctUntilChanged, fromEvent, map, merge, startWith } from 'rxjs';
import type { Observable } from 'rxjs';
import { SetupError } from '../common/errors.js';
import { clientSchema } from '../options/module-options.js';
import type { RmqClientOptions } from '../options/module-options.js';
import { isRecord, problemsIn } from '../common/schema.js';
import { compose } from '../publish/compose.js';
import type { RmqServerEvents } from '../telemetry/events.js';
import { decodeBody } from '../wire/body.js';
import type { ReplyPacket } from '../wire/envelope.js';
import type { Message, Outgoing } from '../wire/message.js';
import { normalizePattern } from './nest-internals.js';
import type { RmqServerStatus } from './rmq-server.js';
import type { Runtime } from './runtime.js';
import { Role } from './tokens.js';

const DEFAULT_TIMEOUT_MS = 30_000;
const PACKET_KEYS = new Set(['id', 'err', 'response', 'isDisposed', 'status']);

type ClientEvents = Pick<RmqServerEvents, 'connect' | 'disconnect' | 'blocked' | 'unblocked'>;

/** A `ClientProxy` in stock Nest's wire format, with confirmed, persistent messages and a time-out on calls. */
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
    const { link } = this.runtime;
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
    const { connection } = this.runtime.link;
    if (!connection) throw new Error('RmqClient is not connected; call unwrap() once its status is connected');
    return connection.native as T;
  }

  protected async dispatchEvent<T>(packet: ReadPacket): Promise<T> {
    const message = this.compose(packet, undefined);
    return this.runtime.dispatch(message, () => this.runtime.sender.send(message)) as Promise<T>;
  }

  protected publish(packet: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    const { caller } = this.runtime;
    const id = randomUUID();
    const onReply = (reply: Message): boolean => {
      const { err, response, isDisposed } = this.packetIn(reply);
      // eslint-disable-next-line @typescript-eslint/only-throw-error -- the caller gets the very object that was sent
      if (err) throw err;
      callback({ response, isDisposed });
      return !!isDisposed;
    };
    const request = this.compose(packet, id);
    this.runtime
      .dispatch(request, () => caller.call(request, this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS, onReply))
      .catch((err: unknown) => callback({ err }));
    return () => caller.cancel(id);
  }

  private compose(packet: ReadPacket, id: string | undefined): Outgoing {
    const { queue, exchange, mandatory } = this.options;
    if (!hasOneTarget(this.options)) {
      throw new SetupError(
        "RmqClient needs either a queue or an exchange; set one in the module's client option, or use to()",
      );
    }
    const { pattern, data, metadata } = packet as { pattern: unknown; data: unknown; metadata?: object };
    const record = data instanceof RmqRecord ? (data as RmqRecord<unknown>) : undefined;
    const given: RmqRecordOptions & { mandatory?: boolean } = record?.options ?? {};
    const copies = given.CC || given.BCC ? { CC: listOf(given.CC), BCC: listOf(given.BCC) } : undefined;
    const parts = [metadata, this.options.headers, given.headers, copies];
    const message = compose(
      exchange ?? '',
      queue ?? normalizePattern(pattern),
      { pattern, data: record ? record.data : data, id },
      {
        mandatory,
        persistent: given.deliveryMode !== 1 && given.deliveryMode !== false,
        ...given,
        headers: parts.some(Boolean) ? (Object.assign({}, ...parts) as Record<string, unknown>) : undefined,
        correlationId: id ?? (given as { correlationId?: string }).correlationId,
      },
    );
    // Nest's client sets none, which is part of how an envelope is told from other JSON.
    message.contentType = given.contentType;
    return message;
  }

  /** A server that is not Nest answers with the bare value. */
  private packetIn({ content, properties }: Message): ReplyPacket {
    const value = decodeBody(content, properties, this.runtime.settings);
    const keys = isRecord(value) ? Object.keys(value) : [];
    const isPacket = keys.every((key) => PACKET_KEYS.has(key)) && keys.some((key) => key !== 'id' && key !== 'status');
    return isPacket ? (value as ReplyPacket) : { response: value, isDisposed: true };
  }
}

function hasOneTarget({ queue, exchange }: RmqClientOptions): boolean {
  return (queue === undefined) !== (exchange === undefined);
}

function listOf(keys: string | string[] | undefined): string[] | undefined {
  return keys === undefined ? undefined : [keys].flat();
}
