import { SetupError } from '../common/errors.js';
import { show } from '../common/schema.js';
import type { Sender } from '../publish/sender.js';
import { shedToFit } from '../wire/copy.js';
import { DEAD_ARGUMENTS, deadName } from '../wire/format.js';
import { deliveryCountOf } from '../wire/history.js';
import type { Message, Outgoing } from '../wire/message.js';
import { assertSendable } from '../wire/sendable.js';
import { storedCopyOf } from './dead-letter.js';
import { hasRoomForProbe, isLimitedWithin, isProbe, probeQueue, sendProbe } from './limit-probe.js';
import { isForbidden, OperationError } from './operation-error.js';
import { QueueReader } from './queue-reader.js';
import type { Delivery, Receipt } from './queue-reader.js';
import type { Session } from './session.js';

/** Where no limit shows, a dead letter is handed back this often before it is copied. That keeps the probes short. */
const MAX_RETURNS = 20;
/** A probe goes this much further, to leave room for operations that are killed. */
const SPARE_RETURNS = 5;
/** A kill can leave this many dead letters in the queue twice. */
const COPY_WINDOW = 200;

/**
 * Sees that reading a dead-letter queue never runs into its delivery limit. What has been read is either held and handed
 * back, which counts against the limit, or replaced at once by a copy at the back of the queue, which counts from zero.
 */
export class LimitGuard {
  /** From the first copy on, all that follow are copied too, which keeps the order. */
  isCopying = false;

  /** Unset where the queue counts no deliveries, or nothing can be sent to it. */
  private sender: Sender | undefined;
  /** How often a message may be handed back before it is copied. Zero where there is known to be a limit. */
  private harmlessReturns = MAX_RETURNS;
  private highestCount = 0;

  private constructor(private readonly session: Session) {}

  /** Call it before the first message is read. */
  static async open(session: Session, force: boolean): Promise<LimitGuard> {
    const guard = new LimitGuard(session);
    const kind = await kindOf(session, force);
    if (kind !== 'classic') await guard.probeSimilarQueue(kind === 'own');
    return guard;
  }

  get window(): number | undefined {
    return this.isCopying ? COPY_WINDOW : undefined;
  }

  /** Call it with messages that are to stay in the queue. It replaces those that are near the limit by copies. */
  async keep(reader: QueueReader, deliveries: readonly Delivery[]): Promise<void> {
    const { sender } = this;
    if (!sender) return;
    const options = { exempt: true, isWithdrawn: () => !reader.isOpen };
    const sends: Promise<Receipt>[] = [];
    for (const { message, receipt } of deliveries) {
      const count = deliveryCountOf(message);
      const copy = this.isCopying || count >= this.harmlessReturns ? this.copyOf(message) : undefined;
      if (copy) sends.push(sender.send(copy, options).then(() => receipt));
      else this.highestCount = Math.max(this.highestCount, count);
      this.isCopying ||= copy !== undefined;
    }
    const outcomes = await Promise.allSettled(sends);
    await reader.remove(outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? outcome.value : [])));
    await Promise.all(sends);
  }

  /**
   * Closes a reader that has reached the end. A policy can match this one name and no other, so the queue itself is
   * probed now, when a probe can get through. If a limit is near, all are read again and copied.
   */
  async finish(reader: QueueReader): Promise<void> {
    const { sender, session } = this;
    const { broker, deadQueue } = session;
    if (!sender || this.isCopying || this.harmlessReturns === 0 || reader.held === 0) return;
    if (!hasRoomForProbe((await broker.require(deadQueue)).messageCount)) return;
    const probeId = await sendProbe(sender, deadQueue);
    if (probeId === undefined) return;
    const channel = await broker.connection.openChannel();
    const times = Math.min(this.highestCount, MAX_RETURNS) + SPARE_RETURNS;
    const isLimited = await isLimitedWithin(channel, deadQueue, probeId, times);
    await reader.close();
    await channel.close();
    if (isLimited) await this.copyAll();
  }

  /** Measures the limit on an empty queue with a similar name, and learns whether the account may publish. */
  private async probeSimilarQueue(hasOwnArguments: boolean): Promise<void> {
    const { broker, deadQueue } = this.session;
    const queue = probeQueue(deadQueue);
    const [sender, isDeclared] = await Promise.all([
      this.session.sender(),
      hasOwnArguments && broker.declarer.queue(queue).then(() => true, refusalAs(false)),
    ]);
    if (isDeclared) this.session.onClose(() => broker.withChannel((channel) => channel.deleteQueue(queue.name)));
    const probeId = await sendProbe(sender, queue.name);
    if (probeId === undefined) return;
    this.sender = sender;
    const measure = (): Promise<boolean | undefined> =>
      broker
        .withChannel((channel) => isLimitedWithin(channel, queue.name, probeId, MAX_RETURNS + SPARE_RETURNS))
        .catch(refusalAs(undefined));
    const isLimited = !hasOwnArguments || (isDeclared ? await measure() : undefined);
    this.harmlessReturns = isLimited === undefined ? 1 : isLimited ? 0 : MAX_RETURNS;
    this.isCopying = isLimited === true;
  }

  private async copyAll(): Promise<void> {
    const { broker, deadQueue } = this.session;
    const reader = await QueueReader.open(broker.connection, deadQueue);
    this.harmlessReturns = 0;
    try {
      while (reader.seen < reader.total) {
        const page = await reader.nextPage(COPY_WINDOW);
        await this.keep(
          reader,
          page.filter(({ message }) => !isProbe(message)),
        );
      }
    } finally {
      await reader.close();
    }
  }

  /** A copy that leaves something out is made only where the original would otherwise be deleted. */
  private copyOf(message: Message): Outgoing | undefined {
    const { maxHeaderBytes } = this.session.broker.connection;
    const { copy, isExact } = storedCopyOf(message, this.session.deadQueue);
    const fits = fitsIn(copy, maxHeaderBytes);
    if (this.harmlessReturns > 0) return isExact && fits ? copy : undefined;
    return fits ? copy : shedToFit(copy, maxHeaderBytes);
  }
}

/** AMQP shows a queue's arguments only by refusing to declare it with others. */
async function kindOf({ broker, queue, deadQueue }: Session, force: boolean): Promise<'own' | 'classic' | 'other'> {
  const differing = await broker.declarer.queue({ name: deadQueue, arguments: DEAD_ARGUMENTS }).catch(refusalAs(null));
  if (differing === 'x-queue-type') return 'classic';
  if (differing === undefined || (differing === null && deadQueue === deadName(queue))) return 'own';
  if (force) return 'other';
  const doubt =
    differing === null
      ? 'cannot be checked by an account that may not configure it'
      : `has other arguments than this library gives it (first: ${differing})`;
  throw new OperationError(
    'unsafe',
    `The queue ${show(deadQueue)} ${doubt}, so it may have a delivery limit, which counts each look. With "force", ` +
      'each message that is read is replaced by a copy, if the account may publish; that restarts any TTL',
  );
}

function refusalAs<T>(value: T): (error: unknown) => T {
  return (error) => {
    if (error instanceof SetupError || isForbidden(error)) return value;
    throw error;
  };
}

function fitsIn(copy: Outgoing, maxHeaderBytes: number): boolean {
  try {
    return assertSendable(copy) <= maxHeaderBytes;
  } catch {
    return false;
  }
}
