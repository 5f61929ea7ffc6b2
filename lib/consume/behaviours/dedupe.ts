import { isUint8Array } from 'node:util/types';
import { TransientError } from '../../common/errors.js';
import { reasonOf } from '../../common/reason.js';
import { claimBatch } from '../../dedupe/claim-batch.js';
import type { Claim, DedupeKey, DedupeStore } from '../../dedupe/dedupe-store.js';
import type { HandlerSettings } from '../../options/handler-options.js';
import { SHORT_WAIT_MS } from '../../policy/decide.js';
import { dedupeIdOf } from '../../wire/history.js';
import { parseJson, stringifyJson } from '../../wire/json.js';
import { DUPLICATE } from '../attempt/attempt.js';
import type { Attempt, Ending, Item, Result } from '../attempt/attempt.js';
import type { Answer } from '../attempt/reply.js';
import { keyOf } from '../read/keys.js';
import type { Delivery } from '../source/delivery.js';
import type { Behaviour, BehaviourContext, Handle } from './behaviour.js';

type Terms = NonNullable<HandlerSettings['dedupe']>;

/** Its twin is running, and may yet fail. */
const BUSY: Ending = { kind: 'defer', ms: SHORT_WAIT_MS };

const NOT_NOW: Ending = { kind: 'defer', ms: 0 };

/** Runs a handler under a claim on its messages' keys, and skips the work that has been done. */
export const dedupe: Behaviour = (next, settings, context) => {
  if (!settings.dedupe || !context.dedupeStore) return next;
  const deduper = new Deduper(next, settings.name, settings.dedupe, context.dedupeStore, context);
  return (attempt) => (attempt.batch ? deduper.handleBatch(attempt) : deduper.handleOne(attempt)).catch(failed);
};

class Deduper {
  constructor(
    private readonly next: Handle,
    private readonly handler: string,
    private readonly terms: Terms,
    private readonly store: DedupeStore,
    private readonly context: BehaviourContext,
  ) {}

  async handleOne(attempt: Attempt): Promise<Result> {
    const id = this.idOf(attempt.item);
    if (id === undefined) return this.next(attempt);
    const claim = await this.store.claim(this.keyFor(id), this.terms).catch(unreachable);
    if (claim.state === 'claimed') return this.runClaimed(attempt, claim);
    if (claim.state === 'busy') return BUSY;
    if (claim.reply && attempt.reply) attempt.reply.answers = restoreAnswers(claim.reply);
    return DUPLICATE;
  }

  /** The handler gets the members that are new, and of several with one key the first. */
  async handleBatch(attempt: Attempt): Promise<Result> {
    const { items } = attempt;
    const ids = items.map((item) => this.idOf(item));
    const distinct = [...new Set(ids)].filter((id) => id !== undefined);
    if (distinct.length === 0) return this.next(attempt);
    const keys = distinct.map((id) => this.keyFor(id));
    const claim = await claimBatch(this.store, keys, this.terms).catch(unreachable);

    const states = new Map<string | undefined, string | undefined>(distinct.map((id, at) => [id, claim.states[at]]));
    const skipped = new Map<Delivery, Ending>();
    const twins: Delivery[] = [];
    const fresh = items.filter(({ delivery }, at) => {
      const state = states.get(ids[at]);
      if (state === 'claimed') states.set(ids[at], 'taken');
      else if (state === 'taken') twins.push(delivery);
      else if (state) skipped.set(delivery, state === 'done' ? DUPLICATE : BUSY);
      return state === undefined || state === 'claimed';
    });
    if (!fresh[0]) return { ...DUPLICATE, skipped };
    attempt.batch = fresh;
    attempt.item = fresh[0];
    const result = await (claim.states.includes('claimed') ? this.runClaimed(attempt, claim) : this.next(attempt));
    for (const twin of twins) skipped.set(twin, result.kind === 'done' ? DUPLICATE : BUSY);
    return { ...result, skipped };
  }

  private async runClaimed(attempt: Attempt, claim: Claim): Promise<Result> {
    let isOpen = true;
    const release = async (): Promise<void> => {
      if (!isOpen) return;
      isOpen = false;
      await claim.release().catch((error: unknown) => this.warn('release a claim', error));
    };
    if (attempt.abortReason) return release().then(() => failed(attempt.abortReason));
    if (this.context.isHalted()) return release().then(() => NOT_NOW);

    const renew = (): void => void claim.renew().catch((error: unknown) => this.warn('renew a claim', error));
    const renewer = setInterval(renew, this.terms.leaseMs / 3).unref();
    // A lease is left to lapse, as the handler may still be at work. An open transaction would hold a connection.
    attempt.onGiveUp(() => {
      clearInterval(renewer);
      if (claim.transaction) void release();
    });
    attempt.transaction = claim.transaction;
    attempt.beforeMethod = claim.rejoin;
    let result: Result;
    let reply: string | undefined;
    try {
      result = await (claim.run ? claim.run(() => this.next(attempt)) : this.next(attempt));
      reply = attempt.reply && result.kind === 'done' ? storeAnswers(attempt.reply.answers) : undefined;
    } catch (error) {
      result = failed(error);
    }
    clearInterval(renewer);
    if (result.kind !== 'done') return release().then(() => result);
    if (!isOpen) return failed(new TransientError('the transaction was given up'));
    isOpen = false;
    try {
      await claim.complete(reply);
    } catch (cause) {
      if (claim.transaction) return failed(new TransientError("the handler's transaction did not commit", { cause }));
      // The work is done. Running it again would cause the very duplicate that the record is for.
      this.warn('record finished work', cause);
    }
    return result;
  }

  private idOf({ delivery, payload }: Item): string | undefined {
    const { key } = this.terms;
    const id = key ? keyOf('dedupe', key, payload, delivery) : dedupeIdOf(delivery.message);
    if (id !== undefined) return id;
    this.context.reporter.once(
      'warn',
      `${this.handler} got a message with no dedupe key, and runs such messages unchecked; ` +
        'publish with a messageId, or give dedupe a function that finds a key',
    );
    return undefined;
  }

  private keyFor(id: string): DedupeKey {
    return { queue: this.context.queue, handler: this.handler, id };
  }

  private warn(task: string, error: unknown): void {
    const { reporter, queue } = this.context;
    reporter.say('warn', `The dedupe store could not ${task} for ${queue}: ${reasonOf(error)}`);
  }
}

function failed(error: unknown): Result {
  return { kind: 'failed', error };
}

function unreachable(cause: unknown): never {
  throw new TransientError('the dedupe store cannot be reached', { cause });
}

/** A stored format: a JSON array of `{ value, options }`, where bytes stand as `base64` in place of `value`. */
function storeAnswers(answers: readonly Answer[]): string | undefined {
  const storable = ({ value, options }: Answer): object =>
    isUint8Array(value) ? { base64: Buffer.from(value).toString('base64'), options } : { value, options };
  return stringifyJson(answers.map(storable));
}

function restoreAnswers(stored: string): Answer[] {
  return (parseJson(stored) as (Answer & { base64?: string })[]).map(({ value, base64, options }) => ({
    value: base64 === undefined ? value : Buffer.from(base64, 'base64'),
    options,
  }));
}
