import { reasonOf } from '../../common/reason.js';
import type { QueueSettings } from '../../options/handler-options.js';
import type { RateLimitStore } from '../../rate-limit/rate-limit-store.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { Batcher } from './batcher.js';
import { ConcurrencyLimit } from './concurrency-limit.js';
import type { Starter } from './concurrency-limit.js';
import type { Admission, Job } from './job.js';
import { KeyOrder } from './key-order.js';
import { RateLimiter } from './rate-limiter.js';

export interface AdmissionListener extends Starter {
  /** A job is to wait in the broker. */
  postpone(job: Job, ms: number): void;
  onInvalid(job: Job, error: unknown): void;
  onChange(): void;
}

/** The steps of one queue, in the order in which a job passes them: order key, batch, rate limit, concurrency. */
export class Admissions implements Admission {
  /** Some step needs a message's handler or payload, so each job must come with its route. */
  readonly needsRoute: boolean;
  readonly slots: ConcurrencyLimit;

  private readonly order: KeyOrder;
  private readonly batcher: Batcher;
  private readonly rate: RateLimiter | undefined;

  constructor(
    settings: QueueSettings,
    { rateLimitStore, reporter }: { readonly rateLimitStore?: RateLimitStore; readonly reporter: Reporter },
    listener: AdmissionListener,
  ) {
    const { name, handlers, ordered, concurrency } = settings;
    this.needsRoute = handlers.some(({ orderBy, batch, rateLimit }) => orderBy ?? batch ?? rateLimit);
    const slots = (this.slots = new ConcurrencyLimit(concurrency, listener));
    this.rate =
      rateLimitStore &&
      new RateLimiter(settings, rateLimitStore, {
        next: (job) => slots.add(job),
        reserve: () => slots.reserve(),
        // A copy would lose its place in the order, and a request's expiry.
        mayPostpone: ({ route }) => !ordered && !route?.isRequest,
        postpone: (job, ms) => listener.postpone(job, ms),
        onStoreError: (error) =>
          reporter.say('warn', `Messages of ${name} wait, as the rate limit store failed: ${reasonOf(error)}`),
      });
    this.batcher = new Batcher({
      next: (job) => (this.rate ?? slots).add(job),
      onInvalid: (job, error) => listener.onInvalid(job, error),
      onChecked: () => listener.onChange(),
    });
    this.order = new KeyOrder((job) => (job.guard ? job.guard(job) : this.batcher.add(job)));
  }

  /** No job is between two steps. */
  get isSettled(): boolean {
    return this.batcher.checking === 0;
  }

  add(job: Job): void {
    (this.needsRoute ? this.order : this.slots).add(job);
  }

  /** For a job that has its key's turn and its guard's leave. */
  proceed(job: Job): void {
    this.batcher.add(job);
  }

  /** The job has left the process, so the next of its key may go on. */
  release(job: Job): void {
    if (job.route) this.order.release(job);
  }

  flush(): void {
    this.batcher.flush();
  }

  takeWaiting(): Job[] {
    const steps: (Admission | undefined)[] = [this.order, this.slots, this.rate, this.batcher];
    return steps.flatMap((step) => step?.takeWaiting() ?? []).flatMap((job) => job.takeApart());
  }
}
