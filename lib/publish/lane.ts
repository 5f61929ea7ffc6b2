import { performance } from 'node:perf_hooks';
import { NOT_FOUND, replyCodeOf } from '../broker/driver.js';
import type { Channel, Connection } from '../broker/driver.js';
import type { Link } from '../broker/link.js';
import { backoffMs, sleep } from '../common/timing.js';
import { Chain } from '../collections/chain.js';
import type { PublishErrorCode } from '../common/errors.js';
import { Fifo } from '../collections/fifo.js';
import { reasonOf } from '../common/reason.js';
import type { Outgoing } from '../wire/message.js';
import { MAX_HEADER_BYTES, headerBytes } from '../wire/sendable.js';
import { senderOf } from './parcel.js';
import type { Parcel } from './parcel.js';

export interface ChannelHooks {
  /** Runs before a new channel carries anything. */
  prepare(channel: Channel): Promise<unknown>;
  onClose(channel: Channel): void;
}

const MAX_UNCONFIRMED = 2_048;
const MAX_UNCONFIRMED_BYTES = 16 * 1024 * 1024;
/** No broker is set to refuse a body this small. */
const SAFE_BODY_BYTES = 4_096;

/**
 * The publishes to one exchange, in order, on a channel of their own. The broker refuses a message by closing its
 * channel, so a message unlike any that it has accepted here goes alone.
 */
export class Lane {
  private readonly waiting = new Fifo<Parcel>();
  private readonly unconfirmed = new Chain<Parcel>();
  private unconfirmedBytes = 0;
  private channel: Channel | undefined;
  private isOpening = false;
  private isFull = false;
  private awaitsLoner = false;
  /** -1 until the channel has had a confirm. */
  private largestAccepted = -1;
  private acceptedUserId: string | undefined;

  constructor(
    private readonly link: Link,
    private readonly hooks: ChannelHooks | undefined,
  ) {}

  get isIdle(): boolean {
    return this.waiting.length === 0 && this.unconfirmed.size === 0 && !this.isOpening;
  }

  add(parcel: Parcel): void {
    this.waiting.push(parcel);
    this.pump();
  }

  pump(): void {
    const { connection, blockedBy } = this.link;
    if (!connection || blockedBy !== undefined) return;
    for (let parcel = this.waiting.first; parcel; parcel = this.waiting.first) {
      if (!this.channel) return void this.open(connection);
      if (this.isFull || this.awaitsLoner || this.unconfirmed.size >= MAX_UNCONFIRMED) return;
      const alone = parcel.goesAlone || this.isUntried(parcel.message);
      if (this.unconfirmed.size > 0 && (alone || this.unconfirmedBytes > MAX_UNCONFIRMED_BYTES)) return;
      this.waiting.shift();
      this.write(parcel, this.channel, connection);
      this.awaitsLoner = alone && !parcel.isDone;
    }
  }

  /** Fails the parcels that `isDue` picks. Those not yet sent never will be. */
  abandon(isDue: (parcel: Parcel) => boolean, code: PublishErrorCode, problem: string): void {
    for (const parcel of this.unconfirmed) {
      if (parcel.isDone || !isDue(parcel)) continue;
      parcel.mayHaveArrived = true;
      parcel.fail(code, problem);
    }
    const waiting = this.waiting.toArray();
    for (const parcel of waiting) if (isDue(parcel)) parcel.fail(code, problem);
    this.waiting.reset(waiting.filter(({ isDone }) => !isDone));
  }

  /** Fails the parcels whose time is up, and sees that they hold up no others. */
  expire(isLate: (parcel: Parcel) => boolean, problem: string): void {
    this.abandon(isLate, 'timeout', problem);
    const { channel } = this;
    const isStuck = this.unconfirmed.size > 0 && [...this.unconfirmed].every(({ isDone }) => isDone);
    const mayCarryReplies = this.hooks && this.largestAccepted >= 0;
    // A queue that is down may never confirm, and a parcel that goes alone would wait for that.
    if (channel && isStuck && !mayCarryReplies && this.link.blockedBy === undefined) {
      this.onClose(channel, undefined);
      void channel.close();
    }
    this.pump();
  }

  async close(): Promise<void> {
    await this.channel?.close();
  }

  private isUntried({ body, userId }: Outgoing): boolean {
    return body.length > this.largestAccepted || (userId !== undefined && userId !== this.acceptedUserId);
  }

  private write(parcel: Parcel, channel: Channel, { maxHeaderBytes }: Connection): void {
    const { message, options } = parcel;
    if (options.isWithdrawn?.()) return parcel.fail('closed', 'was withdrawn');
    // A frame over the agreed size would close the connection.
    if (maxHeaderBytes < MAX_HEADER_BYTES && message.headers && headerBytes(message.headers) > maxHeaderBytes) {
      return parcel.fail('invalid', `has over ${maxHeaderBytes} bytes of headers; raise frameMax, or use the body`);
    }
    if (options.expires) message.expiration = String(Math.max(0, Math.ceil(parcel.deadline - performance.now())));
    try {
      this.isFull = !channel.publish(message, (accepted) => this.confirm(parcel, accepted));
    } catch (error) {
      if ((error as Error).name !== 'IllegalOperationError') {
        return parcel.fail('invalid', `cannot be encoded: ${reasonOf(error)}`);
      }
      // The channel is closing. Its end puts the parcel back in line.
      this.isFull = true;
    }
    this.unconfirmed.add(parcel);
    this.unconfirmedBytes += message.body.length;
    options.onSent?.(channel);
  }

  private confirm(parcel: Parcel, accepted: boolean): void {
    const { body, userId } = parcel.message;
    if (!this.unconfirmed.remove(parcel)) return;
    this.unconfirmedBytes -= body.length;
    this.awaitsLoner = false;
    this.largestAccepted = Math.max(this.largestAccepted, body.length, SAFE_BODY_BYTES);
    this.acceptedUserId = userId ?? this.acceptedUserId;
    if (parcel.wasReturned) {
      parcel.fail('unroutable', 'reached no queue; bind one, or set mandatory: false if there may be no subscriber');
    } else if (!accepted) {
      // Other queues behind the exchange may have taken it.
      parcel.mayHaveArrived = true;
      parcel.fail('refused', 'was refused by a queue that is full or unavailable');
    } else {
      parcel.finish();
    }
    if (this.waiting.length > 0) this.pump();
  }

  private async open(connection: Connection): Promise<void> {
    if (this.isOpening) return;
    this.isOpening = true;
    let channel: Channel | undefined;
    try {
      channel = await connection.openChannel({
        confirm: true,
        onReturn: (message) => {
          const parcel = channel === this.channel && senderOf(message, this.unconfirmed);
          if (parcel) parcel.wasReturned = true;
        },
        onDrain: () => {
          if (channel === this.channel) this.isFull = false;
          this.pump();
        },
        onClose: (refusal) => {
          if (channel && channel === this.channel) this.onClose(channel, refusal);
        },
      });
      await this.hooks?.prepare(channel);
      if (channel.isOpen) this.channel = channel;
    } catch {
      // The parcels keep their place until their time is up.
      await sleep(backoffMs(1));
    }
    this.isOpening = false;
    this.pump();
  }

  private onClose(channel: Channel, refusal: Error | undefined): void {
    const unanswered = this.unconfirmed.takeAll();
    this.channel = this.acceptedUserId = undefined;
    this.unconfirmedBytes = 0;
    this.largestAccepted = -1;
    this.isFull = this.awaitsLoner = false;

    for (const parcel of unanswered) {
      if (refusal && unanswered.length === 1) {
        parcel.fail(...refusalOf(refusal));
        continue;
      }
      parcel.mayHaveArrived = true;
      parcel.wasReturned = false;
      parcel.goesAlone = refusal !== undefined;
      if (parcel.options.onSent) parcel.fail('disconnected', 'lost its channel');
    }
    this.waiting.reset([...unanswered.filter(({ isDone }) => !isDone), ...this.waiting.toArray()]);
    if (refusal && replyCodeOf(refusal) === NOT_FOUND) this.abandon(() => true, ...refusalOf(refusal));
    this.hooks?.onClose(channel);
    // The connection may be closing too, which is known only once this call has returned.
    queueMicrotask(() => this.pump());
  }
}

function refusalOf(refusal: Error): [PublishErrorCode, string] {
  if (replyCodeOf(refusal) === NOT_FOUND) {
    return ['no-exchange', "found no such exchange; mend the name, or list it in the module's exchanges"];
  }
  return [/larger than/.test(refusal.message) ? 'too-large' : 'refused', `was refused: ${reasonOf(refusal.message)}`];
}
