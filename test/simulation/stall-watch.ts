import type { VirtualHost } from '../../lib/testing/memory/virtual-host.js';
import type { Delivery } from './network.js';
import type { Replica, World } from './replica.js';
import type { QueuePlan } from './schedule.js';

const MAX_STALL_MS = 5_000;
/** For the exchanges with the broker before and after a trial, in round trips, and for the watch's own steps. */
const SLACK = { roundTrips: 10, ms: 500 };

/** Notices a queue that has work in a process, and no reason of its own to start none. */
export class StallWatch {
  longestMs = 0;

  private readonly since = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly host: VirtualHost,
  ) {}

  look(replicas: readonly Replica[]): void {
    const { loop, schedule, ledger } = this.world;
    const limitMs = MAX_STALL_MS + SLACK.ms + SLACK.roundTrips * 2 * schedule.latencyMs;
    for (const queue of schedule.queues) {
      const out = [...ledger.unsettled].filter((delivery) => ledger.accountOf(delivery)?.plan.queue === queue);
      for (const replica of replicas) {
        const name = `${queue.name} in ${replica.name}`;
        if (!this.isWaiting(queue, replica, replicas, out)) {
          this.since.delete(name);
          continue;
        }
        // Under a rate limit, the replicas take turns.
        const sharing = queue.options.rateLimit ? replicas : [replica];
        const starts = sharing.map(({ workload }) => workload.lastStartAt.get(queue.name) ?? 0);
        const since = Math.max(this.since.get(name) ?? loop.now, ...starts);
        this.since.set(name, since);
        this.longestMs = Math.max(this.longestMs, loop.now - since);
        if (loop.now - since <= limitMs) continue;
        ledger.violate('stall', `${name} has stood still from ${Math.round(since)} to ${loop.now} ms`);
        this.since.delete(name);
      }
    }
  }

  private isWaiting(queue: QueuePlan, replica: Replica, replicas: readonly Replica[], out: Delivery[]): boolean {
    const { ledger } = this.world;
    const held = out.filter(({ actor, isHeld }) => actor === replica && isHeld);
    const ready = this.host.queues.get(queue.name)?.counts.messageCount;
    // Only one replica is served by an ordered queue, and it may be one that is paused or stopping.
    const isOffered = ready && (!queue.options.orderBy || (!out.length && replicas.every((r) => this.isOn(queue, r))));
    const accounts = held.map((delivery) => ledger.accountOf(delivery)!);
    // An implicated message may have to wait for the trials of others.
    const hasWork = isOffered || accounts.some(({ isImplicated }) => !isImplicated);
    if (!hasWork || !this.isOn(queue, replica)) return false;

    const isRunning = [...replica.workload.running].some(({ account, startedAt }) => {
      const { timeoutMs = Infinity } = account.plan.queue.options;
      return account.plan.queue === queue && this.world.loop.now < startedAt + timeoutMs;
    });
    // A retry waits in the process on an ordered queue, and so does a message whose dedupe key another run has.
    const waitsInPlace =
      queue.options.orderBy &&
      accounts.some(
        ({ failures, runs }) => failures || runs.some((run) => queue.options.dedupe || run.outcome === 'deferred'),
      );
    // There, all that is behind an implicated message waits with it.
    const awaitsTrial = queue.options.orderBy && accounts.some(({ isImplicated }) => isImplicated);
    return !isRunning && !waitsInPlace && !awaitsTrial;
  }

  private isOn({ name }: QueuePlan, replica: Replica): boolean {
    const isUp = replica.hasStarted && replica.stopBy === Infinity && replica.blockedUntil <= this.world.loop.now;
    return (
      isUp &&
      replica.isConnected &&
      replica.consumers.has(name) &&
      !replica.paused.has(name) &&
      replica.consumers.get(name)!.health().state !== 'braked'
    );
  }
}
