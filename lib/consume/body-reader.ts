import type { HandlerSettings } from '../options/handler-options.js';
import { Router } from '../topology/router.js';
import { decodeBody } from '../wire/body.js';
import type { BodyRules } from '../wire/body.js';
import { isExactEnvelope, resemblesEnvelope } from '../wire/envelope.js';
import type { Envelope } from '../wire/envelope.js';
import type { Origin } from '../wire/history.js';
import { NO_HEADERS } from '../wire/message.js';
import type { Message } from '../wire/message.js';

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

/** Decodes a message and picks its handler, among those of one queue. */
export class BodyReader<Handler extends { readonly settings: HandlerSettings }> {
  private readonly router: Router<Handler>;

  constructor(
    readonly queue: string,
    handlers: readonly Handler[],
    private readonly rules: ReadingRules,
  ) {
    this.router = new Router(handlers);
  }

  /** Never throws. `origin` is where the message was first published. */
  read(message: Message, origin: Origin): Reading<Handler> {
    const { content, properties } = message;
    const pattern = origin.routingKey;
    const handler = this.router.find(origin.exchange, pattern, properties.headers ?? NO_HEADERS);
    const request = handler?.settings.rpc && properties.replyTo ? 'plain' : undefined;
    const bytes = content.length;
    try {
      const payload = decodeBody(content, properties, this.rules);
      const unwrapped = resemblesEnvelope(payload) && this.unwrap(message, origin, payload);
      return unwrapped || { handler, payload, pattern, request, bytes };
    } catch (error) {
      return { handler, payload: undefined, pattern, request, bytes, failure: { error } };
    }
  }

  /** Other JSON can have the same two keys, so the way that the message came must agree. */
  private unwrap({ properties, content }: Message, origin: Origin, envelope: Envelope): Reading<Handler> | undefined {
    const pattern = this.rules.normalizePattern(envelope.pattern);
    const named = this.router.named(pattern);
    const isAddressedAsNestDoes = origin.exchange === '' || origin.routingKey === pattern;
    const isFromNest =
      isAddressedAsNestDoes && isExactEnvelope(envelope, properties) && (named || !properties.contentType);
    // Nest's own server takes the pattern from the body, whoever wrote it and however it came.
    const isForNestHandler = named?.settings.patternKind && (isAddressedAsNestDoes || this.isFreeToFollowBody(origin));
    if (!isFromNest && !isForNestHandler) return undefined;

    const handler = this.router.find(origin.exchange, pattern, properties.headers ?? NO_HEADERS);
    const isCall = envelope.id !== undefined || handler?.settings.rpc;
    const request = !properties.replyTo || !isCall ? undefined : envelope.id === undefined ? 'plain' : 'nest';
    return { handler, payload: envelope.data, pattern, request, bytes: content.length };
  }

  /** A body may not lead a message away from the handler that its routing key names. */
  private isFreeToFollowBody({ routingKey }: Origin): boolean {
    const byKey = this.router.named(routingKey);
    return !byKey || byKey.settings.patternKind !== undefined;
  }
}
