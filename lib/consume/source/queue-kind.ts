import type { Counting } from '../../policy/suspicion.js';

/** What can safely be done with the messages of one queue. */
export interface QueueKind {
  readonly counting: Counting;
  /** It has this library's arguments: a reject leads to the dead letters, and a nack back to a handler. */
  readonly mayRefuse: boolean;
  /** It has wait, suspect and dead-letter queues to copy to. */
  readonly hasSideQueues: boolean;
}

export const OWN_QUEUE: QueueKind = { counting: 'exact', mayRefuse: true, hasSideQueues: true };
/** Its arguments are unknown, so it might drop what is refused. */
export const ADOPTED_QUEUE: QueueKind = { counting: 'none', mayRefuse: false, hasSideQueues: true };
/** With `declare: false` the arguments are unknown, but the type is the user's word. */
export const ADOPTED_QUORUM_QUEUE: QueueKind = { ...ADOPTED_QUEUE, counting: 'likely' };
/** A retry leaves it for the main queue, and a dead letter says which queue it belongs to, so both are copies. */
export const SIDE_QUEUE: QueueKind = { ...ADOPTED_QUEUE, counting: 'exact' };
export const BROADCAST_QUEUE: QueueKind = { counting: 'none', mayRefuse: false, hasSideQueues: false };
