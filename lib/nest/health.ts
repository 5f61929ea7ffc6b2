import type { Link } from '../broker/link.js';
import { reasonOf } from '../common/reason.js';
import type { QueueHealth, QueueState, Registry } from '../consume/registry.js';
import type { OutboxHealth } from '../outbox/relay.js';
import type { Runtime } from './runtime.js';

/** In the shape of a @nestjs/terminus indicator's result. */
export type RmqHealth = {
  /** Up while publishing is ready and every queue is consuming, paused, braked or disabled. */
  readonly status: 'up' | 'down';
  readonly publishing: 'ready' | 'blocked' | 'disconnected';
  /** What keeps the module from connecting, or from declaring what it publishes to. */
  readonly reason?: string;
  readonly queues: Readonly<Record<string, QueueHealth>>;
  /** Only with an outbox. It has no part in `status`. */
  readonly outbox?: OutboxHealth;
};

const AS_INTENDED: readonly QueueState[] = ['consuming', 'paused', 'braked', 'disabled'];

/** Asking costs no round trip. */
export function healthOf({ producer, relay }: Runtime, registry: Registry, consumingLink: Link): RmqHealth {
  const publishing = producer.state;
  const queues = registry.health();
  const isUp = publishing === 'ready' && Object.values(queues).every(({ state }) => AS_INTENDED.includes(state));
  const cause = isUp ? undefined : (producer.link.lastError ?? consumingLink.lastError ?? producer.topology.setupError);
  return {
    status: isUp ? 'up' : 'down',
    publishing,
    ...(cause !== undefined && { reason: reasonOf(cause) }),
    queues,
    ...(relay && { outbox: relay.health() }),
  };
}
