// A quorum queue deletes a message that is handed back more often than its delivery limit allows. A policy can set
// that limit, and AMQP shows no policies. So it is measured, by handing back an empty message, the probe.
import { randomUUID } from 'node:crypto';
import type { Channel } from '../broker/driver.js';
import { sleep } from '../common/timing.js';
import type { Sender } from '../publish/sender.js';
import { DEAD_ARGUMENTS } from '../wire/format.js';
import type { Message, Outgoing } from '../wire/message.js';
import type { QueueDeclaration } from '../topology/layout.js';
import { isForbidden } from './operation-error.js';
import { temporaryName } from './queue-lock.js';

const PROBE_TYPE = 'warren.probe';
const PROBE_QUEUE_EXPIRES_MS = 60_000;
const SECOND_LOOK_MS = 50;
/** How many other messages may be ahead of a probe before the measurement gives up. */
const MAX_PASSED = 100;

/** An operation that was killed may have left its probe among the dead letters. */
export function isProbe({ properties, content }: Message): boolean {
  return properties.type === PROBE_TYPE && content.length === 0;
}

/** An empty queue whose name begins and ends as that of `deadQueue`, so that the same policies are likely to match. */
export function probeQueue(deadQueue: string): QueueDeclaration {
  const ending = /[._-]?[^._-]{0,16}$/u.exec(deadQueue)?.[0] ?? '';
  const name = temporaryName(deadQueue, `.probe${ending}`);
  return { name, arguments: { ...DEAD_ARGUMENTS, 'x-expires': PROBE_QUEUE_EXPIRES_MS } };
}

/** Resolves to its id, or to undefined where the account may not publish, or the broker takes nothing now. */
export async function sendProbe(sender: Sender, queue: string): Promise<string | undefined> {
  const { link } = sender;
  const messageId = randomUUID();
  const body = Buffer.alloc(0);
  const probe: Outgoing = { exchange: '', routingKey: queue, body, messageId, type: PROBE_TYPE, mandatory: false };
  const { promise: blocked, resolve } = Promise.withResolvers<undefined>();
  const onBlocked = (): void => resolve(undefined);
  link.once('blocked', onBlocked);
  try {
    if (link.blockedBy !== undefined) return undefined;
    return await Promise.race([sender.send(probe, { exempt: true }).then(() => messageId), blocked]);
  } catch (error) {
    if (isForbidden(error) || (error as { code?: unknown }).code === 'refused') return undefined;
    throw error;
  } finally {
    link.off('blocked', onBlocked);
  }
}

/**
 * Hands the probe back `times` times, then removes it. True means that the queue has deleted it on the way. Other
 * messages that come first stay held on `channel`.
 */
export async function isLimitedWithin(
  channel: Channel,
  queue: string,
  probeId: string,
  times: number,
): Promise<boolean> {
  for (let returns = 0, passed = 0; passed <= MAX_PASSED;) {
    const message = (await channel.get(queue)) ?? (await sleep(SECOND_LOOK_MS).then(() => channel.get(queue)));
    if (!message) return true;
    const tag = message.fields.deliveryTag;
    if (!isProbe(message)) {
      passed++;
    } else if (message.properties.messageId !== probeId) {
      channel.ack(tag, false);
    } else if (returns++ < times) {
      channel.requeue(tag, false);
    } else {
      channel.ack(tag, false);
      break;
    }
  }
  return false;
}

export function hasRoomForProbe(readyMessages: number): boolean {
  return readyMessages <= MAX_PASSED / 2;
}
