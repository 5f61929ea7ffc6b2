import type { Headers, Properties } from '../wire/message.js';

export interface ConnectionEvent {
  /** Consuming and publishing have a connection each. */
  readonly connection: 'consume' | 'publish';
}

export interface MessageEvent {
  readonly queue: string;
  /** Undefined where the message did not get as far as a handler. */
  readonly handler: string | undefined;
  readonly messageId: string | undefined;
  /** As first published. */
  readonly routingKey: string;
  readonly attempt: number;
}

/** A message as it was delivered. */
export interface FailedMessage {
  /** Decoded, and not validated. Undefined where the body was not read, or could not be. */
  readonly payload: unknown;
  readonly body: Buffer;
  readonly headers: Readonly<Headers>;
  readonly properties: Readonly<Properties>;
}

export interface FailureEvent extends MessageEvent {
  /** The error and its causes as one printable line. */
  readonly reason: string;
  readonly error: unknown;
  readonly message: FailedMessage;
}

/** What `RmqServer.on` can listen for. */
export type RmqServerEvents = {
  /** A handler has succeeded. */
  handled: (event: MessageEvent) => void;
  retry: (event: FailureEvent & { readonly delayMs: number }) => void;
  deadLetter: (event: FailureEvent) => void;
  /** A request has failed, and its caller is told. */
  requestFailed: (event: FailureEvent) => void;
  /** A handler has thrown a `DeferError`, and its message comes back after `delayMs`. */
  deferred: (event: FailureEvent & { readonly delayMs: number }) => void;
  /** A broadcast message has failed for good. There are no dead letters for those. */
  dropped: (event: FailureEvent) => void;
  /** A broadcast handler of this process may have missed messages. */
  broadcastGap: (event: { readonly queue: string; readonly handler: string }) => void;
  /** A message that may be killing the process has started or ended a run for which other queues stand still. */
  trial: (event: { readonly queue: string; readonly messageId: string | undefined; readonly isOn: boolean }) => void;
  /** Dedupe has skipped work that was done before. */
  duplicate: (event: MessageEvent) => void;
  connect: (event: ConnectionEvent) => void;
  disconnect: (event: ConnectionEvent & { readonly error: Error }) => void;
  blocked: (event: ConnectionEvent & { readonly reason: string }) => void;
  unblocked: (event: ConnectionEvent) => void;
};

export type EventOf<Name extends keyof RmqServerEvents> = Parameters<RmqServerEvents[Name]>[0];
