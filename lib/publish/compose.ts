import { reasonOf } from '../common/reason.js';
import { MAX_TIMER_MS, problemsWith, rule, whole } from '../common/schema.js';
import { encodeBody } from '../wire/body.js';
import type { Codec } from '../wire/body.js';
import { newMessageId } from '../wire/message-id.js';
import { DIRECT_REPLY_TO, PERSISTENT } from '../wire/message.js';
import type { Headers, Outgoing } from '../wire/message.js';
import { isTable } from '../wire/sendable.js';
import { unsent } from './sender.js';

export interface PublishOptions {
  /** Default: 30 random hex digits. Give the same one again when you repeat a publish that may have arrived. */
  messageId?: string;
  headers?: Headers;
  /** Default true: a message that reaches no queue is an error. */
  mandatory?: boolean;
  /** Default true. */
  persistent?: boolean;
  /** Default: the module's `publishTimeoutMs`. */
  timeoutMs?: number;
  /** Default: by the payload's type. */
  contentType?: string;
  contentEncoding?: string;
  correlationId?: string;
  replyTo?: string;
  /** Milliseconds that the message may wait in a queue. */
  expiration?: number | string;
  priority?: number;
  /** Seconds since 1970. Default: now. */
  timestamp?: number;
  type?: string;
  appId?: string;
  userId?: string;
}

/** What `assertSendable` does not see, or must let through on a copy. */
const OPTION_RULES = Object.entries({
  timeoutMs: whole(1, MAX_TIMER_MS),
  priority: whole(0, 255),
  timestamp: whole(0, Number.MAX_SAFE_INTEGER),
  headers: rule('a plain object', isTable),
  replyTo: rule("a queue's name; RmqClient makes calls over direct reply-to", (name) => name !== DIRECT_REPLY_TO),
});

/** A user's payload and options as a message. Throws a `PublishError` for either that cannot be encoded. */
export function compose(
  exchange: string,
  routingKey: string,
  payload: unknown,
  options: PublishOptions,
  codec?: Codec,
): Outgoing {
  try {
    for (const [name, check] of OPTION_RULES) {
      const value = options[name as keyof PublishOptions];
      if (value !== undefined && !check.accepts(value)) throw new TypeError(problemsWith(value, check, name).join());
    }
    const { body, contentType } = encodeBody(payload, codec);
    return {
      exchange,
      routingKey,
      body,
      mandatory: options.mandatory !== false,
      deliveryMode: options.persistent === false ? 1 : PERSISTENT,
      messageId: options.messageId ?? newMessageId(),
      timestamp: options.timestamp ?? Math.floor(Date.now() / 1_000),
      contentType: options.contentType ?? contentType,
      contentEncoding: options.contentEncoding,
      // Copied, since the caller may change its object while the publish waits.
      headers: options.headers && { ...options.headers },
      correlationId: options.correlationId,
      replyTo: options.replyTo,
      expiration: options.expiration?.toString(),
      priority: options.priority,
      type: options.type,
      appId: options.appId,
      userId: options.userId,
    };
  } catch (error) {
    throw unsent({ exchange, routingKey }, 'invalid', `cannot be encoded: ${reasonOf(error)}`);
  }
}
