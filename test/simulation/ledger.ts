import type { Verdict } from '../../lib/testing/unsettled.js';
import type { Outgoing } from '../../lib/wire/message.js';
import type { Actor, EventLoop } from './event-loop.js';
import type { BrokerObserver, Delivery } from './network.js';
import type { MessagePlan, Schedule } from './schedule.js';
import type { Trace } from './trace.js';

const TIMEOUT_PRECISION_MS = 50;

export type Check =
  | 'lost'
  | 'order'
  | 'dead-lettered'
  | 'runs'
  | 'crashes'
  | 'suspect'
  | 'stall'
  | 'repeated'
  | 'unfinished'
  | 'early'
  | 'rate'
  | 'broadcast'
  | 'pause'
  | 'stop'
  | 'error';

export interface Violation {
  readonly check: Check;
  readonly text: string;
}

/** One message's part in one call of a handler. */
export interface Run {
  readonly account: Account;
  readonly actor: Actor;
  /** Steps rise with each start and end, also within one instant. */
  readonly startStep: number;
  readonly startedAt: number;
  /** No rate limit governs its start: it is a trial, or a blocked event loop has delayed it. */
  readonly isUnpaced: boolean;
  endStep?: number;
  endedAt?: number;
  /** The wait that its error asked for. */
  retryAfterMs?: number;
  /** `'spoilt'`: another member failed its batch. */
  outcome?: 'succeeded' | 'failed' | 'deferred' | 'spoilt';
  /** The deadline of its consumer's shutdown, once that has begun. */
  readonly closing: { readonly by: number };
}

/** It was still running at the deadline of a shutdown, so its outcome does not count. */
export function wasCutOff({ account, startedAt, endedAt = Infinity, closing }: Run): boolean {
  const { timeoutMs = Infinity } = account.plan.queue.options;
  return closing.by < Infinity && Math.min(endedAt, startedAt + timeoutMs + TIMEOUT_PRECISION_MS) >= closing.by;
}

/** All that happened to one message. */
export class Account {
  readonly runs: Run[] = [];
  readonly onTrialIn = new Set<Actor>();
  /** Runs that failed by its own doing, or that it made impossible to finish. */
  failures = 0;
  readonly kills: { readonly wasAlone: boolean }[] = [];
  /** The broker has confirmed its publish. */
  isAccepted = false;
  /** It has killed or blocked a process, or a fault has ended one of its trials. */
  isImplicated = false;
  /** For a delayed publish. */
  dueAt = 0;
  /** Kills from outside that struck while it ran alone. */
  killedAlone = 0;
  /** Deliveries that went back by an orderly close of their channel. */
  closed = 0;
  /** Deliveries that went back in any other way without a verdict. */
  lost = 0;
  /** Returns to its queue that have yet to lead to a redelivery. */
  returns = 0;
  /** After a consumer time-out, RabbitMQ 4.3 has served another consumer of its ordered queue while it was still out. */
  isPassedByBroker = false;
  /** Cuts, crashes and other culprits' doings that struck a process which had it. */
  disturbances = 0;

  constructor(readonly plan: MessagePlan) {}

  get successes(): Run[] {
    return this.runs.filter(({ outcome }) => outcome === 'succeeded');
  }
}

/** Kept by the handlers and at the broker, apart from anything that the library reports. */
export class Ledger implements BrokerObserver {
  readonly accounts: Map<string, Account>;
  readonly unsettled = new Set<Delivery>();
  readonly violations: Violation[] = [];

  private steps = 0;

  constructor(
    private readonly schedule: Schedule,
    private readonly loop: EventLoop,
    private readonly trace: Trace | undefined,
  ) {
    this.accounts = new Map(schedule.messages.map((plan) => [plan.id, new Account(plan)]));
  }

  violate(check: Check, text: string): void {
    this.trace?.write(`VIOLATION ${check}: ${text}`);
    this.violations.push({ check, text });
  }

  accountOf({ message }: Delivery): Account | undefined {
    const { messageId = '', type } = message.properties;
    return type ? undefined : this.accounts.get(messageId);
  }

  start(account: Account, actor: Actor, closing: Run['closing']): Run {
    const isUnpaced = account.onTrialIn.has(actor) || actor.blockedUntil >= this.loop.now;
    const run = { account, actor, closing, isUnpaced, startStep: ++this.steps, startedAt: this.loop.now };
    account.runs.push(run);
    return run;
  }

  end(run: Run, outcome: Run['outcome']): void {
    Object.assign(run, { endStep: ++this.steps, endedAt: this.loop.now, outcome });
  }

  /** A fault has struck `actor`. Its `culprit` gets no allowance for it. */
  disturb(actor: Actor, culprit?: Account): void {
    const struck = [...this.unsettled].filter((delivery) => delivery.actor === actor).map((d) => this.accountOf(d));
    for (const account of struck) {
      if (account && account !== culprit) account.disturbances++;
      if (account?.onTrialIn.has(actor)) account.isImplicated = true;
    }
    if (culprit) culprit.isImplicated = true;
  }

  delivered(delivery: Delivery): void {
    const account = this.accountOf(delivery);
    if (account && delivery.message.fields.redelivered) {
      // Otherwise it was lost on its way to a process, or taken away at a consumer time-out.
      if (account.returns > 0) account.returns--;
      else account.lost++;
    }
    if (account?.plan.queue.options.orderBy && this.schedule.profile === 'overstayer') {
      for (const other of this.unsettled) {
        const passed = other.actor !== delivery.actor && other.queue === delivery.queue && this.accountOf(other);
        if (passed && other.isHeld && this.schedule.counting === '4.3') passed.isPassedByBroker = true;
      }
    }
    this.unsettled.add(delivery);
  }

  settled(delivery: Delivery, how: Verdict | 'closed' | 'lost'): void {
    this.unsettled.delete(delivery);
    const account = this.accountOf(delivery);
    if (account && (how === 'closed' || how === 'lost')) account[how]++;
    if (account && how !== 'ack' && how !== 'reject') account.returns++;
  }

  published({ routingKey, messageId, type }: Outgoing): void {
    if (routingKey.endsWith('.suspect') && (!type || type === 'warren.trials')) {
      this.suspected(`${type ?? messageId} went to ${routingKey}`);
    }
  }

  trial(actor: Actor, messageId = '', isOn: boolean): void {
    this.accounts.get(messageId)?.onTrialIn[isOn ? 'add' : 'delete'](actor);
    this.suspected(`${messageId} was put on trial`);
  }

  private suspected(sign: string): void {
    if (this.schedule.profile === 'graceful') this.violate('suspect', `with stops and pauses alone, ${sign}`);
  }
}
