import type { Driver } from '../broker/driver.js';
import type { DedupeStore } from '../dedupe/dedupe-store.js';
import type { Classifier } from '../policy/classify.js';
import { SHORT_WAIT_MS } from '../policy/decide.js';
import { TransientError } from '../common/errors.js';
import type { QueueSettings } from '../options/handler-options.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { SUSPECT_FROM } from '../policy/suspicion.js';
import type { Sender } from '../publish/sender.js';
import type { Reporter } from '../telemetry/reporter.js';
import { NO_HANDLER_REPLY } from '../wire/envelope.js';
import { Batcher } from './batcher.js';
import type { Brake } from './brake.js';
import { Copier } from './copier.js';
import { Deduper } from './deduper.js';
import type { Handler } from './attempt.js';
import type { Job } from './job.js';
import { KeyOrder } from './key-order.js';
import { OrderedTrials } from './ordered-trials.js';
import type { QueueTopology } from './queue-topology.js';
import { Reader } from './reader.js';
import type { ReadingRules } from './reader.js';
import { Reply } from './reply.js';
import { Attempt } from './attempt.js';
import type { Failure } from './attempt.js';
import { Scheduler } from './scheduler.js';
import type { Executor } from './scheduler.js';
import { Settler } from './settler.js';

/** What the queues of one broker share. */
export interface Services extends ReadingRules {
  readonly driver: Driver;
  readonly sender: Sender;
  readonly reporter: Reporter;
  readonly classify?: Classifier;
  readonly dedupeStore?: DedupeStore;
}

/** A message's way through one queue: decode, route, wait its turn, dedupe, handle, settle. */
export class Pipeline implements Executor {
  readonly reader: Reader;
  readonly scheduler: Scheduler;
  readonly copier: Copier;
  readonly settler: Settler;

  private readonly deduper: Deduper | undefined;
  private readonly order = new KeyOrder((job) => this.start(job));
  private readonly trials: OrderedTrials | undefined;
  private readonly batchers = new Map<Handler, Batcher>();
  private checkingMembers = 0;

  constructor(
    private readonly settings: QueueSettings,
    handlers: readonly Handler[],
    topology: QueueTopology,
    private readonly brake: Brake | undefined,
    private readonly services: Services,
  ) {
    const { driver, sender, reporter, classify, dedupeStore } = services;
    this.reader = new Reader(settings.name, handlers, services);
    this.scheduler = new Scheduler(settings.concurrency, this);
    this.copier = new Copier(topology, sender, reporter);
    this.deduper = dedupeStore && new Deduper(dedupeStore, settings.name, reporter);
    const rerun = (job: Job): void => (job.isRead ? this.start(job) : this.accept(job));
    const release = (job: Job): void => this.release(job);
    this.settler = new Settler({
      settings,
      topology,
      copier: this.copier,
      brake,
      reporter,
      driver,
      classify,
      rerun,
      release,
    });
    this.trials = settings.ordered ? new OrderedTrials(topology, sender, reporter, this) : undefined;
    for (const handler of handlers) {
      const { batch } = handler.settings;
      if (batch)
        this.batchers.set(
          handler,
          new Batcher(batch, (job, jobs) => this.scheduler.submit(new Attempt(job, handler, jobs))),
        );
    }
  }

  /** Nothing is running or being settled. */
  get isQuiet(): boolean {
    return this.scheduler.running === 0 && this.settler.busy === 0 && this.checkingMembers === 0;
  }

  /** Takes a job whose history has been read. */
  accept(job: Job): void {
    if (!this.read(job)) return;
    if (job.orderKey !== undefined) return this.order.admit(job, job.orderKey);
    if (job.handler?.settings.orderBy) {
      this.services.reporter.once(
        'warn',
        `orderBy of ${job.handler.settings.name} gave no key for a message; those run in no order`,
      );
    }
    const batcher = job.handler?.settings.batch && this.batchers.get(job.handler);
    if (batcher && !job.request && job.interruptions < SUSPECT_FROM) void this.gather(job, batcher);
    else this.start(job);
  }

  /** Runs a suspect by itself, past the gate. Resolves when it has ended, or its channel has. */
  async runSuspect(job: Job): Promise<void> {
    if (!job.isHeld || !this.read(job)) return;
    if (!job.handler) return this.fail(job, unmatched(job));
    const run = new Attempt(job, job.handler);
    run.passesGate = true;
    await new Promise<void>((resolve) => {
      run.onEnd = resolve;
      run.signal.addEventListener('abort', () => resolve());
      this.scheduler.submit(run);
    });
  }

  flushBatches(): void {
    for (const batcher of this.batchers.values()) batcher.flush();
  }

  /** The app is closing, and no handler that still runs will be waited for. */
  stop(): void {
    this.scheduler.stop();
    this.deduper?.giveUp();
  }

  /** A channel has closed, and `returned` went back to the broker. */
  abandon(returned: readonly Job[]): void {
    this.reader.excuses.remember(returned);
    const running = this.scheduler.dropLost();
    this.flushBatches();
    // A handler that is still running keeps its key, so that its redelivery cannot overtake it.
    for (const job of returned) if (!running.has(job)) this.release(job);
  }

  execute(run: Attempt): Promise<unknown> {
    if (run.job.request) run.reply = this.replyTo(run.job);
    const { instrumentation } = this.services.reporter;
    if (!instrumentation) return this.handleOnce(run);
    const messages = run.jobs.map((job) => ({
      ...job.describe(this.settings.name),
      message: job.message,
      exchange: job.exchange,
    }));
    let handling!: Promise<unknown>;
    // The span ends when the run is given up, though the handler may go on.
    const untilAborted = (): Promise<unknown> =>
      new Promise((resolve, reject) => {
        run.onAbort = reject;
        (handling = this.handleOnce(run)).then(resolve, reject);
      });
    instrumentation.process(messages, untilAborted).catch(() => undefined);
    return handling;
  }

  conclude(run: Attempt, failure: Failure | undefined): void {
    const { job, batch } = run;
    if (run.skipped === 'busy') return void this.settler.postponed(job, SHORT_WAIT_MS);
    job.interruptions = 0;
    if (!failure) {
      if (!run.skipped) this.brake?.succeeded();
      if (batch) for (const member of batch) this.succeed(member, run);
      else this.succeed(job, run);
    } else if (batch && batch.length > 1) {
      this.services.reporter.say(
        'warn',
        `A batch of ${run.handler.settings.name} failed, so its members run singly: ${reasonOf(failure.error)}`,
      );
      for (const member of batch) this.scheduler.submit(new Attempt(member, run.handler, [member]));
    } else {
      this.fail(job, failure, run.reply);
    }
  }

  private read(job: Job): boolean {
    try {
      if (!job.isRead) this.reader.readBody(job);
      return (job.isRead = true);
    } catch (error) {
      this.fail(job, { error });
      return false;
    }
  }

  private start(job: Job): void {
    if (!job.handler) this.fail(job, unmatched(job));
    else if (this.trials && job.interruptions >= SUSPECT_FROM) void this.trials.hold(job);
    else this.scheduler.submit(new Attempt(job, job.handler));
  }

  /** A member is validated before it joins, so that an invalid one does not break up the batch. */
  private async gather(job: Job, batcher: Batcher): Promise<void> {
    this.checkingMembers++;
    try {
      const checked = job.handler?.checkMember(job.payload);
      job.member = checked instanceof Promise ? await checked : checked;
      batcher.add(job);
    } catch (error) {
      this.fail(job, { error });
    }
    this.checkingMembers--;
  }

  private handleOnce(run: Attempt): Promise<unknown> {
    const { dedupe } = run.handler.settings;
    return dedupe && this.deduper ? this.deduper.run(run, dedupe, () => this.handle(run)) : this.handle(run);
  }

  private handle(run: Attempt): Promise<unknown> {
    const { job, handler, batch } = run;
    if (batch)
      return handler.invoke(
        batch.map(({ member }) => member),
        run,
      );
    if (!handler.settings.batch) return handler.invoke(job.payload, run);
    return Promise.resolve(handler.checkMember(job.payload)).then((member) => handler.invoke([member], run));
  }

  private succeed(job: Job, { reply, skipped }: Attempt): void {
    const { reporter } = this.services;
    const event = skipped ? 'duplicate' : 'handled';
    if (reporter.hasListeners(event) && !job.subscription.signal.aborted)
      reporter.emit(event, job.describe(this.settings.name));
    if (reply) return void this.settler.answered(job, reply);
    job.settle('ack');
    this.release(job);
  }

  private fail(job: Job, failure: Failure, reply = job.request && this.replyTo(job)): void {
    if (job.isHeld) {
      if (reply && !job.handler && job.request === 'nest') reply.filtered = { err: NO_HANDLER_REPLY };
      return void this.settler.failed(job, failure, reply);
    }
    this.release(job);
    if (job.subscription.signal.aborted) return;
    const facts = `queue=${this.settings.name} reason=${reasonOf(failure.error)}`;
    this.services.reporter.say('error', `${job.handler?.settings.name} failed after it had acked by hand: ${facts}`);
    reply?.fail(failure.error).catch(() => undefined);
  }

  private release(job: Job): void {
    if (job.orderKey !== undefined) this.order.release(job, job.orderKey);
  }

  private replyTo(job: Job): Reply {
    // With dedupe, nothing may reach the caller before it is recorded.
    return new Reply(job, this.services.sender, this.services.codec, !job.handler?.settings.dedupe);
  }
}

/** Transient, since in a rolling deploy a newer replica may have the handler. */
function unmatched({ pattern }: Job): Failure {
  return { error: new TransientError(`no handler matches ${show(pattern)}`) };
}
