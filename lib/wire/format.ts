// The stored format: these names, arguments and headers stay in brokers across upgrades. See docs/stored-format.md.
import { randomBytes } from 'node:crypto';

export type Arguments = Readonly<Record<string, unknown>>;

/** Names both the fanout exchange and, unless `dlx.queue` is set, the queue behind it. */
export const deadName = (queue: string): string => `${queue}.dead`;
export const suspectName = (queue: string): string => `${queue}.suspect`;
export const trialsName = (queue: string): string => `${queue}.trials`;
export const dueName = (queue: string): string => `${queue}.due`;
export const notesName = (queue: string): string => `${queue}.notes`;
export const waitName = (queue: string, ms: number | ''): string => `${queue}.wait.${ms}`;

/** The queue of one broadcast handler in one process. */
export function newBroadcastName(handler: string): string {
  return `warren.broadcast.${handler.replace(/[^\w.-]/g, '_').slice(0, 100)}.${randomBytes(8).toString('hex')}`;
}

/** A queue's name as all replicas have it: a broadcast queue's is without its random end. */
export function sharedNameOf(queue: string): string {
  return queue.replace(/^(warren\.broadcast\..+)\.[\da-f]{16}$/, '$1');
}

/** The broker routes by these headers, or writes them itself. */
export const BROKER_HEADER = /^(B?CC|x-death|x-(first|last)-death-\w+|x-(delivery|acquired)-count)$/;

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
  /** Deliveries that ended before the handler had returned or thrown. */
  interruptions: 'x-warren-interruptions',
  /** When a waiting message may go on, in milliseconds since 1970. */
  dueAt: 'x-warren-due-at',
  /** When `DeferError` first put it off, in milliseconds since 1970. */
  deferredAt: 'x-warren-deferred-at',
  /** It was in a batch that failed, and joins no other. */
  singly: 'x-warren-singly',
  /** What had to be left out for the copy to be sent. */
  shed: 'x-warren-shed',
} as const;

/** The `type` of the record of running messages that an ordered queue keeps in its suspect queue. */
export const START_RECORD_TYPE = 'warren.starts';
/** The same record in format 1, which counts only deaths alone. It is read, and never written. */
export const TRIAL_RECORD_TYPE = 'warren.trials';
/** The `type` of each entry in `<queue>.trials`. */
export const TRIAL_ENTRY_TYPE = 'warren.trial';

export const SINGLE_ACTIVE_CONSUMER = 'x-single-active-consumer';

/** Only a backstop: the library dead-letters a message long before. */
const DELIVERY_LIMIT = 100;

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

export function waitArguments(returnQueue: string, ms: number): Arguments {
  return { ...quorumInto('', returnQueue), 'x-message-ttl': ms };
}

/** Looking at a dead letter counts as a delivery, and -1 means "unlimited" on 4.x but "none" on 3.13. */
export const DEAD_ARGUMENTS: Arguments = { 'x-queue-type': 'quorum', 'x-delivery-limit': 2 ** 31 - 1 };

/** A classic queue, so that reading it counts no delivery. When it is full, its oldest entries go. */
export const TRIALS_ARGUMENTS: Arguments = {
  'x-queue-type': 'classic',
  'x-max-length': 1_000,
  'x-message-ttl': 24 * 3_600_000,
};

/** A broadcast queue outlives a cut of a minute, with time left to connect again. */
export const BROADCAST_ARGUMENTS: Arguments = { 'x-queue-type': 'classic', 'x-expires': 90_000 };

export function isReservedArgument(argument: string): boolean {
  return Object.hasOwn(workArguments(''), argument);
}
