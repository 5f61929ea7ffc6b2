// Queues that hold facts about messages, never messages. They are classic queues, which count no deliveries, so no
// delivery limit can delete what is read from them. When one is full, its oldest entries go.
import type { Declarer } from '../broker/declarer.js';
import { PublishError } from '../common/errors.js';
import type { Sender } from '../publish/sender.js';
import type { QueueDeclaration } from '../topology/layout.js';
import { notesName } from '../wire/format.js';
import type { Outgoing } from '../wire/message.js';

const BOUNDED = { 'x-queue-type': 'classic', 'x-overflow': 'drop-head' };

export function notesQueue(queue: string): QueueDeclaration {
  return { name: notesName(queue), arguments: { ...BOUNDED, 'x-max-length-bytes': 64 * 1024 * 1024 } };
}

/** Names the wait queues whose steps are not on the ladder, since AMQP cannot list queues. */
export function waitIndexQueue(queue: string): QueueDeclaration {
  return { name: `${queue}.waits`, arguments: { ...BOUNDED, 'x-max-length': 32 } };
}

/** With a `declarer`, a side queue is declared when a message finds it missing. */
export async function sendToSideQueue(
  sender: Sender,
  message: Outgoing,
  queue: QueueDeclaration,
  declarer: Declarer | undefined,
): Promise<void> {
  try {
    await sender.send(message, { exempt: true });
  } catch (error) {
    if (!(declarer && error instanceof PublishError && error.code === 'unroutable')) throw error;
    await declarer.queue(queue);
    await sender.send(message, { exempt: true });
  }
}
