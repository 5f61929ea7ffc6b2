import { Chained } from '../collections/chain.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import { bytesFromString, stringFromBytes } from '../wire/byte-string.js';
import type { Message, Outgoing } from '../wire/message.js';
import type { PooledChannel } from './channel-pool.js';
import { targetOf } from './failures.js';
import type { Prerequisite } from './prerequisite.js';

export interface SendOptions {
  readonly timeoutMs?: number;
  /** Outside the buffer's limits. For senders that bound their own work, as a prefetch window does. */
  readonly exempt?: boolean;
  /** The broker drops the message from its queue once the time-out has passed. */
  readonly expires?: boolean;
  /** It fails with its channel, where any other message would be sent again. */
  readonly atMostOnce?: boolean;
  /** Until this is met, the message waits, and so do later ones to its exchange. */
  readonly prerequisite?: Prerequisite;
  /** Asked just before sending. True drops the message unsent. */
  isWithdrawn?(): boolean;
  /** Called each time that the message is written to a channel. */
  onSent?(channel: PooledChannel): void;
}

/** A message on its way to a confirm. */
export class PendingPublish extends Chained {
  /** Its outcome has been reported. */
  isDone = false;
  /** It has been on a channel that neither confirmed nor refused it. */
  mayHaveArrived = false;
  wasReturned = false;
  /** It was unconfirmed when the broker closed a channel, and may have been the cause. */
  isSuspect = false;

  constructor(
    readonly message: Outgoing,
    readonly options: SendOptions,
    readonly deadline: number,
    private readonly onDone: (error?: PublishError) => void,
  ) {
    super();
  }

  finish(error?: PublishError): void {
    if (this.isDone) return;
    this.isDone = true;
    this.onDone(error);
  }

  fail(code: PublishErrorCode, problem: string): void {
    if (this.isDone) return;
    this.finish(new PublishError(code, `The message to ${targetOf(this.message)} ${problem}`, this.mayHaveArrived));
  }
}

/**
 * The publish that a returned message belongs to. A return carries no sequence number, so it is matched by content,
 * oldest first. Headers only break a tie, since the broker may rewrite them.
 */
export function findReturned(
  { fields, properties, content }: Message,
  publishes: Iterable<PendingPublish>,
): PendingPublish | undefined {
  const isKept = ([name, value]: [string, unknown]): boolean =>
    typeof value === 'object' || arrivesAs(value, properties.headers?.[name]);
  let closest: PendingPublish | undefined;
  for (const publish of publishes) {
    const { messageId, routingKey, body, mandatory, headers = {} } = publish.message;
    if (publish.wasReturned || !mandatory || !body.equals(content)) continue;
    if (!arrivesAs(messageId, properties.messageId) || !arrivesAs(routingKey, fields.routingKey)) continue;
    if (Object.entries(headers).every(isKept)) return publish;
    closest ??= publish;
  }
  return closest;
}

/** UTF-8 replaces half of a surrogate pair, as in a text that was cut short. */
function arrivesAs(sent: unknown, received: unknown): boolean {
  return sent === received || (typeof sent === 'string' && stringFromBytes(bytesFromString(sent)) === received);
}
