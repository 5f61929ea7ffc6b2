import type { Connection } from '../../broker/driver.js';
import { backoffMs, sleep } from '../../common/timing.js';
import type { Sender } from '../../publish/sender.js';
import { historyOf } from '../../wire/history.js';
import type { Delivery } from '../source/delivery.js';
import { SIDE_QUEUE } from '../source/queue-kind.js';
import { Source } from '../source/source.js';
import type { SourceListener } from '../source/source.js';
import type { Copier } from './copier.js';

const WINDOW = 32;
const MAX_BACKOFF_STEP = 3;

/**
 * Moves messages that are due into a main queue with a length limit, as it has room. Left to the broker, a message
 * that such a queue refuses is tried again only after three minutes.
 */
export class DueForwarder {
  source!: Source;

  private readonly forwarding = new Set<Promise<void>>();
  private isTaking = false;

  private constructor(
    private readonly queue: string,
    private readonly copier: Copier,
    private readonly sender: Sender,
  ) {}

  static async open(
    connection: Connection,
    names: { readonly queue: string; readonly dueQueue: string },
    { copier, sender }: { readonly copier: Copier; readonly sender: Sender },
    onEnd: SourceListener['onEnd'],
  ): Promise<DueForwarder> {
    const forwarder = new DueForwarder(names.queue, copier, sender);
    forwarder.source = await Source.open(connection, names.dueQueue, SIDE_QUEUE, {
      pastOf: (message) => historyOf(message, names.queue),
      onDelivery: (delivery) => forwarder.track(forwarder.forward(delivery)),
      onEnd,
    });
    return forwarder;
  }

  start(): Promise<void> {
    this.isTaking = true;
    return this.source.setWindow(WINDOW);
  }

  /** Resolves when no copy is under way, which a close would turn into a duplicate. */
  async stop(): Promise<void> {
    this.isTaking = false;
    await this.source.setWindow(0);
    await Promise.all(this.forwarding);
  }

  private track(forwarding: Promise<void>): void {
    this.forwarding.add(forwarding);
    void forwarding.then(() => this.forwarding.delete(forwarding));
  }

  private async forward(delivery: Delivery): Promise<void> {
    const copy = this.copier.copyOf(delivery, { exchange: '', routingKey: this.queue }, delivery.past);
    const options = { exempt: true, isWithdrawn: () => !delivery.isHeld };
    for (let refusals = 0; this.isTaking && delivery.isHeld; refusals++) {
      try {
        await this.sender.send(copy, options);
        return void delivery.settle('ack');
      } catch {
        await sleep(backoffMs(Math.min(refusals, MAX_BACKOFF_STEP)), delivery.channel.signal);
      }
    }
    delivery.settle('requeue');
  }
}
