// What lies between a process and the broker: frames that take time, and are lost with their process or their link.
import type { Channel, ChannelOptions, ConnectOptions, Connection, Driver } from '../../lib/broker/driver.js';
import { closedError } from '../../lib/testing/memory/memory-channel.js';
import { Unsettled } from '../../lib/testing/unsettled.js';
import type { Verdict } from '../../lib/testing/unsettled.js';
import type { Message, Outgoing } from '../../lib/wire/message.js';
import type { Actor, EventLoop } from './event-loop.js';
import type { Trace } from './trace.js';

type Frame = () => void;

/** A message that the broker has handed out, until a verdict or the end of its channel reaches the broker. */
export interface Delivery {
  readonly actor: Actor;
  readonly queue: string;
  readonly message: Message;
  /** The process has it, and has given no verdict. */
  isHeld: boolean;
}

/** What the broker sees. */
export interface BrokerObserver {
  delivered(delivery: Delivery): void;
  /** `'closed'`: the client closed the channel. `'lost'`: anything else ended it. */
  settled(delivery: Delivery, how: Verdict | 'closed' | 'lost'): void;
  published(message: Outgoing): void;
}

export interface Network {
  readonly loop: EventLoop;
  readonly broker: Driver;
  readonly observer: BrokerObserver;
  readonly trace: Trace | undefined;
  /** No connection can be made before this time. */
  downUntil: number;
  latencyMs(): number;
}

/** One direction of a socket. Frames keep their order, and those that leave together are read in one turn. */
class Pipe {
  isBroken = false;

  private packet: { readonly sentAt: number; readonly frames: Frame[] } | undefined;
  private lastArrival = 0;

  constructor(
    private readonly network: Network,
    private readonly reader: Actor,
  ) {}

  send(frame: Frame): void {
    const { loop } = this.network;
    if (this.packet?.sentAt === loop.localNow) return void this.packet.frames.push(frame);
    const packet = (this.packet = { sentAt: loop.localNow, frames: [frame] });
    this.lastArrival = Math.max(this.lastArrival, packet.sentAt + this.network.latencyMs());
    loop.at(this.lastArrival, this.reader, () => {
      for (const each of packet.frames) if (!this.isBroken && this.reader.isAlive) each();
    });
  }
}

export class SimulatedConnection implements Connection {
  readonly native = {};
  readonly channels = new Set<SimulatedChannel>();
  readonly toClient: Pipe;
  maxHeaderBytes = 0;
  isOpen = true;

  private readonly toBroker: Pipe;
  private unwritten: Frame[] = [];
  private remote: Promise<Connection> | undefined;
  private isClosing = false;
  private lastChannel = 0;
  private readonly ended: Promise<void>;
  private announceEnd!: () => void;

  constructor(
    readonly network: Network,
    readonly actor: Actor,
    private readonly options: ConnectOptions,
  ) {
    this.toBroker = new Pipe(network, network.loop.outside);
    this.toClient = new Pipe(network, actor);
    this.ended = new Promise((resolve) => (this.announceEnd = resolve));
  }

  get purpose(): string {
    return this.options.name.includes('publish') ? 'publish' : 'consume';
  }

  async open(url: string): Promise<Connection> {
    const { loop, downUntil } = this.network;
    if (loop.now < downUntil) this.cut(0, 1);
    this.maxHeaderBytes = await this.ask(async () => {
      this.remote = this.network.broker.connect(url, { ...this.options, onClose: () => undefined });
      return (await this.remote).maxHeaderBytes;
    });
    return this;
  }

  async openChannel(options: ChannelOptions = {}): Promise<Channel> {
    if (this.isClosing || !this.isOpen) throw closedError();
    const channel = new SimulatedChannel(this, `${this.purpose[0]}${++this.lastChannel}`, options);
    this.channels.add(channel);
    await this.ask(async () => channel.attach((await this.remote)!));
    return channel;
  }

  /** As with amqplib, it overtakes the frames that have yet to be written. */
  close(): Promise<void> {
    if (this.isClosing) return this.ended;
    this.unwritten.length = 0;
    this.write(() => {
      this.endAtBroker('closed');
      this.toClient.send(() => this.endAtClient(undefined));
    });
    this.isClosing = true;
    return this.ended;
  }

  /** The library's frame writer hands the frames of one tick to the socket together. */
  write(frame: Frame): void {
    if (this.isClosing || this.unwritten.push(frame) > 1) return;
    process.nextTick(() => {
      for (const each of this.unwritten.splice(0)) if (this.actor.isAlive) this.toBroker.send(each);
    });
  }

  /** The process has gone. What it had written still arrives, and then the broker sees the socket close. */
  reset(): void {
    this.toBroker.send(() => this.endAtBroker('lost'));
  }

  /** Frames on their way are lost in both directions. Each side notices in its own time. */
  cut(brokerNoticesInMs: number, clientNoticesInMs: number): void {
    const { loop } = this.network;
    this.toBroker.isBroken = this.toClient.isBroken = true;
    loop.after(brokerNoticesInMs, () => this.endAtBroker('lost'));
    loop.at(loop.now + clientNoticesInMs, this.actor, () => this.endAtClient(new Error('read ECONNRESET')));
  }

  private ask<T>(work: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      void this.ended.then(() => reject(new Error('Socket closed abruptly')));
      this.write(() => void work().then((answer) => this.toClient.send(() => resolve(answer)), reject));
    });
  }

  private endAtBroker(how: 'closed' | 'lost'): void {
    this.toBroker.isBroken = true;
    for (const channel of this.channels) channel.endAtBroker(how);
    void this.remote?.then((remote) => remote.close());
  }

  private endAtClient(error: Error | undefined): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.toClient.isBroken = true;
    for (const channel of this.channels) channel.endAtClient(undefined);
    if (this.maxHeaderBytes) this.options.onClose(error);
    this.announceEnd();
  }
}

interface Request {
  readonly send: () => void;
  readonly reject: (error: unknown) => void;
}

/** Like amqplib's, it has one request under way at a time, which verdicts and publishes overtake. */
class SimulatedChannel implements Channel {
  readonly native = {};
  isOpen = true;

  private remote!: Channel;
  private isClosing = false;
  private endedAtBroker: 'closed' | 'lost' | undefined;
  /** The close that follows the broker's cancel is no orderly one. */
  private wasCancelled = false;
  private readonly requests: Request[] = [];
  private readonly atBroker = new Unsettled<Delivery>();
  private readonly atClient = new Unsettled<Delivery>();
  private readonly ended: Promise<void>;
  private announceEnd!: () => void;

  constructor(
    private readonly connection: SimulatedConnection,
    private readonly name: string,
    private readonly options: ChannelOptions,
  ) {
    this.ended = new Promise((resolve) => (this.announceEnd = resolve));
  }

  async attach(connection: Connection): Promise<void> {
    this.remote = await connection.openChannel({
      confirm: this.options.confirm,
      onReturn: (message) => this.toClient(() => this.options.onReturn?.(message)),
      onClose: (refusal) => {
        this.endAtBroker('lost');
        this.connection.toClient.send(() => this.endAtClient(refusal));
      },
    });
  }

  declareExchange: Channel['declareExchange'] = (exchange) => this.request('declareExchange', exchange);
  checkExchange: Channel['checkExchange'] = (name) => this.request('checkExchange', name);
  declareQueue: Channel['declareQueue'] = (queue) => this.request('declareQueue', queue);
  checkQueue: Channel['checkQueue'] = (name) => this.request('checkQueue', name);
  deleteQueue: Channel['deleteQueue'] = (name) => this.request('deleteQueue', name);
  bind: Channel['bind'] = (binding) => this.request('bind', binding);
  prefetch: Channel['prefetch'] = (count) => this.request('prefetch', count);
  cancel: Channel['cancel'] = (tag) => this.request('cancel', tag);
  ack: Channel['ack'] = (tag, multiple) => this.settle('ack', tag, multiple);
  requeue: Channel['requeue'] = (tag, multiple) => this.settle('requeue', tag, multiple);
  reject: Channel['reject'] = (tag) => this.settle('reject', tag, false);

  consume(queue: string, onMessage: (message: Message | null) => void, options?: { noAck: boolean }): Promise<string> {
    const forward = (message: Message | null): void => {
      this.wasCancelled ||= !message;
      const delivery = message && !options?.noAck ? this.handOut(queue, message) : undefined;
      this.toClient(() => {
        if (delivery) this.receive(delivery);
        if (!message) this.log(`<- cancel ${queue}`);
        onMessage(message);
      });
    };
    return this.request('consume', queue, () => this.remote.consume(queue, forward, options));
  }

  async get(queue: string): Promise<Message | undefined> {
    const delivery = await this.request<Delivery | undefined>('get', queue, async () => {
      const message = await this.remote.get(queue);
      return message && this.handOut(queue, message);
    });
    if (delivery) this.receive(delivery);
    return delivery?.message;
  }

  publish(given: Outgoing, onConfirm: (accepted: boolean) => void): boolean {
    if (this.isClosing) throw closedError();
    const message = { ...given };
    const { observer, trace } = this.connection.network;
    if (trace) this.log(`-> publish to ${message.exchange}/${message.routingKey} ${trace.describe(message)}`);
    this.toBroker(() => {
      observer.published(message);
      this.remote.publish(message, (accepted) =>
        this.toClient(() => {
          if (trace) this.log(`<- ${accepted ? 'confirm' : 'refusal'} of ${message.messageId}`);
          onConfirm(accepted);
        }),
      );
    });
    return true;
  }

  close(): Promise<void> {
    if (this.isClosing) return this.ended;
    this.isClosing = true;
    this.log('-> close');
    for (const delivery of this.atClient.clear()) delivery.isHeld = false;
    this.toBroker(() => {
      this.endAtBroker('closed');
      void this.remote.close();
    });
    return this.ended;
  }

  endAtBroker(given: 'closed' | 'lost'): void {
    const how = (this.endedAtBroker ??= this.wasCancelled ? 'lost' : given);
    const { observer, trace } = this.connection.network;
    const returned = this.atBroker.clear();
    const ids = returned.map(({ message }) => message.properties.messageId).join(' ');
    if (ids) trace?.write(`broker takes back from ${this.connection.actor.name} ${this.name} (${how}): ${ids}`);
    for (const delivery of returned) observer.settled(delivery, how);
  }

  endAtClient(refusal: Error | undefined): void {
    if (!this.isOpen) return;
    if (!this.isClosing) this.log(`<- closed ${refusal?.message ?? 'with its connection'}`);
    this.isOpen = false;
    this.isClosing = true;
    for (const delivery of this.atClient.clear()) delivery.isHeld = false;
    for (const [at, { reject }] of this.requests.splice(0).entries()) reject((at === 0 && refusal) || closedError());
    this.options.onClose?.(refusal);
    this.announceEnd();
  }

  private handOut(queue: string, message: Message): Delivery {
    const delivery = { actor: this.connection.actor, queue, message, isHeld: false };
    const { observer } = this.connection.network;
    observer.delivered(delivery);
    if (this.endedAtBroker) observer.settled(delivery, this.endedAtBroker);
    else this.atBroker.add(message.fields.deliveryTag, delivery);
    return delivery;
  }

  private receive(delivery: Delivery): void {
    const { fields, properties } = delivery.message;
    const { trace } = this.connection.network;
    delivery.isHeld = true;
    this.atClient.add(fields.deliveryTag, delivery);
    if (!trace) return;
    const verb = fields.redelivered ? 'redeliver' : 'deliver';
    this.log(`<- ${verb} #${fields.deliveryTag} from ${delivery.queue} ${trace.describe(properties)}`);
  }

  private settle(verdict: Verdict, tag: number, multiple: boolean): void {
    if (this.isClosing) return;
    const { observer, trace } = this.connection.network;
    const covered = this.atClient.settle(tag, multiple);
    for (const delivery of covered) delivery.isHeld = false;
    if (trace)
      this.log(`-> ${verdict} #${tag} ${covered.map(({ message }) => message.properties.messageId).join(' ')}`);
    this.toBroker(() => {
      for (const delivery of this.atBroker.settle(tag, multiple)) observer.settled(delivery, verdict);
      this.remote[verdict](tag, multiple);
    });
  }

  private request<T>(method: keyof Channel, subject: any, work?: () => Promise<T>): Promise<T> {
    if (this.isClosing) return Promise.reject(closedError());
    return new Promise((resolve, reject) => {
      const answer = (result: T): void =>
        this.toClient(() => {
          this.requests.shift();
          this.requests[0]?.send();
          resolve(result);
        });
      const send = (): void => {
        if (this.connection.network.trace) this.log(`-> ${method} ${subject.name ?? subject.destination ?? subject}`);
        // A refusal arrives as the channel's close.
        const perform = work ?? ((): Promise<T> => (this.remote as any)[method](subject));
        this.toBroker(() => void perform().then(answer, () => undefined));
      };
      if (this.requests.push({ send, reject }) === 1) send();
    });
  }

  private toBroker(frame: Frame): void {
    this.connection.write(() => this.endedAtBroker || frame());
  }

  private toClient(frame: Frame): void {
    this.connection.toClient.send(() => this.isClosing || frame());
  }

  private log(line: string): void {
    this.connection.network.trace?.write(`${this.name} ${line}`);
  }
}
