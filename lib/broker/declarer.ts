import { clearTimeout, setTimeout } from 'node:timers';
import { Semaphore } from '../collections/semaphore.js';
import { SetupError } from '../common/errors.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { hasWildcard } from '../topology/matching.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import { ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, replyCodeOf } from './driver.js';
import type { Channel, QueueCounts } from './driver.js';
import type { Link } from './link.js';

const INEQUIVALENT = /inequivalent arg '([^']+)'/;
const CURRENT_TYPE = /inequivalent arg 'type'.* current is '?([\w-]+)/;
/** The channel stays open this long after a step, since another usually follows. */
const IDLE_MS = 100;
/** A broker that is asked for hundreds of new quorum queues at once times out on them, and closes the connection. */
const QUEUES_AT_ONCE = 8;
const queueSlots = new WeakMap<Link, Semaphore>();

export interface QueueLookup extends QueueCounts {
  /** The account may not ask, as on RabbitMQ 4.3 without a permission on the queue. The counts are then 0. */
  readonly isUnknown?: true;
}

const UNKNOWN: QueueLookup = { messageCount: 0, consumerCount: 0, isUnknown: true };

/**
 * Declares and checks, one step at a time. The broker closes a channel to refuse, so it has one of its own while it
 * works. Where the broker refuses a check, what was asked for is taken to exist.
 */
export class Declarer {
  private channel: Channel | undefined;
  private lastStep: Promise<unknown> = Promise.resolve();
  private idleTimer: NodeJS.Timeout | undefined;

  constructor(private readonly link: Link) {}

  /** Uses an exchange that exists as it is, unless its type would make `bindings` mean something else. */
  async exchange(exchange: ExchangeOptions, bindings: readonly Binding[] = []): Promise<void> {
    try {
      await this.step((channel) => channel.declareExchange(exchange));
    } catch (error) {
      const { message } = error as Error;
      const current = CURRENT_TYPE.exec(message)?.[1];
      const keys = bindings.filter(({ source }) => source === exchange.name).map(({ routingKey }) => routingKey);
      const stillRoutes = current === 'direct' ? !keys.some(hasWildcard) : current !== 'headers' || !keys.length;
      if (current && (exchange.type || !stillRoutes)) {
        throw new SetupError(
          `The exchange ${show(exchange.name)} exists as a ${current} exchange, not as ${exchange.type ?? 'topic'}; ` +
            `write { name: ${show(exchange.name)}, type: '${current}' }, or use another name`,
        );
      }
      const exists = replyCodeOf(error) === ACCESS_REFUSED && (await this.hasExchange(exchange.name));
      if (!exists && !INEQUIVALENT.test(message)) throw explained(error, `the exchange ${show(exchange.name)}`);
    }
  }

  /** Where the queue exists with other arguments, leaves it alone and resolves to the first that differs. */
  async queue(queue: QueueDeclaration): Promise<string | undefined> {
    const slots = queueSlots.get(this.link) ?? new Semaphore(QUEUES_AT_ONCE);
    queueSlots.set(this.link, slots);
    try {
      await slots.run(() => this.step((channel) => channel.declareQueue(queue)));
      return undefined;
    } catch (error) {
      const argument = INEQUIVALENT.exec((error as Error).message)?.[1];
      if (argument) return argument;
      throw explained(error, `the queue ${show(queue.name)}`);
    }
  }

  async bind(binding: Binding): Promise<void> {
    await this.step((channel) => channel.bind(binding)).catch((error: unknown) => {
      throw explained(error, `the binding from ${show(binding.source)} to ${show(binding.destination)}`);
    });
  }

  async hasExchange(name: string): Promise<boolean> {
    return (await this.lookUp((channel) => channel.checkExchange(name))) !== undefined;
  }

  /** Undefined where there is no such queue. */
  counts(name: string): Promise<QueueLookup | undefined> {
    return this.lookUp((channel) => channel.checkQueue(name));
  }

  /** For `declare: false`: throws one error that lists everything which is missing. */
  async require(exchanges: readonly ExchangeOptions[], queues: readonly QueueDeclaration[] = []): Promise<void> {
    const missing: string[] = [];
    for (const { name } of exchanges) if (!(await this.hasExchange(name))) missing.push(`the exchange ${show(name)}`);
    for (const { name } of queues) if (!(await this.counts(name))) missing.push(`the queue ${show(name)}`);
    if (!missing.length) return;
    throw SetupError.listing(
      'With declare: false, import the output of RmqServer.definitions() first. Missing:',
      missing,
    );
  }

  private async lookUp<T>(check: (channel: Channel) => Promise<T>): Promise<T | QueueLookup | undefined> {
    try {
      return await this.step(check);
    } catch (error) {
      if (replyCodeOf(error) === NOT_FOUND) return undefined;
      if (replyCodeOf(error) === ACCESS_REFUSED) return UNKNOWN;
      throw error;
    }
  }

  private step<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    const result = this.lastStep.then(async () => {
      clearTimeout(this.idleTimer);
      if (!this.channel?.isOpen) this.channel = await this.link.connection?.openChannel();
      if (!this.channel) throw new Error('the broker is away');
      return work(this.channel);
    });
    const closeLater = (): void => void (this.idleTimer = setTimeout(() => this.closeChannel(), IDLE_MS).unref());
    this.lastStep = result.then(closeLater, closeLater);
    return result;
  }

  private closeChannel(): void {
    void this.channel?.close();
    this.channel = undefined;
  }
}

/** Turns the broker's refusal into an error that stops start-up. Anything else is worth another try. */
export function explained(error: unknown, subject: string): unknown {
  const code = replyCodeOf(error);
  if (code !== ACCESS_REFUSED && code !== PRECONDITION_FAILED) return error;
  const fix =
    code === ACCESS_REFUSED ? 'give the account access, or create it and set declare: false' : 'mend its options';
  return new SetupError(`RabbitMQ refused ${subject}; ${fix}. ${reasonOf(error)}`);
}
