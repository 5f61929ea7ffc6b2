import type { Codec } from '../../lib/wire/body.js';
import type { Account, Run } from './ledger.js';
import type { Replica } from './replica.js';
import type { QueuePlan } from './schedule.js';

/** The broker closes a connection that has been silent for this long. */
const HEARTBEAT_LIMIT_MS = 3_000;

const forever = (): Promise<never> => new Promise(() => undefined);

/** The user's code in one process: it does with each message what the schedule says, and enters that in the ledger. */
export class Workload {
  readonly running = new Set<Run>();
  /** The broadcasts that it has got. */
  readonly heard = new Set<unknown>();
  /** By queue. */
  readonly lastStartAt = new Map<string, number>();

  readonly codec: Codec = {
    decode: (_body, { messageId = '' }) => {
      const account = this.replica.world.ledger.accounts.get(messageId);
      if (account?.plan.behaviour === 'kills-in-codec') this.replica.crash(account);
      return undefined;
    },
  };

  constructor(private readonly replica: Replica) {}

  async hear(id: unknown): Promise<void> {
    this.replica.world.trace?.write(`HEARD ${String(id)}`);
    this.heard.add(id);
    await this.replica.world.loop.sleep(5);
  }

  async handle(
    queue: QueuePlan,
    payload: unknown,
    attempt: number | undefined,
    closing: { by: number },
  ): Promise<void> {
    const { replica } = this;
    const { ledger, loop, trace } = replica.world;
    if (!replica.isAlive) return forever();
    const accounts = ([payload].flat() as { id: string }[]).map(({ id }) => ledger.accounts.get(id)!);
    const ids = accounts.map(({ plan }) => plan.id).join(' ');
    trace?.write(`START ${ids} attempt=${attempt ?? '?'}`);
    if (replica.paused.has(queue.name)) ledger.violate('pause', `${ids} started while ${queue.name} was paused`);
    const runs = accounts.map((account) => ledger.start(account, replica, closing));
    for (const run of runs) this.running.add(run);
    this.lastStartAt.set(queue.name, loop.now);

    const errors = await Promise.all(accounts.map((account) => this.work(account)));
    if (!replica.isAlive) return forever();
    const error = errors.find(Boolean);
    for (const [at, run] of runs.entries()) {
      this.running.delete(run);
      const own = errors[at] as (Error & { retryAfterMs?: number }) | undefined;
      const outcome = own?.name === 'DeferError' ? 'deferred' : own ? 'failed' : error ? 'spoilt' : 'succeeded';
      if (outcome === 'failed') run.account.failures++;
      if (runs.length === 1) run.retryAfterMs = own?.retryAfterMs;
      ledger.end(run, outcome);
    }
    trace?.write(`END ${ids} ${error?.message ?? 'ok'}`);
    if (error) throw error;
  }

  /** Resolves to the error to throw. */
  private async work(account: Account): Promise<Error | undefined> {
    const { replica } = this;
    const { loop, library } = replica.world;
    const { id, behaviour, durationMs, failures, queue, retryAfterMs } = account.plan;
    if (behaviour === 'kills-at-once') replica.crash(account);
    const isTooSlow = durationMs >= (queue.options.timeoutMs ?? Infinity);
    if (isTooSlow || behaviour === 'hangs' || behaviour === 'blocks' || behaviour === 'overstays') account.failures++;
    if (behaviour === 'hangs') return forever();
    if (behaviour === 'blocks') return void replica.block(durationMs, HEARTBEAT_LIMIT_MS, account);
    if (durationMs) await loop.sleep(durationMs);

    if (behaviour === 'kills-later') replica.crash(account);
    if (behaviour === 'fails-permanently') return new library.PermanentError(`${id} is invalid`);
    if (behaviour === 'fails-always' || (behaviour === 'flaky' && account.failures < failures)) {
      return new library.TransientError(`${id} failed`, { retryAfterMs });
    }
    const hasDeferred = account.runs.some(({ outcome, retryAfterMs }) => outcome === 'deferred' && retryAfterMs);
    if (behaviour === 'defers-always' || (behaviour === 'defers' && !hasDeferred)) {
      return new library.DeferError(`${id} is early`, { retryAfterMs });
    }
    const isOutage = queue.outage && loop.now >= queue.outage[0] && loop.now < queue.outage[1];
    return isOutage ? new library.TransientError('an outage') : undefined;
  }
}
