import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers';
import type { Channel, ChannelOptions, QueueCounts } from '../../broker/driver.js';
import type { ExchangeOptions } from '../../common/exchange.js';
import type { Binding, QueueDeclaration } from '../../topology/layout.js';
import type { Message, Outgoing } from '../../wire/message.js';
import { SHORT_STRINGS, fitsShortString } from '../../wire/sendable.js';
import { DIRECT_REPLY_TO } from '../../wire/message.js';
import { Unsettled } from '../unsettled.js';
import type { Consumer, Entry, MemoryQueue } from './memory-queue.js';
import { messageFrom, storedFrom } from './stored-message.js';
import { refusal } from './virtual-host.js';
import type { VirtualHost } from './virtual-host.js';

interface Delivery {
  readonly queue: MemoryQueue;
  readonly entry: Entry;
  readonly consumer: Consumer | undefined;
  timesOutAt?: number;
  cancelTimeout?: () => void;
}

/** Acts on the broker at once. What the broker sends back arrives in order, in later turns of the event loop. */
export class MemoryChannel implements Channel {
  readonly native = {};
  isOpen = true;

  /** The broker's side has closed. The client hears of it a turn later. */
  private ending: Promise<void> | undefined;
  private readonly unsettled = new Unsettled<Delivery>();
  private readonly cancellers = new Map<string, () => MemoryQueue | undefined>();
  /** Deliveries that a time-out has taken back. A late verdict for one is ignored. */
  private readonly timedOut = new Set<Delivery>();
  private window = Infinity;
  private lastTag = 0;
  private replyAddress: string | undefined;

  constructor(
    private readonly host: VirtualHost,
    private readonly connection: object,
    private readonly options: ChannelOptions,
  ) {}

  declareExchange(exchange: ExchangeOptions): Promise<unknown> {
    return this.request(() => this.host.declareExchange(exchange));
  }

  checkExchange(name: string): Promise<unknown> {
    return this.request(() => {
      this.host.assertVisible('exchange', name);
      return { type: this.host.exchange(name).type };
    });
  }

  declareQueue(queue: QueueDeclaration): Promise<QueueCounts> {
    return this.request(() => this.host.declareQueue(queue, this.connection).counts);
  }

  checkQueue(name: string): Promise<QueueCounts> {
    return this.request(() => {
      this.host.assertVisible('queue', name);
      return this.queue(name).counts;
    });
  }

  deleteQueue(name: string): Promise<unknown> {
    return this.request(() => this.host.queues.has(name) && this.host.deleteQueue(this.queue(name).name));
  }

  bind(binding: Binding): Promise<unknown> {
    return this.request(() => this.host.bind(binding, this.connection));
  }

  prefetch(count: number): Promise<unknown> {
    return this.request(() => (this.window = count || Infinity));
  }

  consume(name: string, onMessage: (message: Message | null) => void, options?: { noAck: boolean }): Promise<string> {
    return this.request(() => {
      const tag = randomUUID();
      const send = (message: Message | null): void => this.send(() => onMessage(message));
      const cancel = name === DIRECT_REPLY_TO ? this.listenForReplies(send) : this.listen(name, send, options?.noAck);
      this.cancellers.set(tag, cancel);
      return tag;
    });
  }

  cancel(consumerTag: string): Promise<unknown> {
    return this.request(() => {
      this.cancellers.get(consumerTag)?.()?.dispatch();
      this.cancellers.delete(consumerTag);
    });
  }

  get(name: string): Promise<Message | undefined> {
    return this.request(() => {
      const queue = this.queue(name);
      const entry = queue.take();
      queue.renewLease();
      queue.dispatch();
      return entry && this.handOut({ queue, entry, consumer: undefined });
    });
  }

  ack(tag: number, multiple: boolean): void {
    this.settle(tag, multiple, () => undefined);
  }

  requeue(tag: number, multiple: boolean): void {
    this.settle(tag, multiple, (queue, entries) => queue.handBack(entries, 'nack'));
  }

  reject(tag: number): void {
    this.settle(tag, false, (queue, entries) => entries.forEach((entry) => queue.deadLetter(entry, 'rejected')));
  }

  publish(outgoing: Outgoing, onConfirm: (accepted: boolean) => void): boolean {
    if (!this.isOpen) throw closedError();
    const tooLong = SHORT_STRINGS.find((property) => !fitsShortString(outgoing[property]));
    if (tooLong) throw new TypeError(`${tooLong} must be a string of up to 255 bytes`);
    this.command(() => {
      const { exchange, routingKey, headers, mandatory } = outgoing;
      if (exchange !== '') this.host.exchange(exchange);
      const isCall = outgoing.replyTo === DIRECT_REPLY_TO;
      if (isCall && !this.replyAddress) throw refusal('PRECONDITION_FAILED', 'fast reply consumer does not exist');
      const message = storedFrom(isCall ? { ...outgoing, replyTo: this.replyAddress } : outgoing);
      const keys = [routingKey, headers?.CC ?? [], headers?.BCC ?? []].flat() as string[];
      const result = this.host.publish(message, keys);
      if (result === 'unroutable' && mandatory) this.send(() => this.options.onReturn?.(messageFrom(message)));
      if (this.options.confirm) this.send(() => onConfirm(result !== 'refused'));
    });
    return true;
  }

  close(): Promise<void> {
    return this.end(undefined);
  }

  private queue(name: string): MemoryQueue {
    return this.host.queue(name, this.connection);
  }

  private listen(name: string, send: (message: Message | null) => void, noAck = false): () => MemoryQueue {
    const queue = this.queue(name);
    let isCancelled = false;
    const consumer: Consumer = {
      credit: noAck ? Infinity : this.window,
      deliver: (entry) => {
        consumer.credit--;
        send(this.handOut({ queue, entry, consumer }));
        if (noAck) this.unsettled.settle(this.lastTag, false)[0]?.cancelTimeout?.();
      },
      onCancel: () => {
        if (!isCancelled) send(null);
        isCancelled = true;
      },
    };
    queue.addConsumer(consumer);
    queue.dispatch();
    return () => {
      isCancelled = true;
      queue.removeConsumer(consumer);
      return queue;
    };
  }

  private listenForReplies(send: (message: Message) => void): () => undefined {
    const address = (this.replyAddress = `${DIRECT_REPLY_TO}.${randomUUID()}`);
    this.host.replyListeners.set(address, (reply) => send(messageFrom(reply, ++this.lastTag)));
    return () => {
      this.host.replyListeners.delete(address);
      this.replyAddress = undefined;
    };
  }

  private handOut(delivery: Delivery): Message {
    const { queue, entry } = delivery;
    this.unsettled.add(++this.lastTag, delivery);
    const { clock, settings, counting } = this.host;
    if (settings.consumerTimeoutMs && (queue.isQuorum || counting === '4.2')) {
      delivery.timesOutAt = clock.now + settings.consumerTimeoutMs;
      delivery.cancelTimeout = clock.after(settings.consumerTimeoutMs, () => this.timeOut(delivery));
    }
    return messageFrom(entry.message, this.lastTag, entry.handBacks > 0, queue.countHeaders(entry));
  }

  /** Up to 4.2 it closes the channel. 4.3 cancels the consumer and takes back the messages that are overdue. */
  private timeOut(delivery: Delivery): void {
    const { queue, consumer } = delivery;
    if (this.host.counting === '4.2') {
      const limit = `Timeout value used: ${this.host.settings.consumerTimeoutMs} ms`;
      return void this.end(refusal('PRECONDITION_FAILED', `delivery acknowledgement on channel 1 timed out. ${limit}`));
    }
    if (consumer) queue.removeConsumer(consumer);
    consumer?.onCancel();
    const overdue = this.unsettled.all.filter(
      (other) => other.consumer === consumer && other.timesOutAt === delivery.timesOutAt,
    );
    this.release(overdue, (from, entries) => from.handBack(entries, 'timeout'));
    for (const each of overdue) this.timedOut.add(each);
  }

  private settle(tag: number, multiple: boolean, verdict: (queue: MemoryQueue, entries: Entry[]) => void): void {
    this.command(() => {
      const deliveries = this.unsettled.settle(tag, multiple);
      if (!deliveries.length) throw refusal('PRECONDITION_FAILED', `unknown delivery tag ${tag}`);
      this.release(deliveries, verdict);
    });
  }

  private release(deliveries: readonly Delivery[], verdict: (queue: MemoryQueue, entries: Entry[]) => void): void {
    const byQueue = new Map(deliveries.map(({ queue }) => [queue, [] as Entry[]]));
    for (const delivery of deliveries) {
      if (this.timedOut.delete(delivery)) continue;
      const { queue, entry, consumer } = delivery;
      delivery.cancelTimeout?.();
      byQueue.get(queue)?.push(entry);
      if (consumer) consumer.credit++;
    }
    for (const [queue, entries] of byQueue) {
      verdict(queue, entries);
      queue.dispatch();
    }
  }

  /** A method that the broker does not answer. */
  private command(work: () => void): void {
    try {
      if (!this.ending) work();
    } catch (error) {
      void this.end(error as Error);
    }
  }

  private async request<T>(work: () => T): Promise<T> {
    if (this.ending) throw await this.ending.then(closedError);
    try {
      const result = work();
      return await new Promise((resolve) => setImmediate(() => resolve(result)));
    } catch (error) {
      await this.end(error as Error);
      throw error;
    }
  }

  private send(frame: () => void): void {
    setImmediate(frame);
  }

  private end(reason: Error | undefined): Promise<void> {
    if (this.ending) return this.ending;
    this.ending = new Promise((resolve) => {
      this.send(() => {
        this.isOpen = false;
        this.options.onClose?.(reason);
        resolve();
      });
    });
    const consumed = [...this.cancellers.values()].map((cancel) => cancel());
    this.release(this.unsettled.clear(), (queue, entries) => queue.handBack(entries, 'close'));
    for (const queue of consumed) queue?.dispatch();
    return this.ending;
  }
}

/** Named as amqplib names it. */
export function closedError(): Error {
  return Object.assign(new Error('Channel closed'), { name: 'IllegalOperationError' });
}
