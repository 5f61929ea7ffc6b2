import { deadName, SINGLE_ACTIVE_CONSUMER, suspectName, TRIAL_RECORD_TYPE, waitName } from '../wire/format.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Message, Outgoing } from '../wire/message.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import { Trail } from './trail.js';
import type { Attempt } from './trail.js';
import type { Verdict } from './unsettled.js';

const NO_ID = '(no id)';

export type PublishResult = 'accepted' | 'failed';

/** Keeps the message of `trail` in a wait queue until the clock lets it go. */
export type Parking = (trail: Trail, waitQueue: string, ms: number) => void;

/** What has crossed between the apps and the broker, and so where each message is. */
export class Journal {
  /** Rises with everything that happens. */
  activity = 0;
  /** Requests and publishes that the broker has yet to answer. */
  unanswered = 0;
  /** The apps' own publishes that the broker has taken, without copies and replies. */
  readonly published: Outgoing[] = [];
  readonly orderedQueues = new Set<string>();
  /** The least that each dead-letter queue has ready, once all that is on its way has arrived. */
  readonly deadCounts = new Map<string, number>();

  /** Handlers' queues, by their own names and by those of their suspect queues. */
  private readonly workQueues = new Map<string, string>();
  private readonly deadQueues = new Map<string, string>();
  private readonly trailsById = new Map<string, Map<string, Trail>>();

  /** Without `park`, wait queues run on the broker's own time. */
  constructor(private readonly park: Parking | undefined) {}

  get trails(): Trail[] {
    return [...this.trailsById.values()].flatMap((byQueue) => [...byQueue.values()]);
  }

  trailsOf(messageId: string): Trail[] {
    return [...(this.trailsById.get(messageId)?.values() ?? [])];
  }

  follow(queue: string): void {
    this.workQueues.set(queue, queue).set(suspectName(queue), queue);
  }

  /** Returns the declaration to send. A wait queue that the kit empties has no TTL. */
  declaring(queue: QueueDeclaration): QueueDeclaration {
    if (queue.arguments[SINGLE_ACTIVE_CONSUMER]) this.orderedQueues.add(queue.name);
    const { 'x-message-ttl': ms, ...untimed } = queue.arguments;
    const isWait = queue.name === waitName(String(untimed['x-dead-letter-routing-key']), Number(ms));
    return isWait && this.park ? { name: queue.name, arguments: untimed } : queue;
  }

  bound({ source, destination, destinationType }: Binding): void {
    if (destinationType === 'queue' && !this.deadQueues.has(source)) this.deadQueues.set(source, destination);
  }

  /** Returns the function to call with the delivery's verdict. The end of its channel counts as a requeue. */
  delivered(source: string, { properties }: Message): (verdict: Verdict) => void {
    this.activity++;
    const { messageId = NO_ID, type } = properties;
    if (type === TRIAL_RECORD_TYPE) return () => undefined;
    const queue = this.workQueues.get(source);
    if (queue === undefined) {
      this.countDead(source, -1);
      return (verdict) => this.countDead(source, verdict === 'requeue' ? 1 : 0);
    }
    const trail = this.openTrail(messageId, queue);
    trail.held++;
    trail.due = Math.max(0, trail.due - 1);
    return (verdict) => {
      this.activity++;
      trail.held--;
      if (verdict === 'requeue') handBack(trail);
      else if (verdict === 'reject') this.bury(trail);
      else if (trail.moves > 0) trail.moves--;
      else trail.outcome = 'acked';
    };
  }

  attempted(attempt: Attempt): void {
    this.activity++;
    this.trailsById
      .get(attempt.messageId ?? NO_ID)
      ?.get(attempt.queue)
      ?.attempts.push(attempt);
  }

  /** An id that is published again has a new fate. */
  forgetEnded(messageId: string): void {
    for (const { fate } of this.trailsOf(messageId)) if (fate) this.trailsById.get(messageId)?.delete(fate.queue);
  }

  /** Returns the function to call once it is known what became of an app's publish. */
  publishing(message: Outgoing): (result: PublishResult) => void {
    this.activity++;
    this.unanswered++;
    const { messageId = NO_ID } = message;
    const copied = this.trailsOf(messageId).find((trail) => trail.held > 0 && isCopyFor(trail.queue, message));
    if (!copied) this.forgetEnded(messageId);
    const conclude = copied ? this.copying(copied, message) : (result: PublishResult) => this.record(message, result);
    return (result) => {
      this.activity++;
      this.unanswered--;
      conclude(result);
    };
  }

  private record(message: Outgoing, result: PublishResult): void {
    const isInternal = message.routingKey.startsWith(DIRECT_REPLY_TO) || message.type === TRIAL_RECORD_TYPE;
    if (result === 'accepted' && !isInternal) this.published.push(message);
  }

  private copying(trail: Trail, { exchange, routingKey }: Outgoing): (result: PublishResult) => void {
    const waitMs = exchange === '' ? waitMsOf(trail.queue, routingKey) : undefined;
    const park = waitMs === undefined ? undefined : this.park;
    // Counted before the confirm, which the copy's delivery can overtake.
    const isComingBack = exchange === '' && !park;
    if (isComingBack) trail.due++;
    return (result) => {
      if (result === 'failed') {
        if (isComingBack && trail.due > 0) trail.due--;
        return;
      }
      trail.moves++;
      if (exchange !== '') this.bury(trail);
      else park?.(trail, routingKey, waitMs ?? 0);
    };
  }

  private bury(trail: Trail): void {
    trail.outcome = 'dead-lettered';
    const queue = this.deadQueues.get(deadName(trail.queue));
    if (queue === undefined || this.workQueues.has(queue)) return;
    this.deadCounts.set(queue, (this.deadCounts.get(queue) ?? 0) + 1);
  }

  /** Also for what the test itself takes from a queue. */
  countDead(queue: string, change: number): void {
    const count = this.deadCounts.get(queue);
    if (count !== undefined) this.deadCounts.set(queue, count + change);
  }

  private openTrail(messageId: string, queue: string): Trail {
    const byQueue = this.trailsById.get(messageId) ?? new Map<string, Trail>();
    const known = byQueue.get(queue);
    const trail = known && !known.fate ? known : new Trail(messageId, queue);
    this.trailsById.set(messageId, byQueue.set(queue, trail));
    return trail;
  }
}

function handBack(trail: Trail): void {
  trail.due++;
  // Where a copy was made, its original's ack is lost, and the two now go their own ways.
  trail.moves = Math.min(trail.moves, trail.held);
}

function isCopyFor(queue: string, { exchange, routingKey }: Outgoing): boolean {
  if (exchange !== '') return exchange === deadName(queue);
  return routingKey === queue || routingKey === suspectName(queue) || waitMsOf(queue, routingKey) !== undefined;
}

function waitMsOf(queue: string, name: string): number | undefined {
  const stem = waitName(queue, '');
  return name.startsWith(stem) ? Number(name.slice(stem.length)) : undefined;
}
