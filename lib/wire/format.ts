// The stored format: these names, arguments and headers stay in brokers across upgrades. See docs/stored-format.md.

export type Arguments = Readonly<Record<string, unknown>>;

/** Names both the fanout exchange and, unless `dlx.queue` is set, the queue behind it. */
export const deadName = (queue: string): string => `${queue}.dead`;
export const suspectName = (queue: string): string => `${queue}.suspect`;
export const notesName = (queue: string): string => `${queue}.notes`;
export const waitName = (queue: string, ms: number | ''): string => `${queue}.wait.${ms}`;

export const HEADER = {
  /** The queue that the other headers speak of. They mean nothing in any other. */
  queue: 'x-warren-queue',
  exchange: 'x-warren-exchange',
  routingKey: 'x-warren-routing-key',
  /** Attempts made so far. */
  attempts: 'x-warren-attempts',
  error: 'x-warren-error',
  handler: 'x-warren-handler',
  /** ISO 8601. Only dead letters have it. */
  deadAt: 'x-warren-dead-at',
  /** Deliveries that ended with no word from the handler. */
  interruptions: 'x-warren-interruptions',
  /** When a waiting message may go on, in milliseconds since 1970. */
  dueAt: 'x-warren-due-at',
  /** When `DeferError` first put it off, in milliseconds since 1970. */
  deferredAt: 'x-warren-deferred-at',
  /** What had to be left out for the copy to be sent. */
  shed: 'x-warren-shed',
} as const;

/** The `type` of the one record that an ordered queue keeps in its suspect queue. */
export const TRIAL_RECORD_TYPE = 'warren.trials';

export const SINGLE_ACTIVE_CONSUMER = 'x-single-active-consumer';

/** Only a backstop: a message is taken out of circulation long before. */
export const DELIVERY_LIMIT = 100;

function quorumInto(exchange: string, routingKey: string): Arguments {
  return {
    'x-queue-type': 'quorum',
    'x-dead-letter-exchange': exchange,
    'x-dead-letter-routing-key': routingKey,
    'x-dead-letter-strategy': 'at-least-once',
    // Without it the broker falls back to at-most-once dead-lettering.
    'x-overflow': 'reject-publish',
  };
}

/** For the queue itself and for its suspect queue. */
export function workArguments(queue: string): Arguments {
  return { ...quorumInto(deadName(queue), queue), 'x-delivery-limit': DELIVERY_LIMIT };
}

export function waitArguments(queue: string, ms: number): Arguments {
  return { ...quorumInto('', queue), 'x-message-ttl': ms };
}

/** Looking at a dead letter counts as a delivery, and -1 means "unlimited" on 4.x but "none" on 3.13. */
export const DEAD_ARGUMENTS: Arguments = { 'x-queue-type': 'quorum', 'x-delivery-limit': 2 ** 31 - 1 };

export function isReservedArgument(argument: string): boolean {
  return Object.hasOwn(workArguments(''), argument);
}
