import { unwrap } from '../delay/delayed-message.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import { deadName, dueName, HEADER, SINGLE_ACTIVE_CONSUMER, suspectName, waitName } from '../wire/format.js';
import type { Message, Outgoing, Properties } from '../wire/message.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import { TrackedMessage } from './tracked-message.js';
import type { Attempt } from './tracked-message.js';
import type { Verdict } from './unsettled.js';

const NO_ID = '(no id)';

export type PublishResult = 'accepted' | 'failed';

export interface TrackerHost {
  /** The queues that the apps have handlers for just now. */
  handlerQueues(): string[];
  /** Keeps a message in a wait queue until the kit's clock lets it go. Without it, wait queues keep their TTL. */
  startWait: ((tracked: TrackedMessage, waitQueue: string, ms: number) => void) | undefined;
}

/** What has crossed between the apps and the broker, and so where each message is. */
export class MessageTracker {
  /** Rises with everything that happens. */
  activity = 0;
  /** Requests and publishes that the broker has yet to answer. */
  unanswered = 0;
  /** The apps' own publishes that the broker has taken, without copies, records and replies. */
  readonly published: Outgoing[] = [];
  readonly orderedQueues = new Set<string>();
  /** The delay queues that an app has published to. */
  readonly delayQueues = new Set<string>();
  /** The least that each dead-letter queue has ready, once all that is on its way has arrived. */
  readonly deadCounts = new Map<string, number>();

  /** Handlers' queues, by their own names and by those of their suspect and due queues. */
  private readonly workQueues = new Map<string, string>();
  private readonly declaredQueues = new Set<string>();
  private readonly deadQueues = new Map<string, string>();
  private readonly byId = new Map<string, Map<string, TrackedMessage>>();

  constructor(private readonly host: TrackerHost) {}

  get messages(): TrackedMessage[] {
    return [...this.byId.values()].flatMap((byQueue) => [...byQueue.values()]);
  }

  /** One for each queue that it has reached. Passing through a delay queue does not count. */
  withId(messageId: string): TrackedMessage[] {
    const all = [...(this.byId.get(messageId)?.values() ?? [])];
    return all.filter(({ isDelayed, fate }) => !isDelayed || fate?.outcome !== 'acked');
  }

  /** Returns the declaration to send. A wait queue that the kit empties has no TTL. */
  declaring(queue: QueueDeclaration): QueueDeclaration {
    this.declaredQueues.add(queue.name);
    if (queue.arguments[SINGLE_ACTIVE_CONSUMER]) this.orderedQueues.add(queue.name);
    const { 'x-message-ttl': ms, ...untimed } = queue.arguments;
    const isWait = queue.name.endsWith(waitName('', Number(ms))) && untimed['x-dead-letter-exchange'] === '';
    return isWait && this.host.startWait ? { ...queue, arguments: untimed } : queue;
  }

  bound({ source, destination, destinationType }: Binding): void {
    if (destinationType === 'queue' && !this.deadQueues.has(source)) this.deadQueues.set(source, destination);
  }

  /** Returns the function to call with the delivery's verdict. The end of its channel counts as a requeue. */
  delivered(source: string, { properties }: Message): (verdict: Verdict) => void {
    this.activity++;
    if (isBookkeeping(properties)) return () => undefined;
    const queue = this.workQueueOf(source);
    if (queue === undefined) {
      this.countDead(source, -1);
      return (verdict) => this.countDead(source, verdict === 'requeue' ? 1 : 0);
    }
    const tracked = this.track(properties.messageId ?? NO_ID, queue);
    tracked.held++;
    tracked.due = Math.max(0, tracked.due - 1);
    return (verdict) => {
      this.activity++;
      tracked.held--;
      if (verdict === 'requeue') handBack(tracked);
      else if (verdict === 'reject') this.deadLettered(tracked);
      else if (tracked.copied > 0) tracked.copied--;
      else tracked.outcome = 'acked';
    };
  }

  attempted(attempt: Attempt): void {
    this.activity++;
    const byQueue = this.byId.get(attempt.messageId ?? NO_ID);
    byQueue?.get(attempt.queue)?.attempts.push(attempt);
  }

  /** An id that is published again has a new fate. */
  forgetEnded(messageId: string): void {
    for (const { fate } of this.withId(messageId)) if (fate) this.byId.get(messageId)?.delete(fate.queue);
  }

  /** Returns the function to call once it is known what became of an app's publish. */
  publishing(message: Outgoing): (result: PublishResult) => void {
    this.activity++;
    this.unanswered++;
    const conclude = this.followPublish(message);
    return (result) => {
      this.activity++;
      this.unanswered--;
      conclude(result);
    };
  }

  /** Also for what the test itself takes from a queue. */
  countDead(queue: string, change: number): void {
    const count = this.deadCounts.get(queue);
    if (count !== undefined) this.deadCounts.set(queue, count + change);
  }

  private followPublish(message: Outgoing): (result: PublishResult) => void {
    const { messageId = NO_ID } = message;
    const queue = String(message.headers?.[HEADER.queue]);
    const original = this.byId.get(messageId)?.get(queue);
    if (original?.held && isCopyFor(queue, message)) return this.followCopy(original, message, true);
    if (waitMsOf(queue, message) !== undefined && unwrap({ content: message.body, properties: message })) {
      this.delayQueues.add(queue);
      this.forgetEnded(messageId);
      return this.followCopy(this.track(messageId, queue), message, false);
    }
    if (this.isInternal(message)) return () => undefined;
    this.forgetEnded(messageId);
    return (result) => void (result === 'accepted' && this.published.push(message));
  }

  /** A reply, or something for one of the queues that the library keeps beside the handlers' own. */
  private isInternal(message: Outgoing): boolean {
    const { exchange, routingKey } = message;
    if (exchange !== '') return false;
    const isForSideQueue = this.declaredQueues.has(routingKey) && this.workQueueOf(routingKey) !== routingKey;
    return isForSideQueue || isBookkeeping(message) || routingKey.startsWith(DIRECT_REPLY_TO);
  }

  private followCopy(tracked: TrackedMessage, message: Outgoing, isCopy: boolean): (result: PublishResult) => void {
    const { exchange, routingKey } = message;
    const waitMs = waitMsOf(tracked.queue, message);
    const startWait = waitMs === undefined ? undefined : this.host.startWait;
    // Counted before the confirm, which the copy's delivery can overtake.
    const isComingBack = exchange === '' && !startWait;
    if (isComingBack) tracked.due++;
    return (result) => {
      if (result === 'failed') {
        if (isComingBack && tracked.due > 0) tracked.due--;
        return;
      }
      if (isCopy) tracked.copied++;
      if (exchange !== '') this.deadLettered(tracked);
      else startWait?.(tracked, routingKey, waitMs ?? 0);
    };
  }

  private deadLettered(tracked: TrackedMessage): void {
    tracked.outcome = 'dead-lettered';
    const queue = this.deadQueues.get(deadName(tracked.queue));
    if (queue === undefined || this.workQueueOf(queue) !== undefined) return;
    this.deadCounts.set(queue, (this.deadCounts.get(queue) ?? 0) + 1);
  }

  /** Handlers can be added at any time, so an unknown name is looked up again. */
  private workQueueOf(name: string): string | undefined {
    if (this.delayQueues.has(name)) return name;
    for (const queue of this.workQueues.has(name) ? [] : this.host.handlerQueues()) {
      this.workQueues.set(queue, queue).set(suspectName(queue), queue).set(dueName(queue), queue);
    }
    return this.workQueues.get(name);
  }

  private track(messageId: string, queue: string): TrackedMessage {
    const byQueue = this.byId.get(messageId) ?? new Map<string, TrackedMessage>();
    const known = byQueue.get(queue);
    const tracked = known && !known.fate ? known : new TrackedMessage(messageId, queue, this.delayQueues.has(queue));
    this.byId.set(messageId, byQueue.set(queue, tracked));
    return tracked;
  }
}

function handBack(tracked: TrackedMessage): void {
  tracked.due++;
  // If it had been copied, its ack is lost, and the original and the copy are both delivered.
  tracked.copied = Math.min(tracked.copied, tracked.held);
}

/** What the library writes down about messages, such as the notes on dead letters. */
function isBookkeeping({ type }: Properties): boolean {
  return type?.startsWith('warren.') ?? false;
}

function isCopyFor(queue: string, message: Outgoing): boolean {
  const { exchange, routingKey } = message;
  if (exchange !== '') return exchange === deadName(queue);
  return [queue, suspectName(queue), dueName(queue)].includes(routingKey) || waitMsOf(queue, message) !== undefined;
}

function waitMsOf(queue: string, { exchange, routingKey }: Outgoing): number | undefined {
  const stem = waitName(queue, '');
  return exchange === '' && routingKey.startsWith(stem) ? Number(routingKey.slice(stem.length)) : undefined;
}
