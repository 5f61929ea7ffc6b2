import { Fifo } from '../../collections/fifo.js';
import type { Admission, Job, Slot } from './job.js';

export interface Starter {
  /** While it says no, the job and those behind it wait for a call of `pump`. */
  mayStart(job: Job): boolean;
  /** The job has a slot until `free` is called. */
  start(job: Job): void;
}

/** Starts up to `concurrency` jobs of one queue at once, in order of arrival. */
export class ConcurrencyLimit implements Admission {
  /** While set, nothing starts. */
  isHalted = true;

  private used = 0;
  private isPumping = false;
  private readonly reservations = new Fifo<(slot: Slot) => void>();
  private readonly events = new Fifo<Job>();
  /** Apart from events, so that they can pass those while the process stands still for a trial. */
  private readonly requests = new Fifo<Job>();

  constructor(
    private readonly concurrency: number,
    private readonly starter: Starter,
  ) {}

  get waiting(): number {
    return this.events.length + this.requests.length;
  }

  add(job: Job): void {
    (job.delivery.message.properties.replyTo === undefined ? this.events : this.requests).push(job);
    this.pump();
  }

  /** Resolves to the next slot that is free while the queue is not halted. */
  reserve(): Promise<Slot> {
    return new Promise((resolve) => {
      this.reservations.push(resolve);
      this.pump();
    });
  }

  free(): void {
    this.used--;
    this.pump();
  }

  pump(): void {
    // A job can end as it starts.
    if (this.isPumping) return;
    this.isPumping = true;
    while (this.used < this.concurrency && !this.isHalted && this.fillSlot());
    this.isPumping = false;
  }

  /** Removes and returns the waiting events beyond the first `keep`. */
  takeSurplus(keep: number): Job[] {
    const waiting = this.events.toArray();
    this.events.reset(waiting.slice(0, keep));
    return waiting.slice(keep);
  }

  takeWaiting(): Job[] {
    return [this.events, this.requests].flatMap((line) => line.reset());
  }

  private fillSlot(): boolean {
    const line = this.nextLine();
    const reservation = this.reservations.shift();
    if (!reservation && !line) return false;
    this.used++;
    if (reservation) reservation(this.slot);
    else this.starter.start(line?.shift() as Job);
    return true;
  }

  private nextLine(): Fifo<Job> | undefined {
    const { events, requests } = this;
    if (!this.isReady(requests)) return this.isReady(events) ? events : undefined;
    const isEventOlder =
      this.isReady(events) && (events.first as Job).delivery.tag < (requests.first as Job).delivery.tag;
    return isEventOlder ? events : requests;
  }

  private isReady({ first }: Fifo<Job>): boolean {
    return first !== undefined && this.starter.mayStart(first);
  }

  private readonly slot: Slot = {
    startsNow: (job) => !this.isHalted && (job.isOnTrial || this.starter.mayStart(job)),
    use: (job) => this.starter.start(job),
    release: () => this.free(),
  };
}
