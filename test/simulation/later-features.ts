// Adds to a schedule what the first release cannot run.
import type { Random } from './random.js';
import { ACTIVE_MS, plainMessage, times } from './schedule.js';
import type { Fault, MessagePlan, QueuePlan, Schedule } from './schedule.js';

export const DELAY_QUEUE = 'delayed';
export const MAX_DEFER_MS = 4_000;

export function withLaterFeatures(schedule: Schedule, random: Random): Schedule {
  const { profile, queues, messages, replicas } = schedule;
  for (const queue of queues.slice(1)) {
    const own = messages.filter((message) => message.queue === queue);
    addToQueue(random.fork(), queue, own);
  }
  const place = (): { at: number; replica: number } => ({
    at: random.int(0, ACTIVE_MS),
    replica: random.int(0, replicas - 1),
  });
  const faults = [
    ...times(random.pick(0, 0, 0, 0, 2), (): Fault => ({
      ...place(),
      kind: 'resubscribe',
      queue: random.pick(...queues).name,
    })),
    ...times(Number(profile === 'faults' && random.chance(0.3)), (): Fault => ({
      ...place(),
      kind: 'outage',
      ms: random.pick(100, 4_000),
    })),
  ];
  const target: QueuePlan = { name: 'e', options: { maxRetries: 5 }, existing: undefined, outage: undefined };
  const delayed = times(random.pick(0, 0, 0, 12), (at): MessagePlan => ({
    ...plainMessage(target, at, random.int(500, ACTIVE_MS), 5),
    delayMs: random.pick(100, random.int(100, 12_000)),
  }));
  return {
    ...schedule,
    queues: delayed.length ? [...queues, target] : queues,
    messages: [...messages, ...delayed],
    faults: [...schedule.faults, ...faults].sort((a, b) => a.at - b.at),
    hasDelays: delayed.length > 0,
    broadcasts: times(random.pick(0, 0, 0, 20), () => random.int(0, ACTIVE_MS)),
  };
}

function addToQueue(random: Random, { options, existing }: QueuePlan, messages: MessagePlan[]): void {
  if (options.batch && random.chance(0.3)) {
    options.dedupe = { leaseMs: 3_000 };
    for (const message of messages) if (message.behaviour === 'succeeds' && random.chance(0.2)) message.copies = 2;
  }
  if (!options.batch && random.chance(0.15)) {
    options.rateLimit = {
      max: random.pick(5, 20),
      perMs: 1_000,
      key: random.chance(0.5) ? ({ key }) => key : undefined,
    };
  }
  if (!existing && !options.queueType && !options.orderBy && random.chance(0.1)) {
    options.queueArguments = { 'x-max-length': random.pick(3, 20) };
  }
  if (!random.chance(0.25)) return;
  options.maxDeferMs = MAX_DEFER_MS;
  for (const message of messages) {
    const isQuick = message.behaviour === 'succeeds' && message.durationMs < 1_000;
    if (isQuick && random.chance(0.15)) message.behaviour = random.pick('defers', 'defers', 'defers-always');
    if (message.behaviour === 'flaky' || message.behaviour.startsWith('defers')) {
      message.retryAfterMs = random.int(100, 1_700);
    }
  }
}
