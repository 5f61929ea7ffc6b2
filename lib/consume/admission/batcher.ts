import { MAX_PREFETCH_BYTES } from '../../policy/prefetch.js';
import type { Handler } from '../attempt/attempt.js';
import type { Admission, Job } from './job.js';

interface OpenBatch {
  readonly jobs: Job[];
  readonly timer: NodeJS.Timeout;
  bytes: number;
}

export interface BatcherListener {
  /** Gets a single job, or the first job of a batch. */
  next(job: Job): void;
  onInvalid(job: Job, error: unknown): void;
  /** A validation that took time has ended. */
  onChecked(): void;
}

/** Gathers each handler's messages until there are `size` of them, or the first has waited `waitMs`. */
export class Batcher implements Admission {
  /** Members that are being validated. */
  checking = 0;

  private readonly open = new Map<Handler, OpenBatch>();

  constructor(private readonly listener: BatcherListener) {}

  /** A member is validated before it joins, so that an invalid one does not break up the batch. */
  add(job: Job): void {
    const { route } = job;
    if (!route?.handler.settings.batch || route.isRequest || job.runsSingly) return this.listener.next(job);
    if (!route.reading) return this.join(job, route.handler);
    const { handler } = route;
    const join = (value: unknown): void => {
      job.checked = { value };
      this.join(job, handler);
    };
    const refuse = (error: unknown): void => this.listener.onInvalid(job, error);
    let checked: unknown;
    try {
      checked = handler.checkMember(route.reading.payload);
    } catch (error) {
      return refuse(error);
    }
    if (!(checked instanceof Promise)) return join(checked);
    this.checking++;
    void checked.then(join, refuse).then(() => {
      this.checking--;
      this.listener.onChecked();
    });
  }

  /** Passes on the batches that are not full yet. */
  flush(): void {
    for (const handler of [...this.open.keys()]) this.close(handler);
  }

  takeWaiting(): Job[] {
    return [...this.open.keys()].flatMap((handler) => this.take(handler));
  }

  private join(job: Job, handler: Handler): void {
    const { size = 1, waitMs } = handler.settings.batch ?? {};
    let batch = this.open.get(handler);
    if (!batch)
      this.open.set(handler, (batch = { jobs: [], bytes: 0, timer: setTimeout(() => this.close(handler), waitMs) }));
    batch.bytes += job.route?.bytes ?? 0;
    if (batch.jobs.push(job) >= size || batch.bytes >= MAX_PREFETCH_BYTES) this.close(handler);
  }

  private close(handler: Handler): void {
    const jobs = this.take(handler);
    if (!jobs[0]) return;
    jobs[0].batch = jobs;
    this.listener.next(jobs[0]);
  }

  private take(handler: Handler): Job[] {
    const batch = this.open.get(handler);
    this.open.delete(handler);
    clearTimeout(batch?.timer);
    return batch?.jobs ?? [];
  }
}
