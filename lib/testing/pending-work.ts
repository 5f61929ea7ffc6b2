import type { Outboxes } from './outboxes.js';
import { suspectName } from '../wire/format.js';
import type { Apps } from './apps.js';
import type { MessageTracker } from './message-tracker.js';
import type { KitConnection } from './kit-connection.js';
import type { TrackedMessage } from './tracked-message.js';
import type { AppConnections } from './app-connections.js';

/** Tells what is still under way, in lines for a person. None means that nothing is. */
export class PendingWork {
  /** Retries that wait in the process for the kit's clock. */
  localWaits = 0;

  constructor(
    private readonly tracker: MessageTracker,
    private readonly apps: Apps,
    private readonly connections: AppConnections,
    private readonly client: KitConnection,
    private readonly outboxes: Outboxes,
    private readonly hasManualClock: boolean,
  ) {}

  /** All that would happen without the test doing anything. */
  async all(): Promise<string[]> {
    const { activity } = this.tracker;
    const lines = this.inApps();
    if (lines.length) return lines;
    const stalled = this.stalledQueues();
    const consumed = [...this.consumedQueues()].filter((queue) => !stalled.has(queue));
    for (const queue of consumed) {
      // An ordered queue keeps a record in its suspect queue, which nothing consumes.
      const hasSuspects = !this.tracker.orderedQueues.has(queue) && !this.tracker.delayQueues.has(queue);
      for (const name of hasSuspects ? [queue, suspectName(queue)] : [queue]) {
        const count = await this.client.count(name);
        if (count) lines.push(`${name} has ${count} ready for delivery`);
      }
    }
    lines.push(...(await this.outboxes.flush()), ...(await this.inTransit()), ...this.inApps());
    return lines.length || this.tracker.activity === activity ? lines : ['messages keep coming and going'];
  }

  /** What keeps one message from having a fate. */
  async forMessage(messageId: string, queue: string | undefined): Promise<string[]> {
    const unended = (): string[] => {
      const messages = this.tracker
        .withId(messageId)
        .filter((tracked) => queue === undefined || tracked.queue === queue);
      if (messages.length) return messages.filter(({ fate }) => !fate).map((tracked) => tracked.describe());
      return [`no handler${queue === undefined ? '' : ` of ${queue}`} has received message ${messageId}`];
    };
    const lines = unended();
    // The message may still be in an outbox, and so may what its handler has published.
    if (!lines.length || !this.tracker.withId(messageId).length) await this.outboxes.flush();
    if (lines.length) return lines;
    // The note with the reason follows the dead letter.
    const isDead = this.tracker.withId(messageId).some(({ outcome }) => outcome === 'dead-lettered');
    return [...(await this.inTransit()), ...unended(), ...(isDead ? this.unanswered() : [])];
  }

  /** Likely causes of a time-out, which the test has to put right. */
  hints(): string[] {
    const halted = this.apps.queues.filter(([, { state }]) => ['paused', 'braked', 'disabled'].includes(state));
    const waiting = this.localWaits
      ? []
      : this.apps.queues.filter(([, { held, inFlight }]) => held > 0 && inFlight === 0);
    return [
      ...waiting.map(([queue]) => `${queue} has messages that wait to start; rateLimit and batch.waitMs use real time`),
      ...(this.localWaits ? [`${this.localWaits} wait in the process for a retry; move the clock with advance()`] : []),
      ...halted.map(([queue, { state }]) => `${queue} is ${state}`),
      ...(this.apps.servers.length ? [] : ['no app is running; call startWorker(), startHybrid() or watch()']),
    ];
  }

  private async inTransit(): Promise<string[]> {
    const lines: string[] = [];
    for (const [queue, expected] of this.tracker.deadCounts) {
      const count = (await this.client.count(queue)) ?? 0;
      if (count < expected) lines.push(`${queue} has ${count} of ${expected} dead letters`);
    }
    await this.connections.catchUp();
    return lines;
  }

  private inApps(): string[] {
    const { messages } = this.tracker;
    const consumed = this.consumedQueues();
    const stalled = this.stalledQueues();
    const isMoving = ({ queue, held, due, isDelayed }: TrackedMessage): boolean =>
      !stalled.has(queue) && (held > 0 || (due > 0 && consumed.has(queue) && (this.hasManualClock || !isDelayed)));
    const isReconnecting = this.apps.runningServers.some((server) => server.health().publishing === 'disconnected');
    return [
      ...this.apps.queues.flatMap(([queue, { state, inFlight }]) => [
        ...(state === 'starting' || state === 'recovering' ? [`${queue} is ${state}`] : []),
        ...(inFlight && state !== 'stopped' ? [`handlers of ${queue} still running: ${inFlight}`] : []),
      ]),
      ...messages.filter(isMoving).map((tracked) => tracked.describe()),
      ...(isReconnecting ? ['the app is not connected'] : []),
      ...this.unanswered(),
    ];
  }

  private unanswered(): string[] {
    const { unanswered } = this.tracker;
    return unanswered ? [`requests and publishes that await the broker's answer: ${unanswered}`] : [];
  }

  /** Queues whose messages are held for a retry in the process, or behind one. */
  private stalledQueues(): Set<string> {
    if (!this.localWaits) return new Set();
    const { messages, orderedQueues } = this.tracker;
    const holding = messages.filter(({ held }) => held > 0);
    const areAllWaiting = holding.reduce((sum, { held }) => sum + held, 0) <= this.localWaits;
    return new Set(holding.map(({ queue }) => queue).filter((queue) => areAllWaiting || orderedQueues.has(queue)));
  }

  private consumedQueues(): Set<string> {
    const consuming = this.apps.queues.flatMap(([queue, { state }]) => (state === 'consuming' ? [queue] : []));
    return new Set([...consuming, ...(this.apps.runningServers.length ? this.tracker.delayQueues : [])]);
  }
}
