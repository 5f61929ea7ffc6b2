// The checks that are made when a schedule has ended.
import type { VirtualHost } from '../../lib/testing/memory/virtual-host.js';
import { wasCutOff } from './ledger.js';
import type { Account, Ledger } from './ledger.js';
import { MAX_DEFER_MS } from './later-features.js';
import { isKiller } from './schedule.js';
import type { QueuePlan, Schedule } from './schedule.js';

export const REPLY_QUEUE = 'replies';
const MAX_CRASHES = 6;
/** For a killer that cannot be tried alone, and is found by its count. */
const MAX_CRASHES_BY_COUNT = 10;
/** The first crashes come before any trial. */
const CRASHES_BEFORE_TRIAL = 4;
/** A trial holds the other queues for about this long. */
const TRIAL_MS = 3_000;
/** `Date.now()` and timers count whole milliseconds. */
const CLOCK_STEP_MS = 1;
/** The longest that a store takes to answer, in multiples of the usual latency. */
const SLOWEST_ANSWER = 20;
/** So many kills from outside, each while it ran alone, can convict a healthy message. */
const CONVICTING_KILLS = 2;

/** Where the broker has each message. */
export class Whereabouts {
  readonly dead = new Map<string, string>();
  readonly answered = new Set<string>();
  readonly answeredWithError = new Set<string>();
  readonly pending = new Map<string, string>();

  constructor(host: VirtualHost, ledger: Ledger) {
    for (const { name, messages } of host.queues.values()) {
      for (const { messageId = '', correlationId = '', type, headers = {} } of messages.map((m) => m.properties)) {
        if (name === REPLY_QUEUE) (type === 'error' ? this.answeredWithError : this.answered).add(correlationId);
        else if (type || !ledger.accounts.has(messageId) || name.endsWith('.notes')) continue;
        else if (!name.endsWith('.dead')) this.pending.set(messageId, name);
        else this.dead.set(messageId, String(headers['x-warren-error'] ?? headers['x-last-death-reason']));
      }
    }
    for (const delivery of ledger.unsettled) {
      const account = ledger.accountOf(delivery);
      if (account) this.pending.set(account.plan.id, `${delivery.actor.name}, from ${delivery.queue}`);
    }
  }
}

/** Under a brake, a message that fails transiently is retried for as long as nothing succeeds. */
export function mayStay({ plan }: Account): boolean {
  return !!plan.queue.options.brake && ['fails-always', 'hangs', 'blocks', 'overstays'].includes(plan.behaviour);
}

export function audit(schedule: Schedule, ledger: Ledger, where: Whereabouts): void {
  for (const account of ledger.accounts.values()) {
    checkEnding(account, ledger, where, schedule);
    checkBounds(account, ledger, schedule);
    checkWaits(account, ledger);
  }
  for (const queue of schedule.queues) checkRate(queue, ledger, schedule);
  for (const queue of schedule.queues.filter(({ options }) => options.orderBy)) {
    const accounts = [...ledger.accounts.values()].filter(({ plan }) => plan.queue === queue);
    for (const [at, earlier] of accounts.entries()) {
      const later = accounts.slice(at + 1).filter(({ plan }) => plan.key === earlier.plan.key);
      checkOrder(earlier, later, ledger);
    }
  }
}

function checkEnding(account: Account, ledger: Ledger, where: Whereabouts, { latencyMs }: Schedule): void {
  const { id, behaviour, queue } = account.plan;
  const isGivenUp = where.dead.has(id) || where.answeredWithError.has(id);
  const facts = `${id} (${behaviour}; ${account.runs.length} runs, ${account.failures} failed)`;
  if (where.pending.has(id)) {
    if (!mayStay(account)) ledger.violate('unfinished', `${facts} is still in ${where.pending.get(id)}`);
  } else if (!isGivenUp && !account.successes.length) {
    if (account.isAccepted) ledger.violate('lost', `${facts} is nowhere`);
  } else if (!isGivenUp && queue.options.rpc && !where.answered.has(id)) {
    ledger.violate('lost', `${facts} has no reply`);
  }
  if (isGivenUp && !deservesGivingUp(account, latencyMs)) {
    ledger.violate('dead-lettered', `${facts} was given up: ${where.dead.get(id) ?? 'its caller got an error'}`);
  }
}

function deservesGivingUp({ plan, failures, kills, killedAlone, lost, runs }: Account, latencyMs: number): boolean {
  if (kills.length > 0 || killedAlone >= CONVICTING_KILLS) return true;
  const deferrals = runs.filter(({ outcome }) => outcome === 'deferred').map(({ endedAt }) => endedAt!);
  // The library looks at the clock only once the dedupe store has released the claim.
  const slackMs = CLOCK_STEP_MS + (plan.queue.options.dedupe ? SLOWEST_ANSWER * latencyMs : 0);
  if (deferrals.length && deferrals.at(-1)! - Math.min(...deferrals) >= MAX_DEFER_MS - slackMs) return true;
  // The redelivery after a lost channel looks like the one after a nack, so it can count as an attempt.
  return failures > 0 && (plan.behaviour === 'fails-permanently' || failures + lost > plan.queue.options.maxRetries);
}

function checkBounds(account: Account, ledger: Ledger, { profile, replicas }: Schedule): void {
  const { plan, kills, disturbances, closed } = account;
  const runs = account.runs.filter((run) => !wasCutOff(run));
  const { maxRetries, batch, brake } = plan.queue.options;
  // A fault between a copy and its ack leaves two of a message, each with its own allowance.
  const twins = plan.copies + disturbances;
  const mostCrashes = canBeTriedAlone(account) ? MAX_CRASHES : MAX_CRASHES_BY_COUNT;
  // A run that a shutdown has given up can still kill the process on its way out.
  if (kills.length > mostCrashes * twins + account.runs.length - runs.length) {
    ledger.violate('crashes', `${plan.id} (${plan.behaviour}) killed ${kills.length} times`);
  }

  const losesItsChannel = isKiller(plan) || plan.behaviour === 'blocks' || plan.behaviour === 'overstays';
  const deferrals = plan.behaviour.startsWith('defers') ? Math.ceil(MAX_DEFER_MS / plan.retryAfterMs!) + 1 : 0;
  // Only the replica that lost its channel knows that the run failed, so each of the others may repeat that attempt.
  const repeats = losesItsChannel && !isKiller(plan) ? (replicas + 1) * (maxRetries + 1) : 0;
  const attempts = maxRetries + 1 + deferrals + Math.max(losesItsChannel ? mostCrashes : 0, repeats);
  // A consumer time-out takes back whatever the channel holds.
  const returns = closed + (profile === 'overstayer' ? account.lost : 0);
  // A failed batch is taken apart, and its members run again.
  const allowed = (attempts * twins + (losesItsChannel ? Math.min(returns, MAX_CRASHES) : returns)) * (batch ? 2 : 1);
  const counted = brake && !losesItsChannel ? runs.filter(({ outcome }) => outcome === 'succeeded') : runs;
  if (counted.length > allowed) {
    ledger.violate('runs', `${plan.id} (${plan.behaviour}) ran ${counted.length} times; ${allowed} are allowed`);
  }

  const successes = account.successes.filter((run) => !wasCutOff(run)).length;
  if (profile === 'graceful' && successes > 1) ledger.violate('repeated', `${plan.id} succeeded ${successes} times`);
}

function canBeTriedAlone({ plan, kills }: Account): boolean {
  const isSlow = plan.durationMs >= TRIAL_MS && !['kills-at-once', 'kills-in-codec'].includes(plan.behaviour);
  return !isSlow && kills.slice(CRASHES_BEFORE_TRIAL).every(({ wasAlone }) => wasAlone);
}

/** Nothing runs before its delay, or before the wait that its last run asked for. */
function checkWaits({ plan, runs, dueAt, disturbances, closed }: Account, ledger: Ledger): void {
  if (runs.length && runs[0]!.startedAt < dueAt - CLOCK_STEP_MS)
    ledger.violate('early', `${plan.id} ran before its delay`);
  // A wait in the process ends with its channel, a twin has a time of its own, and a brake replaces the wait.
  if (disturbances || closed || plan.copies > 1 || plan.queue.options.brake) return;
  const deferrableUntil = (runs.find(({ outcome }) => outcome === 'deferred')?.endedAt ?? Infinity) + MAX_DEFER_MS;
  for (const [at, run] of runs.entries()) {
    const { endedAt = 0, retryAfterMs = 0 } = run;
    const waitedMs = (runs[at + 1]?.startedAt ?? Infinity) - endedAt;
    if (
      !retryAfterMs ||
      wasCutOff(run) ||
      waitedMs >= Math.min(retryAfterMs, deferrableUntil - endedAt) - CLOCK_STEP_MS
    )
      continue;
    ledger.violate('early', `${plan.id} ran again after ${waitedMs.toFixed(1)} of ${retryAfterMs} ms`);
  }
}

function checkRate(queue: QueuePlan, ledger: Ledger, { latencyMs }: Schedule): void {
  const { rateLimit } = queue.options;
  if (!rateLimit) return;
  const { max, perMs, key } = rateLimit;
  // The answers of the stores take a time that varies, so starts can bunch by that much.
  const allowed = max + 1 + Math.floor((SLOWEST_ANSWER * latencyMs * max) / perMs);
  const all = [...ledger.accounts.values()].filter(({ plan }) => plan.queue === queue).flatMap(({ runs }) => runs);
  const runs = all.filter(({ isUnpaced }) => !isUnpaced);
  for (const { account, startedAt } of runs) {
    const sharing = runs.filter((run) => !key || run.account.plan.key === account.plan.key);
    const count = sharing.filter((run) => run.startedAt >= startedAt && run.startedAt < startedAt + perMs).length;
    if (count > allowed)
      return ledger.violate('rate', `${queue.name} started ${count} from ${Math.round(startedAt)} ms on`);
  }
}

/** No message starts before each earlier one with its key has succeeded, or has had its last run. */
function checkOrder(earlier: Account, later: Account[], ledger: Ledger): void {
  const { plan, runs, successes, failures, disturbances, closed } = earlier;
  // Where the verdict on a failure was lost, or there is a twin, it runs again after its successors.
  const mayComeBack =
    (failures > 0 || plan.behaviour === 'defers-always') && (disturbances > 0 || closed > 0 || plan.copies > 1);
  const last = runs.at(mayComeBack ? 0 : -1);
  const ends = (mayComeBack ? runs.filter(({ outcome }) => outcome) : successes).map(({ endStep }) => endStep!);
  const doneStep = ends.length ? Math.min(...ends) : (last?.endStep ?? last?.startStep ?? 0);
  const overtaker = later.find((account) => account.runs.length && account.runs[0]!.startStep < doneStep);
  if (overtaker && !earlier.isPassedByBroker)
    ledger.violate('order', `${overtaker.plan.id} started before ${plan.id} was done`);
}
