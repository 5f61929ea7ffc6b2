// Queues that hold facts about messages, never messages. They are classic queues, which count no deliveries, so no
// delivery limit can delete what is read from them. When one is full, its oldest entries go.
import type { QueueDeclaration } from '../topology/layout.js';
import { notesName } from '../wire/format.js';

const BOUNDED = { 'x-queue-type': 'classic', 'x-overflow': 'drop-head' };

export function notesQueue(queue: string): QueueDeclaration {
  return { name: notesName(queue), arguments: { ...BOUNDED, 'x-max-length-bytes': 64 * 1024 * 1024 } };
}

/** Names the wait queues whose steps are not on the ladder, since AMQP cannot list queues. */
export function waitIndexQueue(queue: string): QueueDeclaration {
  return { name: `${queue}.waits`, arguments: { ...BOUNDED, 'x-max-length': 32 } };
}
