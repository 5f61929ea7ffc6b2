import { Chained } from '../collections/chain.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import { show } from '../common/schema.js';
import type { Message, Outgoing } from '../wire/message.js';

export interface SendOptions {
  readonly timeoutMs?: number;
  /** Bypasses the buffer's limits. For copies and replies, which the prefetch window bounds already. */
  readonly exempt?: boolean;
  /** The broker drops the message from its queue once the time-out has passed. */
  readonly expires?: boolean;
  /** Asked just before sending. True drops the message unsent. */
  isWithdrawn?(): boolean;
  /** Never sent a second time, and told which channel carries it. For calls, whose replies come on that channel. */
  onSent?(channel: object): void;
}

/** A message on its way to a confirm. */
export class Parcel extends Chained {
  /** Its promise is settled. */
  isDone = false;
  /** It has been on a channel that gave no word about it. */
  mayHaveArrived = false;
  wasReturned = false;
  /** It may make the broker close the channel, so nothing else may be unconfirmed there. */
  goesAlone = false;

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
 * The parcel that a returned message belongs to. A return carries no sequence number, so it is matched by content,
 * oldest first. Headers only break a tie, since the broker may rewrite them.
 */
export function senderOf({ fields, properties, content }: Message, parcels: Iterable<Parcel>): Parcel | undefined {
  const isKept = ([name, value]: [string, unknown]): boolean =>
    typeof value === 'object' || arrivesAs(value, properties.headers?.[name]);
  let closest: Parcel | undefined;
  for (const parcel of parcels) {
    const { messageId, routingKey, body, mandatory, headers = {} } = parcel.message;
    if (parcel.wasReturned || !mandatory || !body.equals(content)) continue;
    if (!arrivesAs(messageId, properties.messageId) || !arrivesAs(routingKey, fields.routingKey)) continue;
    if (Object.entries(headers).every(isKept)) return parcel;
    closest ??= parcel;
  }
  return closest;
}

/** UTF-8 replaces half of a surrogate pair, as in a text that was cut short. */
function arrivesAs(sent: unknown, received: unknown): boolean {
  return sent === received || (typeof sent === 'string' && Buffer.from(sent).toString() === received);
}

export function targetOf({ exchange, routingKey }: Pick<Outgoing, 'exchange' | 'routingKey'>): string {
  return exchange === ''
    ? `the queue ${show(routingKey)}`
    : `the exchange ${show(exchange)} with key ${show(routingKey)}`;
}
