import type { MessageInfo } from '../options/handler-options.js';
import type { MessageEvent } from '../telemetry/events.js';
import { NO_HEADERS } from '../wire/message.js';
import type { Headers, Message } from '../wire/message.js';
import { Entry } from './ack-ledger.js';
import type { Verdict } from './ack-ledger.js';
import type { Handler } from './attempt.js';
import type { Subscription } from './subscription.js';

/** One message, held on one channel, from its delivery to its settlement. */
export class Job extends Entry implements MessageInfo {
  /** As first published. */
  exchange = '';
  routingKey = '';
  /** The attempt that runs next, or is running, from 1. */
  attempt = 1;
  /** Deliveries since its last full run that may have ended in a crash. */
  interruptions = 0;
  /** Deliveries that this process itself handed back or saw cut off. */
  excused = 0;
  /** It has waited in the process, so a redelivery would not show its count of attempts. */
  hasWaited = false;

  /** Its body has been decoded and routed, which gives the fields below. */
  isRead = false;
  handler: Handler | undefined = undefined;
  payload: unknown = undefined;
  /** The validated payload, in a batch. */
  member: unknown = undefined;
  /** The pattern of a stock Nest envelope, or else the routing key. */
  pattern = '';
  /** How a caller that waits for an answer wants it. */
  request: 'nest' | 'plain' | undefined = undefined;
  orderKey: string | undefined = undefined;

  constructor(
    public message: Message,
    readonly subscription: Subscription,
  ) {
    super(message.fields.deliveryTag, message.content.length);
  }

  get messageId(): string | undefined {
    return this.message.properties.messageId;
  }

  get headers(): Readonly<Headers> {
    return this.message.properties.headers ?? NO_HEADERS;
  }

  /** False once it has a verdict, or its channel has gone. */
  get isHeld(): boolean {
    return this.state === 'held';
  }

  /** The first verdict wins. Returns whether this was it. */
  settle(verdict: Verdict): boolean {
    return this.subscription.settle(this, verdict);
  }

  describe(queue: string): MessageEvent {
    const { messageId, routingKey, attempt } = this;
    return { queue, handler: this.handler?.settings.name, messageId, routingKey, attempt };
  }
}
