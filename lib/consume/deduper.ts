import { isUint8Array } from 'node:util/types';
import type { Claim, DedupeStore } from '../dedupe/dedupe-store.js';
import { TransientError } from '../common/errors.js';
import type { HandlerSettings } from '../options/handler-options.js';
import { reasonOf } from '../common/reason.js';
import type { Reporter } from '../telemetry/reporter.js';
import { keyOf } from './reader.js';
import type { Answer } from './reply.js';
import type { Attempt } from './attempt.js';

type Terms = NonNullable<HandlerSettings['dedupe']>;

/** Runs a handler under a claim on its message's key, or marks the run as skipped. */
export class Deduper {
  /** The claims of running handlers, with the timers that renew them. */
  private readonly live = new Map<Claim, NodeJS.Timeout>();

  constructor(
    private readonly store: DedupeStore,
    private readonly queue: string,
    private readonly reporter: Reporter,
  ) {}

  async run(run: Attempt, terms: Terms, work: () => Promise<unknown>): Promise<unknown> {
    const handler = run.handler.settings.name;
    const id = terms.key ? keyOf(run.job, terms.key, 'dedupe') : run.job.messageId;
    if (!id) {
      this.warnOfNoKey(handler);
      return work();
    }
    const claim = await this.store.claim({ queue: this.queue, handler, id }, terms).catch((cause: unknown) => {
      throw new TransientError('the dedupe store cannot be reached', { cause });
    });
    if (claim.state === 'claimed') return this.runClaimed(run, claim, terms, work);
    run.skipped = claim.state;
    if (claim.state === 'done' && claim.reply && run.reply) run.reply.answers = restore(claim.reply);
  }

  /** For handlers that shutdown has given up. An open transaction would keep the app's pool from closing. */
  giveUp(): void {
    for (const [claim, renewer] of this.live) {
      clearInterval(renewer);
      if (claim.transaction) void this.release(claim);
    }
  }

  private async runClaimed(
    run: Attempt,
    claim: Claim,
    { leaseMs }: Terms,
    work: () => Promise<unknown>,
  ): Promise<void> {
    // Once the run has timed out its lease is left to lapse, so that a retry can take over.
    const renewer = setInterval(() => {
      if (run.slot < 0) clearInterval(renewer);
      else claim.renew().catch((error: unknown) => this.complain('renew a claim', error));
    }, leaseMs / 3).unref();
    this.live.set(claim, renewer);
    let reply: string | undefined;
    try {
      if (run.abortReason) throw run.abortReason;
      run.transaction = claim.transaction;
      await work();
      if (claim.transaction && !this.live.has(claim)) throw new TransientError('the transaction was given up');
      reply = run.reply && store(run.reply.answers);
    } catch (error) {
      await this.release(claim);
      throw error;
    } finally {
      clearInterval(renewer);
      this.live.delete(claim);
    }
    await claim.complete(reply).catch((cause: unknown) => {
      if (claim.transaction) throw new TransientError("the handler's transaction did not commit", { cause });
      // The work is done. Running it again would cause the very duplicate that the record is for.
      this.complain('record finished work', cause);
    });
  }

  private async release(claim: Claim): Promise<void> {
    if (this.live.delete(claim))
      await claim.release().catch((error: unknown) => this.complain('release a claim', error));
  }

  private warnOfNoKey(handler: string): void {
    this.reporter.once(
      'warn',
      `${handler} got a message with no dedupe key, and runs such messages unchecked; ` +
        'publish with a messageId, or give dedupe a function that finds a key',
    );
  }

  private complain(task: string, error: unknown): void {
    this.reporter.say('warn', `The dedupe store could not ${task} for ${this.queue}: ${reasonOf(error)}`);
  }
}

/** A stored format: a JSON array of `{ value, options }`, where bytes stand as `base64` in place of `value`. */
function store(answers: readonly Answer[]): string {
  const storable = ({ value, options }: Answer): object =>
    isUint8Array(value) ? { base64: Buffer.from(value).toString('base64'), options } : { value, options };
  return JSON.stringify(answers.map(storable));
}

function restore(stored: string): Answer[] {
  return (JSON.parse(stored) as (Answer & { base64?: string })[]).map(({ value, base64, options }) => ({
    value: base64 === undefined ? value : Buffer.from(base64, 'base64'),
    options,
  }));
}
