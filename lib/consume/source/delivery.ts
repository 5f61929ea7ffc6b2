import { performance } from 'node:perf_hooks';
import type { MessageInfo } from '../../options/handler-options.js';
import type { History } from '../../wire/history.js';
import { NO_HEADERS } from '../../wire/message.js';
import type { Headers, Message } from '../../wire/message.js';
import { Entry } from './ack-ledger.js';
import type { Verdict } from './ack-ledger.js';
import type { QueueKind } from './queue-kind.js';

/** What is known of a message's earlier deliveries and runs: its headers, and what this process remembers. */
export interface Past extends History {
  /** It came back in a way that a failed attempt's nack would explain. */
  readonly mayHaveFailed?: boolean;
  /** It has waited in the process, so a redelivery would not show its count of attempts. */
  readonly hasWaited?: boolean;
  /** How often its channel closed while it ran. */
  readonly lostChannels?: number;
  /** Its last run failed together with its channel, and that has yet to be recorded. */
  readonly failure?: Error;
  /** It was in a batch that failed. */
  readonly runsSingly?: boolean;
}

/** The channel that a delivery came on. It is settled there or nowhere. */
export interface Acknowledger {
  readonly kind: QueueKind;
  /** Aborts when the channel has closed. */
  readonly signal: AbortSignal;
  /** The client library's own channel. */
  readonly native: object;
  settle(delivery: Delivery, verdict: Verdict): boolean;
  /** Resolves when the verdicts given so far have reached the queue. */
  verdictsArrived(): Promise<void>;
}

const NO_BYTES = Buffer.alloc(0);

/** One message, held on one channel, from its arrival to its verdict. */
export class Delivery extends Entry implements MessageInfo {
  readonly receivedAt = performance.now();

  constructor(
    public message: Message,
    public past: Past,
    readonly channel: Acknowledger,
  ) {
    super(message.fields.deliveryTag, message.content.length);
  }

  get messageId(): string | undefined {
    return this.message.properties.messageId;
  }

  get headers(): Readonly<Headers> {
    return this.message.properties.headers ?? NO_HEADERS;
  }

  /** As first published. */
  get exchange(): string {
    return this.past.exchange;
  }

  /** As first published. */
  get routingKey(): string {
    return this.past.routingKey;
  }

  /** False once it has a verdict, or its channel has gone. */
  get isHeld(): boolean {
    return this.state === 'held';
  }

  /** It may have been running when a process died. */
  get wasInterrupted(): boolean {
    return this.past.interruptions > 0;
  }

  get hasBody(): boolean {
    return this.message.content !== NO_BYTES;
  }

  /** Frees the body of a delivery that will only go back to the broker. */
  dropBody(): void {
    this.message = { ...this.message, content: NO_BYTES };
  }

  /** The first verdict wins. Returns whether this was it. */
  settle(verdict: Verdict): boolean {
    return this.channel.settle(this, verdict);
  }
}
