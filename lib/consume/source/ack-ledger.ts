import type { Channel } from '../../broker/driver.js';
import { Chain, Chained } from '../../collections/chain.js';

export type Verdict = 'ack' | 'requeue' | 'reject';
type VerdictChannel = Pick<Channel, Verdict>;

/** A delivery's place in the ledger. Only the ledger writes these fields. */
export class Entry extends Chained {
  /** `held` until its first verdict, `ready` while it waits for a flush, and `gone` once it has left the ledger. */
  state: 'held' | 'ready' | 'gone' = 'held';
  verdict: Verdict = 'ack';

  constructor(
    readonly tag: number,
    readonly bytes: number,
  ) {
    super();
  }
}

/** The unsettled deliveries of one channel, oldest first. It sends each verdict once, in as few frames as is safe. */
export class AckLedger<Delivery extends Entry> {
  /** The size, on arrival, of the deliveries that it keeps. */
  bytes = 0;

  private readonly unsettled = new Chain<Delivery>();
  private ready: Delivery[] = [];
  /** Acks in order of delivery wait as a count and the last tag, so that their bodies can be collected young. */
  private ackedInOrder = 0;
  private lastAckedTag = 0;

  /** `requestFlush` is called when the first verdict of a round is in; it must lead to a call of `flush`. */
  constructor(
    private readonly channel: VerdictChannel,
    private readonly requestFlush: () => void,
  ) {}

  /** Deliveries that the broker still counts against the window. */
  get size(): number {
    return this.unsettled.size + this.ackedInOrder;
  }

  /** Those that it keeps, oldest first. */
  get entries(): Delivery[] {
    return [...this.unsettled];
  }

  /** Deliveries must be added in the order of their tags. */
  add(delivery: Delivery): void {
    this.unsettled.add(delivery);
    this.bytes += delivery.bytes;
  }

  /** The first verdict wins. Returns whether this was it. */
  settle(delivery: Delivery, verdict: Verdict): boolean {
    if (delivery.state !== 'held') return false;
    const isFirstOfRound = this.ready.length + this.ackedInOrder === 0;
    if (verdict === 'ack' && delivery === this.unsettled.oldest) {
      this.remove(delivery);
      this.ackedInOrder++;
      this.lastAckedTag = delivery.tag;
    } else {
      delivery.state = 'ready';
      delivery.verdict = verdict;
      this.ready.push(delivery);
    }
    if (isFirstOfRound) this.requestFlush();
    return true;
  }

  /** Sends the verdicts that are ready, and returns the number of frames that took. */
  flush(): number {
    const { ready, unsettled, ackedInOrder } = this;
    this.ready = [];
    this.ackedInOrder = 0;
    let frames = 0;
    if (ackedInOrder > 0) {
      this.channel.ack(this.lastAckedTag, ackedInOrder > 1);
      frames++;
    }
    // `multiple` covers every older tag on the channel, so it serves only a run that starts at the oldest.
    for (let first = unsettled.oldest; first?.state === 'ready'; first = unsettled.oldest) {
      let last = first;
      while (first.verdict !== 'reject' && last.next?.state === 'ready' && last.next.verdict === first.verdict) {
        const { next } = last;
        this.remove(last);
        last = next;
      }
      this.send(last, last !== first);
      frames++;
    }
    for (const delivery of ready) {
      if (delivery.state !== 'ready') continue;
      this.send(delivery, false);
      frames++;
    }
    return frames;
  }

  /** The channel has closed. Returns the deliveries that it still kept; none can be settled any more. */
  close(): Delivery[] {
    const returned = this.entries;
    for (const delivery of returned) this.remove(delivery);
    this.ackedInOrder = 0;
    return returned;
  }

  private send(delivery: Delivery, multiple: boolean): void {
    this.remove(delivery);
    this.channel[delivery.verdict](delivery.tag, multiple);
  }

  private remove(delivery: Delivery): void {
    this.unsettled.remove(delivery);
    this.bytes -= delivery.bytes;
    delivery.state = 'gone';
  }
}
