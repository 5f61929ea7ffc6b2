import { TransientError } from '../../common/errors.js';
import { NEAR_DELIVERY_LIMIT, SINGLE_FROM, TRIAL_FROM } from '../../policy/suspicion.js';
import type { Execution } from '../execution/execution.js';
import type { Stall } from '../execution/stall-watch.js';
import type { Delivery, Past } from '../source/delivery.js';
import { ConsumerCancelled } from '../source/source.js';

export interface Loss {
  readonly now: number;
  /** What the broker said, if anything. */
  readonly reason: Error | undefined;
  /** Oldest first. */
  readonly returned: readonly Delivery[];
  /** What was running on the channel. */
  readonly running: readonly Execution[];
  /** A stall that came just before, and those of its executions that were on the channel. */
  readonly stall?: Stall & { readonly onChannel: readonly Execution[] };
}

/** Runs that lose their channel for no known reason and spend no attempt. */
const FREE_LOSSES = NEAR_DELIVERY_LIMIT - 1;
const MIN_TIME_OUT_MS = 500;
const TIMED_OUT = /acknowledgement .*timed out/i;

/** The past of each message that comes back from a lost channel. A run that caused the loss has failed. */
export function pastsAfter(loss: Loss): Map<Delivery, Past> {
  const { now, reason, returned, running, stall } = loss;
  const pasts = new Map(returned.map((delivery) => [delivery, delivery.past]));
  const change = ({ items }: Execution, how: (past: Past) => Partial<Past>): void => {
    for (const { delivery } of items) pasts.set(delivery, { ...delivery.past, ...how(delivery.past) });
  };
  // A batch does not show which member is at fault, so they are given runs of their own first.
  const blame = (execution: Execution, problem: string, lostChannels?: number): void =>
    change(execution, () =>
      execution.items.length > 1 ? { runsSingly: true } : { failure: new TransientError(problem), lostChannels },
    );

  const isTimeOut = reason instanceof ConsumerCancelled || TIMED_OUT.test(reason?.message ?? '');
  const longestHeldMs = now - (returned[0]?.receivedAt ?? now);
  for (const execution of running) {
    const losses = (execution.attempt.item.delivery.past.lostChannels ?? 0) + 1;
    if (isTimeOut && now - execution.startedAt >= Math.max(longestHeldMs / 2, MIN_TIME_OUT_MS)) {
      blame(execution, "the handler ran past the broker's consumer time-out; raise that, or set timeoutMs below it");
    } else if (losses > FREE_LOSSES && !stall) {
      blame(execution, `its channel closed while it ran, ${losses} times in a row`, losses);
    } else if (!stall) {
      change(execution, () => ({ lostChannels: losses }));
    }
  }

  if (!stall) return pasts;
  for (const execution of stall.onChannel) {
    const others = stall.executions.filter((other) => other !== execution);
    const isAloneOnTrial = execution.wasOnTrial && others.every(({ startedAt }) => startedAt < execution.startedAt);
    if (others.length === 0 || isAloneOnTrial) {
      const problem = `the event loop was blocked for ${Math.round(stall.ms)} ms while it ran, past the heartbeat`;
      blame(execution, `${problem}; move the work off the event loop, or raise heartbeatSeconds`);
    } else {
      // Any of them may have blocked it, so they are told apart as after a crash.
      change(execution, ({ interruptions }) => ({
        interruptions: Math.max(interruptions, Math.min(Math.max(interruptions + 1, SINGLE_FROM), TRIAL_FROM)),
      }));
    }
  }
  return pasts;
}
