import type { RmqServer } from '../nest/rmq-server.js';
import { suspectName } from '../wire/format.js';
import type { Apps } from './apps.js';
import type { Journal } from './journal.js';
import type { Outsider } from './outsider.js';
import type { Trail } from './trail.js';
import type { Wiretap } from './wiretap.js';

type QueueHealth = ReturnType<RmqServer['health']>['queues'][string];

/** Tells what is still under way, in lines for a person. None means that nothing is. */
export class Backlog {
  /** Retries that wait in the process for the kit's clock. */
  holds = 0;

  constructor(
    private readonly journal: Journal,
    private readonly apps: Apps,
    private readonly wiretap: Wiretap,
    private readonly outsider: Outsider,
  ) {}

  /** All that would happen without the test doing anything. */
  async ofAll(): Promise<string[]> {
    const { activity } = this.journal;
    const lines = this.inApps();
    if (lines.length) return lines;
    const stalled = this.stalledQueues();
    const consumed = [...this.consumedQueues()].filter((queue) => !stalled.has(queue));
    for (const queue of consumed) {
      // An ordered queue keeps a record in its suspect queue, which nothing consumes.
      for (const name of this.journal.orderedQueues.has(queue) ? [queue] : [queue, suspectName(queue)]) {
        const count = await this.outsider.count(name);
        if (count) lines.push(`${name} has ${count} ready for delivery`);
      }
    }
    lines.push(...(await this.inTransit()), ...this.inApps());
    return lines.length || this.journal.activity === activity ? lines : ['messages keep coming and going'];
  }

  /** What keeps one message from having a fate. */
  async ofMessage(messageId: string, queue: string | undefined): Promise<string[]> {
    const unended = (): string[] => {
      const trails = this.journal.trailsOf(messageId).filter((trail) => queue === undefined || trail.queue === queue);
      if (trails.length) return trails.filter(({ fate }) => !fate).map((trail) => trail.describe());
      return [`no handler${queue === undefined ? '' : ` of ${queue}`} has received message ${messageId}`];
    };
    const lines = unended();
    return lines.length ? lines : [...(await this.inTransit()), ...unended()];
  }

  /** What stands still until the test acts. */
  resting(): string[] {
    const halted = this.queueHealths().filter(([, { state }]) => state === 'paused' || state === 'braked');
    return [
      ...(this.holds ? [`${this.holds} wait in the process for a retry; move the clock with advance()`] : []),
      ...halted.map(([queue, { state }]) => `${queue} is ${state}`),
      ...(this.apps.servers.length ? [] : ['no app is running; call startWorker(), startHybrid() or watch()']),
    ];
  }

  private async inTransit(): Promise<string[]> {
    const lines: string[] = [];
    for (const [queue, expected] of this.journal.deadCounts) {
      const count = (await this.outsider.count(queue)) ?? 0;
      if (count < expected) lines.push(`${queue} has ${count} of ${expected} dead letters`);
    }
    await this.wiretap.catchUp();
    return lines;
  }

  private inApps(): string[] {
    const { trails, unanswered } = this.journal;
    const consumed = this.consumedQueues();
    const stalled = this.stalledQueues();
    const isMoving = ({ queue, held, due }: Trail): boolean =>
      !stalled.has(queue) && (held > 0 || (due > 0 && consumed.has(queue)));
    const isReconnecting = this.apps.servers.some((server) => {
      const { publishing, queues } = server.health();
      return publishing === 'disconnected' && Object.values(queues).some(({ state }) => state !== 'stopped');
    });
    return [
      ...this.queueHealths().flatMap(([queue, { state, inFlight }]) => [
        ...(state === 'starting' || state === 'recovering' ? [`${queue} is ${state}`] : []),
        ...(inFlight && state !== 'stopped' ? [`handlers of ${queue} still running: ${inFlight}`] : []),
      ]),
      ...trails.filter(isMoving).map((trail) => trail.describe()),
      ...(isReconnecting ? ['the app is not connected'] : []),
      ...(unanswered ? [`requests and publishes that await the broker's answer: ${unanswered}`] : []),
    ];
  }

  /** Queues whose messages are held for a retry in the process, or behind one. */
  private stalledQueues(): Set<string> {
    if (!this.holds) return new Set();
    const { trails, orderedQueues } = this.journal;
    const holding = trails.filter(({ held }) => held > 0);
    const areAllWaiting = holding.reduce((sum, { held }) => sum + held, 0) <= this.holds;
    return new Set(holding.map(({ queue }) => queue).filter((queue) => areAllWaiting || orderedQueues.has(queue)));
  }

  private consumedQueues(): Set<string> {
    return new Set(this.queueHealths().flatMap(([queue, { state }]) => (state === 'consuming' ? [queue] : [])));
  }

  private queueHealths(): [string, QueueHealth][] {
    return this.apps.servers.flatMap((server) => Object.entries(server.health().queues));
  }
}
