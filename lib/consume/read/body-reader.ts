import { PermanentError } from '../../common/errors.js';
import type { HandlerSettings } from '../../options/handler-options.js';
import { Router } from '../../topology/router.js';
import { decodeInflated, inflateBody, jsonIn } from '../../wire/body.js';
import type { BodyRules } from '../../wire/body.js';
import { hasEscapedBytes } from '../../wire/byte-string.js';
import { isExactEnvelope, resemblesEnvelope } from '../../wire/envelope.js';
import type { Envelope } from '../../wire/envelope.js';
import { ccKeysOf } from '../../wire/history.js';
import type { Origin } from '../../wire/history.js';
import { NO_HEADERS } from '../../wire/message.js';
import type { Headers, Message } from '../../wire/message.js';

export interface ReadingRules extends BodyRules {
  /** Nest's own spelling of a pattern as a string. */
  normalizePattern(pattern: unknown): string;
}

/** What a message's body says. */
export interface Reading<Handler> {
  /** Undefined where none matches. */
  readonly handler: Handler | undefined;
  readonly payload: unknown;
  /** The pattern of a stock Nest envelope, or else the routing key. */
  readonly pattern: string;
  /** How a caller that waits for an answer wants it. */
  readonly request: 'nest' | 'plain' | undefined;
  /** The size of the body once it is inflated. */
  readonly bytes: number;
  /** Set where the message cannot be given to its handler. */
  readonly failure?: { readonly error: unknown };
}

interface Recipient {
  readonly settings: HandlerSettings;
  /** Whether a payload that came as text or bytes should be read as JSON. */
  wantsJson?(payload: unknown): boolean;
}

/** Decodes a message and picks its handler, among those of one queue. */
export class BodyReader<Handler extends Recipient> {
  private readonly router: Router<Handler>;
  private readonly hasNestHandlers: boolean;
  /** Takes what is put straight on the queue. Not a stock Nest handler that is bound nowhere: it needs its envelope. */
  private readonly loneHandler: Handler | undefined;

  constructor(
    readonly queue: string,
    handlers: readonly Handler[],
    private readonly rules: ReadingRules,
  ) {
    this.router = new Router(handlers);
    this.hasNestHandlers = handlers.some(isNestHandler);
    const [first] = handlers;
    const isLone = handlers.length === 1 && (!isNestHandler(first) || first?.settings.exchange !== undefined);
    this.loneHandler = isLone ? first : undefined;
  }

  /** Never throws. `origin` is where the message was first published. */
  read(message: Message, origin: Origin): Reading<Handler> {
    const reading = this.readBody(message, origin);
    if (!reading.request || !hasEscapedBytes(message.properties.replyTo)) return reading;
    const error = new PermanentError("replyTo is not UTF-8, so no queue has that name; send a queue's name");
    return { ...reading, request: undefined, failure: { error } };
  }

  private readBody(message: Message, origin: Origin): Reading<Handler> {
    const { content, properties } = message;
    const pattern = origin.routingKey;
    const routed = this.route(origin, properties.headers ?? NO_HEADERS);
    const handler = routed ?? (origin.exchange === '' ? this.loneHandler : undefined);
    const request = handler?.settings.rpc && properties.replyTo ? 'plain' : undefined;
    let bytes = content.length;
    try {
      const body = inflateBody(content, properties, this.rules);
      bytes = body.length;
      const payload = decodeInflated(body, properties, this.rules);
      const isUnparsed = typeof payload === 'string' || payload === body;
      const wantsJson = isUnparsed && handler?.wantsJson?.(payload);
      const mayHoldJson = wantsJson || (isUnparsed && this.looksInto(origin, routed));
      const json = mayHoldJson ? jsonIn(payload as string | Buffer, this.rules) : payload;
      const unwrapped = resemblesEnvelope(json) && this.unwrap(message, origin, json, routed, bytes);
      return unwrapped || { handler, payload: (wantsJson && json) || payload, pattern, request, bytes };
    } catch (error) {
      return { handler, payload: undefined, pattern, request, bytes, failure: { error } };
    }
  }

  /** A message that `CC` brought here still has its first key. */
  private route({ exchange, routingKey }: Origin, headers: Headers): Handler | undefined {
    const { router } = this;
    const byFirstKey = router.find(exchange, routingKey, headers);
    if (!router.hasKeys || byFirstKey?.settings.routingKeys.length) return byFirstKey;
    const key = ccKeysOf(headers, this.queue).find((candidate) => router.named(candidate));
    return key === undefined ? byFirstKey : router.find(exchange, key, headers);
  }

  /** Whether text or bytes may hold an envelope. Nest's own server reads every body as JSON, whatever its type. */
  private looksInto(origin: Origin, routed: Handler | undefined): boolean {
    return !routed || (this.hasNestHandlers && this.isFreeToFollowBody(origin));
  }

  /** Other JSON can have the same keys, so the way that the message came must agree. */
  private unwrap(
    { properties }: Message,
    origin: Origin,
    envelope: Envelope,
    routed: Handler | undefined,
    bytes: number,
  ): Reading<Handler> | undefined {
    const pattern = this.rules.normalizePattern(envelope.pattern);
    const named = this.router.named(pattern);
    const isAddressedAsNestDoes = origin.exchange === '' || origin.routingKey === pattern;
    const isFromNest =
      isAddressedAsNestDoes && isExactEnvelope(envelope, properties) && (named || !routed || !properties.contentType);
    // Nest's own server takes the pattern from the body, whoever wrote it and however it came.
    const isForNestHandler = isNestHandler(named) && (isAddressedAsNestDoes || this.isFreeToFollowBody(origin));
    if (!isFromNest && !isForNestHandler) return undefined;

    const handler = this.router.find(origin.exchange, pattern, properties.headers ?? NO_HEADERS);
    const isCall = envelope.id !== undefined || handler?.settings.rpc;
    const request = !properties.replyTo || !isCall ? undefined : envelope.id === undefined ? 'plain' : 'nest';
    return { handler, payload: envelope.data, pattern, request, bytes };
  }

  /** A body may not lead a message away from the handler that its routing key names. */
  private isFreeToFollowBody({ routingKey }: Origin): boolean {
    const byKey = this.router.named(routingKey);
    return !byKey || isNestHandler(byKey);
  }
}

/** Whether it is an `@EventPattern` or a `@MessagePattern`. */
function isNestHandler(handler: { readonly settings: HandlerSettings } | undefined): boolean {
  return handler?.settings.patternKind !== undefined;
}
