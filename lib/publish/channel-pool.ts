import type { Channel, Connection } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { backoffMs, sleep } from '../common/timing.js';
import type { Message } from '../wire/message.js';

export interface ChannelHooks {
  /** Runs before a new channel carries anything. */
  prepare(channel: Channel): Promise<unknown>;
  onClose(channel: PooledChannel): void;
}

/** Whoever holds a channel, or waits for one. */
export interface Borrower {
  /** A channel has come free, or the one that it holds has room again. */
  pump(): void;
  onReturn(message: Message): void;
  onClose(refusal: Error | undefined): void;
}

const MAX_CHANNELS = 64;
/** Publishes and calls have a pool each, and other work needs channels on the same connection. */
const SHARE_OF_CHANNEL_MAX = 1 / 4;

/** A confirm channel that carries the publishes of one borrower at a time. */
export class PooledChannel {
  borrower: Borrower | undefined = undefined;
  /** The socket has asked for a pause. */
  isFull = false;
  /** Calls whose replies are due on this channel, and would be lost with it. */
  openCalls = 0;

  private isRetired = false;

  constructor(readonly channel: Channel) {}

  endCall(): void {
    if (--this.openCalls === 0 && this.isRetired) void this.channel.close();
  }

  /** It is not lent again, and closes once no reply is due on it. */
  retire(): void {
    this.borrower = undefined;
    this.isRetired = true;
    if (this.openCalls === 0) void this.channel.close();
  }
}

/** Lends a bounded number of channels, which it opens as they are needed, in the order of asking. */
export class ChannelPool {
  private readonly free: PooledChannel[] = [];
  private readonly waiting = new Set<Borrower>();
  private openCount = 0;
  private openingCount = 0;
  private isWaking = false;

  constructor(
    private readonly link: Link,
    private readonly hooks?: ChannelHooks,
  ) {}

  /** Borrowers are waiting, and only a release can serve them. */
  get isExhausted(): boolean {
    return this.waiting.size > 0 && this.openCount >= this.limit;
  }

  /**
   * Undefined where none is free; the borrower is then pumped when its turn has come. A message that `mayBeRefused`
   * gets a channel with no open calls, unless every channel that the pool may open has some.
   */
  acquire(borrower: Borrower, connection: Connection, mayBeRefused: boolean): PooledChannel | undefined {
    const channel = mayBeRefused ? this.takeLeastCalled() : this.free.pop();
    if (channel) {
      channel.borrower = borrower;
      return channel;
    }
    this.waiting.add(borrower);
    if (this.mayOpen) void this.open(connection);
    return undefined;
  }

  release(channel: PooledChannel): void {
    channel.borrower = undefined;
    this.free.push(channel);
    if (this.waiting.size > 0) this.wake();
  }

  private get limit(): number {
    const share = Math.floor((this.link.connection?.maxChannels || Infinity) * SHARE_OF_CHANNEL_MAX);
    return Math.max(1, Math.min(MAX_CHANNELS, share));
  }

  private get mayOpen(): boolean {
    return this.openingCount < this.waiting.size && this.openCount + this.openingCount < this.limit;
  }

  private takeLeastCalled(): PooledChannel | undefined {
    const fewest = Math.min(...this.free.map(({ openCalls }) => openCalls));
    if (this.free.length === 0 || (fewest > 0 && this.openCount < this.limit)) return undefined;
    const at = this.free.findLastIndex(({ openCalls }) => openCalls === fewest);
    return this.free.splice(at, 1)[0];
  }

  private wake(): void {
    if (this.isWaking) return;
    this.isWaking = true;
    // One that cannot use what is free joins the end again, so each gets one turn.
    let turns = this.waiting.size;
    for (const borrower of this.waiting) {
      if (turns-- === 0 || (this.free.length === 0 && !this.mayOpen)) break;
      this.waiting.delete(borrower);
      borrower.pump();
    }
    this.isWaking = false;
  }

  private async open(connection: Connection): Promise<void> {
    let pooled: PooledChannel | undefined;
    this.openingCount++;
    try {
      const channel = await connection.openChannel({
        confirm: true,
        onReturn: (message) => pooled?.borrower?.onReturn(message),
        onDrain: () => {
          if (pooled) pooled.isFull = false;
          pooled?.borrower?.pump();
        },
        onClose: (refusal) => pooled && this.onClose(pooled, refusal),
      });
      await this.hooks?.prepare(channel);
      if (channel.isOpen) {
        this.free.push((pooled = new PooledChannel(channel)));
        this.openCount++;
      }
    } catch {
      // The publishes keep their place until their time is up.
      await sleep(backoffMs(1), this.link.signal);
    }
    this.openingCount--;
    this.wake();
  }

  private onClose(channel: PooledChannel, refusal: Error | undefined): void {
    const at = this.free.indexOf(channel);
    if (at >= 0) this.free.splice(at, 1);
    this.openCount--;
    channel.borrower?.onClose(refusal);
    this.hooks?.onClose(channel);
    // The connection may be closing too, which is known only once this call has returned.
    queueMicrotask(() => this.wake());
  }
}
