import { isDate } from 'node:util/types';
import { reasonOf } from '../common/reason.js';
import { flag, isRecord, MAX_TIMER_MS, problemsIn, problemsWith, rule, show, whole } from '../common/schema.js';
import type { Rule, Schema } from '../common/schema.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { encodeBody, meansJson } from '../wire/body.js';
import type { Codec } from '../wire/body.js';
import { newMessageId } from '../wire/message-id.js';
import { DIRECT_REPLY_TO, PERSISTENT, TRANSIENT } from '../wire/message.js';
import type { Headers, Outgoing } from '../wire/message.js';
import { isTable } from '../wire/sendable.js';
import { unsent } from './failures.js';
import type { Target } from './failures.js';

export interface PublishOptions {
  /** Default: 30 random hex digits. Give the same one again when you repeat a publish that may have arrived. */
  messageId?: string;
  headers?: Headers;
  /** Whether a message that reaches no queue is an error. Default: the exchange's `mandatory`, or else true. */
  mandatory?: boolean;
  /** Default true, and false for a call. */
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
  /** Publishes it this much later, up to a year. Needs the module's `delayQueue`. */
  delayMs?: number;
  /** The same, as a time. One that has passed means now. */
  deliverAt?: Date;
}

/** A message that is ready to be sent, now or later. */
export interface Publication {
  readonly message: Outgoing;
  /** When it may be published, in milliseconds since 1970. */
  readonly dueAt?: number;
  /** Its contract's exchange, to be declared first. */
  readonly exchange?: ExchangeOptions;
}

export const MAX_DELAY_MS = 366 * 24 * 60 * 60 * 1_000;

/** `assertSendable` judges these on the finished message. */
const property = rule('a string', () => true);

const optionSchema: Schema<PublishOptions> = {
  messageId: property,
  headers: rule('a plain object', isTable),
  mandatory: flag,
  persistent: flag,
  timeoutMs: whole(1, MAX_TIMER_MS),
  contentType: property,
  contentEncoding: property,
  correlationId: property,
  replyTo: rule("a queue's name; RmqClient makes calls over direct reply-to", (name) => name !== DIRECT_REPLY_TO),
  expiration: property,
  priority: whole(0, 255),
  timestamp: whole(0, Number.MAX_SAFE_INTEGER),
  type: property,
  appId: property,
  userId: rule('a string', (value) => typeof value === 'string'),
  delayMs: rule(
    `a number of milliseconds from 0 to ${MAX_DELAY_MS}, which is a year`,
    (value) => typeof value === 'number' && value >= 0 && value <= MAX_DELAY_MS,
  ),
  deliverAt: rule('a valid Date', (value) => isDate(value) && !Number.isNaN(value.getTime())),
};
const optionRules = new Map<string, Rule>(Object.entries(optionSchema));

/** Throws a `PublishError` for options that are no object, or that have a name which is no option. */
export function assertKnownOptions(target: Target, options: unknown): void {
  if (!isRecord(options)) throw unsent(target, 'invalid', `has the options ${show(options)}; give an object`);
  for (const name in options) {
    if (optionRules.has(name)) continue;
    throw unsent(target, 'invalid', `has a wrong option: ${problemsIn({ [name]: undefined }, optionSchema).join()}`);
  }
}

/** A user's payload and options as a message. Throws a `PublishError` for either that cannot be encoded. */
export function compose(
  exchange: string,
  routingKey: string,
  payload: unknown,
  options: PublishOptions,
  codec?: Codec,
  isByContract = false,
): Outgoing {
  try {
    for (const name in options) {
      const value = options[name as keyof PublishOptions];
      const check = value === undefined ? undefined : optionRules.get(name);
      if (check && !check.accepts(value)) throw new TypeError(problemsWith(value, check, name).join());
    }
    const textAsJson = isByContract && typeof payload === 'string' && meansJson(options.contentType);
    const { body, contentType } = encodeBody(payload, codec, textAsJson);
    return {
      exchange,
      routingKey,
      body,
      mandatory: options.mandatory !== false,
      deliveryMode: options.persistent === false ? TRANSIENT : PERSISTENT,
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
