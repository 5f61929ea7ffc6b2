import { performance } from 'node:perf_hooks';
import { NOT_FOUND, replyCodeOf } from '../broker/driver.js';
import type { Connection } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { Chain } from '../collections/chain.js';
import { Fifo } from '../collections/fifo.js';
import type { PublishErrorCode } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import type { Message } from '../wire/message.js';
import { MAX_HEADER_BYTES, headerBytes } from '../wire/sendable.js';
import type { Borrower, ChannelPool, PooledChannel } from './channel-pool.js';
import { refusalOf } from './failures.js';
import { findReturned } from './pending-publish.js';
import type { PendingPublish } from './pending-publish.js';
import { KnownGood } from './known-good.js';
import type { Prerequisite } from './prerequisite.js';

const MAX_UNCONFIRMED = 2_048;
const MAX_UNCONFIRMED_BYTES = 16 * 1024 * 1024;
/** After this many publishes on one channel, a lane gives way to those that have none. */
const PUBLISHES_PER_TURN = 256;

type Filter = (publish: PendingPublish) => boolean;

/**
 * The publishes to one exchange, in order. It holds a channel of the pool for as long as any is unconfirmed. The broker
 * refuses a message by closing its channel, so one that is not known to be good is sent alone.
 */
export class Lane implements Borrower {
  private readonly waiting = new Fifo<PendingPublish>();
  private readonly unconfirmed = new Chain<PendingPublish>();
  private readonly knownGood = new KnownGood();
  private unconfirmedBytes = 0;
  private channel: PooledChannel | undefined;
  private sentThisTurn = 0;
  private isSendingAlone = false;
  private awaited: Prerequisite | undefined;

  constructor(
    private readonly link: Link,
    private readonly pool: ChannelPool,
  ) {}

  get isIdle(): boolean {
    return this.waiting.length === 0 && this.unconfirmed.size === 0;
  }

  add(publish: PendingPublish): void {
    this.waiting.push(publish);
    this.pump();
  }

  /** Sends as many of the waiting publishes as may go now. */
  pump(): void {
    const { connection, blockedBy } = this.link;
    if (!connection || blockedBy !== undefined) return;
    for (let publish = this.waiting.first; publish; publish = this.waiting.first) {
      const { prerequisite } = publish.options;
      if (prerequisite?.isMet === false) return this.waitFor(prerequisite);
      if (this.channel && !this.hasRoom(this.channel)) return;
      const mayBeRefused = publish.isSuspect || !this.knownGood.covers(publish.message);
      if (this.channel && mayBeRefused) return;
      this.channel ??= this.pool.acquire(this, connection, mayBeRefused);
      if (!this.channel) return;
      this.waiting.shift();
      this.isSendingAlone = mayBeRefused;
      this.write(publish, this.channel, connection);
      this.releaseIfConfirmed();
    }
  }

  /** Fails the publishes that `isAffected` picks. Those not yet sent never will be. */
  abandon(isAffected: Filter, code: PublishErrorCode, problem: string): void {
    for (const publish of this.unconfirmed) {
      if (publish.isDone || !isAffected(publish)) continue;
      publish.mayHaveArrived = true;
      publish.fail(code, problem);
    }
    this.failWaiting(isAffected, code, problem);
  }

  /** Fails the publishes whose time is up, and sees that they hold up no others. */
  expire(isLate: Filter, problem: string): void {
    this.abandon(isLate, 'timeout', problem);
    // A queue that is down may never confirm, and a message that must go alone would wait for that.
    if (this.channel && this.link.blockedBy === undefined && [...this.unconfirmed].every(({ isDone }) => isDone)) {
      this.channel.retire();
      this.onClose(undefined);
    }
    this.pump();
  }

  onReturn(message: Message): void {
    const publish = findReturned(message, this.unconfirmed);
    if (publish) publish.wasReturned = true;
  }

  onClose(refusal: Error | undefined): void {
    const unanswered = this.unconfirmed.takeAll();
    this.channel = undefined;
    this.unconfirmedBytes = this.sentThisTurn = 0;
    this.knownGood.reset(refusal);

    for (const publish of unanswered) {
      if (refusal && unanswered.length === 1) {
        publish.fail(...refusalOf(refusal));
        continue;
      }
      publish.mayHaveArrived = true;
      publish.wasReturned = false;
      publish.isSuspect = refusal !== undefined;
      if (publish.options.atMostOnce) publish.fail('disconnected', 'lost its channel');
    }
    this.waiting.reset([...unanswered.filter(({ isDone }) => !isDone), ...this.waiting.toArray()]);
    if (refusal && replyCodeOf(refusal) === NOT_FOUND) {
      // One that has yet to declare the exchange may still succeed.
      this.failWaiting(({ options }) => options.prerequisite?.isMet !== false, ...refusalOf(refusal));
      // So that the next message declares it again.
      for (const { options } of unanswered) options.prerequisite?.reset();
    }
    // The connection may be closing too, which is known only once this call has returned.
    queueMicrotask(() => this.pump());
  }

  private hasRoom(channel: PooledChannel): boolean {
    if (channel.isFull || this.isSendingAlone) return false;
    if (this.unconfirmed.size >= MAX_UNCONFIRMED || this.unconfirmedBytes > MAX_UNCONFIRMED_BYTES) return false;
    return this.sentThisTurn < PUBLISHES_PER_TURN || !this.pool.isExhausted;
  }

  private waitFor(prerequisite: Prerequisite): void {
    if (this.awaited === prerequisite) return;
    this.awaited = prerequisite;
    void prerequisite
      .meet()
      .catch((error: unknown) => {
        const code = this.link.isClosed ? 'closed' : 'refused';
        this.failWaiting(({ options }) => options.prerequisite === prerequisite, code, `cannot go: ${reasonOf(error)}`);
      })
      .then(() => {
        this.awaited = undefined;
        this.pump();
      });
  }

  private failWaiting(isAffected: Filter, code: PublishErrorCode, problem: string): void {
    const affected: PendingPublish[] = [];
    for (const publish of this.waiting.reset()) (isAffected(publish) ? affected : this.waiting).push(publish);
    for (const publish of affected) publish.fail(code, problem);
  }

  private write(publish: PendingPublish, pooled: PooledChannel, { maxHeaderBytes }: Connection): void {
    const { message, options } = publish;
    if (options.isWithdrawn?.()) return publish.fail('closed', 'was withdrawn');
    // A frame over the agreed size would close the connection.
    if (maxHeaderBytes < MAX_HEADER_BYTES && message.headers && headerBytes(message.headers) > maxHeaderBytes) {
      return publish.fail('invalid', `has over ${maxHeaderBytes} bytes of headers; raise frameMax, or use the body`);
    }
    if (options.expires) message.expiration = String(Math.max(0, Math.ceil(publish.deadline - performance.now())));
    try {
      pooled.isFull = !pooled.channel.publish(message, (accepted) => this.confirm(publish, accepted));
    } catch (error) {
      if ((error as Error).name !== 'IllegalOperationError') {
        return publish.fail('invalid', `cannot be encoded: ${reasonOf(error)}`);
      }
      // The channel is closing. Its end puts the publish back in line.
      pooled.isFull = true;
    }
    this.unconfirmed.add(publish);
    this.unconfirmedBytes += message.body.length;
    this.sentThisTurn++;
    options.onSent?.(pooled);
  }

  private confirm(publish: PendingPublish, accepted: boolean): void {
    // Only a publish that is done can be left on a retired channel, so this is never one that was sent again.
    if (!this.unconfirmed.remove(publish)) return;
    this.unconfirmedBytes -= publish.message.body.length;
    if (this.isSendingAlone) this.knownGood.add(publish.message);
    this.releaseIfConfirmed();
    if (publish.wasReturned) {
      publish.fail('unroutable', 'reached no queue; bind one, or set mandatory: false if there may be no subscriber');
    } else if (!accepted) {
      // Other queues behind the exchange may have taken it.
      publish.mayHaveArrived = true;
      publish.fail('refused', 'was refused by a queue that is full or unavailable');
    } else {
      publish.finish();
    }
    if (this.waiting.length > 0) this.pump();
  }

  private releaseIfConfirmed(): void {
    const { channel } = this;
    if (!channel || this.unconfirmed.size > 0) return;
    this.channel = undefined;
    this.sentThisTurn = 0;
    this.pool.release(channel);
  }
}
