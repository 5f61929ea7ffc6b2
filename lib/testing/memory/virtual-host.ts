import { ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED } from '../../broker/driver.js';
import type { ExchangeOptions, ExchangeType } from '../../common/exchange.js';
import { SINGLE_ACTIVE_CONSUMER } from '../../wire/format.js';
import type { Arguments } from '../../wire/format.js';
import type { Binding, QueueDeclaration } from '../../topology/layout.js';
import { matchesHeaders, matchesTopic } from '../../topology/matching.js';
import type { Clock } from '../clock.js';
import { BUILT_IN_EXCHANGES } from '../reserved-names.js';
import type { BrokerSettings, Counting } from './broker-settings.js';
import { MemoryQueue } from './memory-queue.js';
import type { QueueHost } from './memory-queue.js';
import type { StoredMessage } from './stored-message.js';

interface Exchange {
  readonly type: ExchangeType;
  readonly bindings: Map<string, Binding>;
}

/** The arguments that a second declaration must repeat. */
const COMPARED_ARGUMENTS = [
  'x-expires',
  'x-message-ttl',
  'x-dead-letter-exchange',
  'x-dead-letter-routing-key',
  'x-dead-letter-strategy',
  'x-max-length',
  'x-max-length-bytes',
  'x-max-priority',
  'x-overflow',
  SINGLE_ACTIVE_CONSUMER,
  'x-queue-type',
  'x-delivery-limit',
];

const REPLY_CODES = { ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED: 405, PRECONDITION_FAILED };

export function refusal(kind: keyof typeof REPLY_CODES, text: string): Error {
  return Object.assign(new Error(`${kind} - ${text}`), { code: REPLY_CODES[kind] });
}

/** Exchanges, queues and bindings. What RabbitMQ would refuse throws a `refusal`. */
export class VirtualHost implements QueueHost {
  /** The consumers of direct reply-to, by the address that their requests carry. */
  readonly replyListeners = new Map<string, (reply: StoredMessage) => void>();
  readonly queues = new Map<string, MemoryQueue>();

  private readonly exchanges = new Map<string, Exchange>();

  constructor(
    readonly clock: Clock,
    readonly counting: Counting,
    readonly settings: BrokerSettings,
  ) {
    for (const { name, type } of BUILT_IN_EXCHANGES) this.exchanges.set(name, { type, bindings: new Map() });
  }

  declareExchange({ name, type = 'topic' }: ExchangeOptions): void {
    const current = this.exchanges.get(name)?.type;
    if (current && current !== type) throw inequivalent('type', `exchange '${name}'`, type, current);
    if (current) return;
    assertUnreserved('exchange', name);
    this.exchanges.set(name, { type, bindings: new Map() });
  }

  exchange(name: string): Exchange {
    const exchange = this.exchanges.get(name);
    if (!exchange) throw refusal('NOT_FOUND', `no exchange '${name}'`);
    return exchange;
  }

  /** For a passive declare. */
  assertVisible(kind: 'queue' | 'exchange', name: string): void {
    if (this.counting === '4.3' && this.settings.forbidden?.test(name)) {
      throw refusal('ACCESS_REFUSED', `configure access to ${kind} '${name}' refused`);
    }
  }

  declareQueue({ name, arguments: given, exclusive }: QueueDeclaration, connection: object): MemoryQueue {
    assertUnreserved('queue', name);
    const owner = exclusive ? connection : undefined;
    const args: Arguments = { 'x-queue-type': (!owner && this.settings.defaultQueueType) || 'classic', ...given };
    const queue = this.queues.get(name) ?? new MemoryQueue(name, args, this, owner);
    if (queue.owner !== owner) throw locked(name);
    const differing = COMPARED_ARGUMENTS.find((argument) => args[argument] !== queue.args[argument]);
    if (differing) throw inequivalent(differing, `queue '${name}'`, args[differing], queue.args[differing]);
    this.queues.set(name, queue);
    queue.renewLease();
    return queue;
  }

  queue(name: string, connection: object): MemoryQueue {
    const queue = this.queues.get(name);
    if (!queue) throw refusal('NOT_FOUND', `no queue '${name}'`);
    if (queue.owner && queue.owner !== connection) throw locked(name);
    return queue;
  }

  deleteQueue(name: string): void {
    this.queues.get(name)?.delete();
    this.queues.delete(name);
    for (const { bindings } of this.exchanges.values()) {
      for (const [key, { destination, destinationType }] of bindings) {
        if (destinationType === 'queue' && destination === name) bindings.delete(key);
      }
    }
  }

  deleteQueuesOf(connection: object): void {
    for (const { name, owner } of this.queues.values()) if (owner === connection) this.deleteQueue(name);
  }

  bind(binding: Binding, connection: object): void {
    const { source, destination, destinationType, routingKey, arguments: args = {} } = binding;
    this[destinationType](destination, connection);
    this.exchange(source).bindings.set(JSON.stringify([destination, destinationType, routingKey, args]), binding);
  }

  /** `keys` are the routing key, `CC` and `BCC`. One full queue refuses it, though the others take it. */
  publish(message: StoredMessage, keys: readonly string[]): 'accepted' | 'refused' | 'unroutable' {
    const queues = this.targetsOf(message, keys);
    const taking = queues.filter((queue) => !queue.refuses(message));
    for (const queue of taking) queue.enqueue(message);
    const listener = message.exchange === '' ? this.replyListeners.get(message.routingKey) : undefined;
    listener?.(message);
    if (taking.length < queues.length) return 'refused';
    return queues.length || listener ? 'accepted' : 'unroutable';
  }

  targetsOf(message: StoredMessage, keys: readonly string[] = [message.routingKey]): MemoryQueue[] {
    const names = message.exchange === '' ? new Set(keys) : this.boundQueues(message, keys);
    return [...names].flatMap((name) => this.queues.get(name) ?? []);
  }

  private boundQueues({ exchange, properties }: StoredMessage, keys: readonly string[]): Set<string> {
    const reached = { queue: new Set<string>(), exchange: new Set([exchange]) };
    // A set's iterator also visits what is added on the way, and a cycle of exchanges adds nothing new.
    for (const name of reached.exchange) {
      const { type, bindings } = this.exchanges.get(name) ?? {};
      for (const binding of bindings?.values() ?? []) {
        const matches =
          type === 'fanout' ||
          (type === 'direct' && keys.includes(binding.routingKey)) ||
          (type === 'topic' && keys.some((key) => matchesTopic(binding.routingKey, key))) ||
          (type === 'headers' && matchesHeaders(binding.arguments ?? {}, properties.headers ?? {}));
        if (matches) reached[binding.destinationType].add(binding.destination);
      }
    }
    return reached.queue;
  }
}

function assertUnreserved(kind: string, name: string): void {
  if (name.startsWith('amq.')) throw refusal('ACCESS_REFUSED', `${kind} name '${name}' has the reserved prefix 'amq.'`);
}

function locked(queue: string): Error {
  return refusal('RESOURCE_LOCKED', `cannot obtain exclusive access to locked queue '${queue}'`);
}

function inequivalent(argument: string, subject: string, received: unknown, current: unknown): Error {
  const quoted = (value: unknown): string => (value === undefined ? 'none' : `'${value as string}'`);
  return refusal(
    'PRECONDITION_FAILED',
    `inequivalent arg '${argument}' for ${subject}: received ${quoted(received)} but current is ${quoted(current)}`,
  );
}
