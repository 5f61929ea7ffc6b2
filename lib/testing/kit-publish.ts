import { checkOutgoing } from '../nest/validation/contract-check.js';
import type { PublishOptions } from '../publish/compose.js';
import { Composer } from '../publish/composer.js';
import { unsent } from '../publish/failures.js';
import type { PublishArguments } from '../publish/composer.js';
import type { Outgoing } from '../wire/message.js';

/** The kit publishes at once. A test moves the clock instead. */
export type KitPublishOptions = Omit<PublishOptions, 'delayMs' | 'deliverAt'>;

const composer = new Composer({}, () => Date.now(), checkOutgoing);

/** Checks and encodes as `RmqPublisher` does, without any app's options. */
export async function composeForKit(args: PublishArguments): Promise<Outgoing> {
  const { message, dueAt } = await composer.composeFrom(args);
  if (dueAt === undefined) return message;
  throw unsent(message, 'invalid', 'has a delay, but the kit publishes at once; call advance() first');
}
