import type { VirtualHost } from '../../lib/testing/memory/virtual-host.js';
import type { Replica, World } from './replica.js';

export const BROADCAST_EXCHANGE = 'news';
/** Long enough for a cut, a trial and a blocked event loop in a row. */
const HEARD_WITHIN_MS = 20_000;

/** Checks that each replica which stays up gets each broadcast, and that a stopped one leaves no queue. */
export class BroadcastWatch {
  /** The time of the last check that is still to come. */
  busyUntil = 0;

  constructor(
    private readonly world: World,
    private readonly host: VirtualHost,
  ) {}

  publish(id: string, replicas: readonly Replica[]): void {
    const { loop, ledger } = this.world;
    const properties = { messageId: id, contentType: 'text/plain', headers: {} };
    const listening = replicas.filter(({ hasStarted }) => hasStarted);
    this.host.publish({ exchange: BROADCAST_EXCHANGE, routingKey: id, content: Buffer.from(id), properties }, [id]);
    this.busyUntil = loop.now + HEARD_WITHIN_MS;
    loop.after(HEARD_WITHIN_MS, () => {
      for (const { name, isAlive, stopBy, workload, blockedUntil } of listening) {
        const wasUp = isAlive && stopBy === Infinity && !blockedUntil;
        if (wasUp && !workload.heard.has(id)) ledger.violate('broadcast', `${name} did not get ${id}`);
      }
    });
  }

  onExit({ name, broadcastQueue = '' }: Replica): void {
    const { loop, ledger, schedule } = this.world;
    if (schedule.profile !== 'graceful') return;
    // Its last frames are still on their way.
    loop.after(
      1_000,
      () => this.host.queues.has(broadcastQueue) && ledger.violate('broadcast', `${name} left its queue`),
    );
  }
}
