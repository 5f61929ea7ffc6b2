import type { Channel, ChannelOptions, Connection, QueueCounts } from '../broker/driver.js';
import type { ExchangeOptions } from '../common/exchange.js';
import type { Binding, QueueDeclaration } from '../topology/layout.js';
import type { Message, Outgoing } from '../wire/message.js';
import type { MessageTracker, PublishResult } from './message-tracker.js';
import { closedError } from './memory/memory-channel.js';
import { Unsettled } from './unsettled.js';
import type { Verdict } from './unsettled.js';

interface Publish {
  readonly message: Outgoing;
  readonly conclude: (result: PublishResult) => void;
  wasReturned: boolean;
}

export interface ChannelOwner {
  readonly tracker: MessageTracker;
  /** Asked before each ack. It may close the channel. */
  beforeAck(): void;
}

/** An app's channel. It tells the tracker of all that crosses it, and can be cut off from the app at once. */
export class WatchedChannel implements Channel {
  isOpen = true;

  private inner!: Channel;
  private isConsuming = false;
  private readonly tracker: MessageTracker;
  private readonly unsettled = new Unsettled<(verdict: Verdict) => void>();
  private readonly unconfirmed = new Set<Publish>();

  constructor(
    private readonly owner: ChannelOwner,
    private readonly options: ChannelOptions,
  ) {
    this.tracker = owner.tracker;
  }

  get native(): object {
    return this.inner.native;
  }

  async open(connection: Connection): Promise<void> {
    await this.request(async () => {
      this.inner = await connection.openChannel({
        ...this.options,
        onClose: (refusal) => this.markClosed(refusal),
        onReturn: (message) => this.onReturn(message),
      });
    });
  }

  /** To the app, the channel has closed. The broker hears of it from `close`. */
  markClosed(refusal?: Error): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    for (const conclude of this.unsettled.clear()) conclude('requeue');
    for (const { conclude } of this.unconfirmed) conclude('failed');
    this.options.onClose?.(refusal);
  }

  /** Resolves when what the broker had already sent to its consumers has arrived. */
  async catchUp(): Promise<void> {
    if (this.isConsuming) await this.inner.checkExchange('amq.direct').catch(() => undefined);
  }

  declareExchange(exchange: ExchangeOptions): Promise<unknown> {
    return this.request(() => this.inner.declareExchange(exchange));
  }

  checkExchange(name: string): Promise<unknown> {
    return this.request(() => this.inner.checkExchange(name));
  }

  declareQueue(queue: QueueDeclaration): Promise<QueueCounts> {
    return this.request(() => this.inner.declareQueue(this.tracker.declaring(queue)));
  }

  checkQueue(name: string): Promise<QueueCounts> {
    return this.request(() => this.inner.checkQueue(name));
  }

  deleteQueue(name: string): Promise<unknown> {
    return this.request(() => this.inner.deleteQueue(name));
  }

  bind(binding: Binding): Promise<unknown> {
    this.tracker.bound(binding);
    return this.request(() => this.inner.bind(binding));
  }

  prefetch(count: number): Promise<unknown> {
    return this.request(() => this.inner.prefetch(count));
  }

  consume(queue: string, onMessage: (message: Message | null) => void, options?: { noAck: boolean }): Promise<string> {
    this.isConsuming = true;
    const receive = (message: Message | null): void => {
      if (!this.isOpen) return;
      if (message && !options?.noAck) this.note(queue, message);
      onMessage(message);
    };
    return this.request(() => this.inner.consume(queue, receive, options));
  }

  cancel(consumerTag: string): Promise<unknown> {
    return this.request(() => this.inner.cancel(consumerTag));
  }

  async get(queue: string): Promise<Message | undefined> {
    const message = await this.request(() => this.inner.get(queue));
    if (message) this.note(queue, message);
    return message;
  }

  ack(tag: number, multiple: boolean): void {
    if (this.isOpen) this.owner.beforeAck();
    this.settle('ack', tag, multiple);
  }

  requeue(tag: number, multiple: boolean): void {
    this.settle('requeue', tag, multiple);
  }

  reject(tag: number): void {
    this.settle('reject', tag, false);
  }

  publish(message: Outgoing, onConfirm: (accepted: boolean) => void): boolean {
    if (!this.isOpen) throw closedError();
    const hasRoom = this.inner.publish(message, (accepted) => {
      if (!this.isOpen) return;
      this.unconfirmed.delete(publish);
      publish.conclude(accepted && !publish.wasReturned ? 'accepted' : 'failed');
      onConfirm(accepted);
    });
    const publish: Publish = { message, conclude: this.tracker.publishing(message), wasReturned: false };
    this.unconfirmed.add(publish);
    return hasRoom;
  }

  async close(): Promise<void> {
    // Undefined while it is still opening.
    await (this.inner as Channel | undefined)?.close();
  }

  private note(queue: string, message: Message): void {
    this.unsettled.add(message.fields.deliveryTag, this.tracker.delivered(queue, message));
  }

  private settle(verdict: Verdict, tag: number, multiple: boolean): void {
    if (!this.isOpen) return;
    for (const conclude of this.unsettled.settle(tag, multiple)) conclude(verdict);
    this.inner[verdict](tag, multiple);
  }

  private onReturn(returned: Message): void {
    if (!this.isOpen) return;
    for (const publish of this.unconfirmed) {
      const { messageId, routingKey } = publish.message;
      if (publish.wasReturned || messageId !== returned.properties.messageId) continue;
      publish.wasReturned = routingKey === returned.fields.routingKey;
      if (publish.wasReturned) break;
    }
    this.options.onReturn?.(returned);
  }

  private async request<T>(send: () => Promise<T>): Promise<T> {
    if (!this.isOpen) throw closedError();
    this.tracker.unanswered++;
    try {
      const answer = await send();
      if (!this.isOpen) throw closedError();
      return answer;
    } finally {
      this.tracker.unanswered--;
      this.tracker.activity++;
    }
  }
}
