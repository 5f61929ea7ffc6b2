// Draws everything that one seed stands for: the broker, the options, the messages and the faults.
import type { RmqHandlerOptions } from '../../lib/options/handler-options.js';
import type { BrokerSettings, Counting } from '../../lib/testing/memory/broker-settings.js';
import type { Random } from './random.js';

/** Messages arrive, and faults strike, within this time. */
export const ACTIVE_MS = 20_000;
const CONSUMER_TIMEOUT_MS = 40_000;
const MAX_OUTSIDE_KILLS = 3;

/** `graceful` has stops and pauses alone. Each of the others adds cuts and crashes, and the last three a culprit. */
export type Profile = 'graceful' | 'faults' | 'killer' | 'blocker' | 'overstayer';

export type Behaviour =
  | 'succeeds'
  /** Fails transiently on its first `failures` runs. */
  | 'flaky'
  | 'fails-always'
  | 'fails-permanently'
  /** Throws a `DeferError` on its first run. */
  | 'defers'
  | 'defers-always'
  /** Never returns. */
  | 'hangs'
  /** Blocks the event loop past the heartbeat. */
  | 'blocks'
  /** Outlasts the broker's consumer time-out. */
  | 'overstays'
  | 'kills-in-codec'
  | 'kills-at-once'
  | 'kills-later';

export interface MessagePlan {
  readonly id: string;
  readonly queue: QueuePlan;
  readonly at: number;
  readonly key: string;
  /** How often it is published. */
  copies: number;
  behaviour: Behaviour;
  durationMs: number;
  readonly failures: number;
  retryAfterMs?: number;
  /** A replica publishes it, with this delay. */
  readonly delayMs?: number;
}

export interface QueuePlan {
  readonly name: string;
  readonly options: RmqHandlerOptions & { maxRetries: number };
  /** Set where the queue exists beforehand, with these arguments. */
  readonly existing: Record<string, unknown> | undefined;
  /** Every run in this time fails transiently. */
  readonly outage: readonly [from: number, to: number] | undefined;
}

export type Fault = { readonly at: number; readonly replica: number } & (
  | { readonly kind: 'stop'; readonly overlaps: boolean }
  | { readonly kind: 'pause'; readonly queue: string | undefined; readonly ms: number }
  | { readonly kind: 'cut'; readonly purpose: 'consume' | 'publish' | 'both'; readonly noticeMs: [number, number] }
  | { readonly kind: 'crash' }
  /** A subscription is closed, and another opened on its queue. */
  | { readonly kind: 'resubscribe'; readonly queue: string }
  /** No replica can reach the broker. */
  | { readonly kind: 'outage'; readonly ms: number }
);

export interface Schedule {
  readonly profile: Profile;
  readonly counting: Counting;
  readonly broker: BrokerSettings;
  readonly latencyMs: number;
  readonly replicas: number;
  readonly restartMs: number;
  readonly shutdownTimeoutMs: number;
  readonly queues: readonly QueuePlan[];
  readonly messages: readonly MessagePlan[];
  readonly faults: readonly Fault[];
  /** The module has a delay queue, and one more replica, which only publishes. */
  readonly hasDelays: boolean;
  /** When each is sent. */
  readonly broadcasts: readonly number[];
}

export const isKiller = ({ behaviour }: MessagePlan): boolean => behaviour.startsWith('kills');

export const times = <T>(length: number, make: (at: number) => T): T[] => Array.from({ length }, (_, at) => make(at));

export function drawSchedule(random: Random): Schedule {
  const profile: Profile = random.chance(0.1)
    ? random.pick('blocker', 'overstayer')
    : random.pick('graceful', 'faults', 'killer');
  const replicas = random.int(1, 3);
  // Its steady trickle shows whether the other queues hold it up.
  const steady: QueuePlan = { name: 'a', options: { maxRetries: 5 }, existing: undefined, outage: undefined };
  const others = times(random.int(1, 3), (at) => drawQueue(random.fork(), 'bcd'[at]!, profile));
  const loaded = others.flatMap((queue) => drawMessages(random.fork(), queue, profile));
  addCulprits(random.fork(), loaded, profile);
  const trickle = times(40, (at) => plainMessage(steady, at, at * 750, 5));
  const queues = [steady, ...others];
  return {
    profile,
    counting: random.pick('4.2', '4.3'),
    broker: {
      defaultQueueType: random.chance(0.15) ? 'quorum' : 'classic',
      consumerTimeoutMs: profile === 'overstayer' ? CONSUMER_TIMEOUT_MS : undefined,
    },
    latencyMs: random.pick(0.2, 0.2, 1, 1, 5, 25),
    replicas,
    restartMs: random.pick(50, 500, 2_000),
    shutdownTimeoutMs: random.pick(500, 2_000, 5_000),
    queues,
    messages: [...trickle, ...loaded],
    faults: drawFaults(random.fork(), profile, replicas, queues),
    hasDelays: false,
    broadcasts: [],
  };
}

function drawQueue(random: Random, name: string, profile: Profile): QueuePlan {
  const options: QueuePlan['options'] = {
    maxRetries: random.pick(0, 1, 2, 3),
    backoffMs: random.pick([0, 1_000], [0, 1_000], [0], [100], [500, 5_000]).slice(),
  };
  const mode = random.pick('plain', 'plain', 'ordered', 'ordered', 'batch');
  if (mode === 'ordered') options.orderBy = ({ key }) => key;
  if (mode === 'batch') options.batch = { size: random.pick(2, 5, 8), waitMs: random.pick(0, 100, 500) };
  if (mode !== 'batch' && random.chance(0.25)) options.dedupe = { leaseMs: 3_000 };
  if (mode !== 'batch' && random.chance(0.2)) options.rpc = true;
  if (mode !== 'ordered' && random.chance(0.25)) {
    options.brake = { failures: random.pick(2, 5), probeMs: random.pick(200, 1_000) };
  }
  if (random.chance(0.4)) options.prefetch = Math.max(random.pick(1, 4, 16, 100), options.batch?.size ?? 1);
  if (random.chance(0.5)) options.concurrency = Math.min(random.pick(1, 2, 8), Number(options.prefetch ?? 8));
  if (random.chance(0.2)) options.annotate = true;
  if (profile !== 'graceful' && profile !== 'overstayer' && random.chance(0.25)) options.timeoutMs = 2_000;

  const kind = random.pick('quorum', 'quorum', 'quorum', 'classic', 'adopted');
  if (kind === 'classic') options.queueType = 'classic';
  const existing = {
    'x-queue-type': random.pick('quorum', 'classic'),
    'x-max-length': 1_000_000,
    ...(options.orderBy && { 'x-single-active-consumer': true }),
  };
  const from = random.int(0, ACTIVE_MS / 2);
  const hasOutage = random.chance(options.brake ? 0.7 : 0.05);
  return {
    name,
    options,
    existing: kind === 'adopted' ? existing : undefined,
    outage: hasOutage ? [from, from + random.int(500, 8_000)] : undefined,
  };
}

export function plainMessage(queue: QueuePlan, number: number, at: number, durationMs: number): MessagePlan {
  return {
    id: `${queue.name}${number}`,
    queue,
    at,
    key: '',
    copies: 1,
    behaviour: 'succeeds',
    durationMs,
    failures: 0,
  };
}

function drawMessages(random: Random, queue: QueuePlan, profile: Profile): MessagePlan[] {
  const { timeoutMs, dedupe } = queue.options;
  const bursts = times(random.int(1, 3), () => random.pick(0, random.int(0, ACTIVE_MS)));
  const arrivals = times(random.pick(5, 15, 30, 60), () =>
    random.chance(0.8) ? random.pick(...bursts) : random.int(0, ACTIVE_MS),
  );
  const keys = random.pick(1, 3, 10);
  const usualMs = random.pick(0, 5, 50, 400);
  const failing = random.pick(0, 0.1, 0.3);
  const messages = arrivals
    .sort((a, b) => a - b)
    .map((at, number): MessagePlan => ({
      ...plainMessage(queue, number, at, random.int(usualMs / 5, usualMs)),
      key: `k${random.int(1, keys)}`,
      copies: dedupe && random.chance(0.2) ? 2 : 1,
      behaviour: random.chance(failing)
        ? random.pick('flaky', 'flaky', 'fails-always', 'fails-permanently')
        : 'succeeds',
      failures: random.int(1, 2),
    }));
  if (timeoutMs) random.pick(...messages).behaviour = 'hangs';
  else if (profile !== 'overstayer' && random.chance(0.3)) {
    Object.assign(random.pick(...messages), { behaviour: 'succeeds', durationMs: random.int(6_000, 15_000) });
  }
  return messages;
}

function addCulprits(random: Random, messages: MessagePlan[], profile: Profile): void {
  const turn = (behaviour: Behaviour, durationMs: number): unknown =>
    Object.assign(random.pick(...messages), { behaviour, durationMs, copies: 1 });
  if (profile === 'blocker') turn('blocks', 4_000);
  if (profile === 'overstayer') turn('overstays', 1.5 * CONSUMER_TIMEOUT_MS);
  if (profile !== 'killer') return;
  times(random.pick(1, 1, 1, 2), () =>
    turn(random.pick('kills-in-codec', 'kills-at-once', 'kills-later'), random.pick(1, 30, 300, 1_500, 8_000)),
  );
}

function drawFaults(random: Random, profile: Profile, replicas: number, queues: QueuePlan[]): Fault[] {
  const place = (): { at: number; replica: number } => ({
    at: random.int(0, ACTIVE_MS),
    replica: random.int(0, replicas - 1),
  });
  const pause = (ms: number): Fault => ({
    ...place(),
    kind: 'pause',
    queue: random.pick(undefined, random.pick(...queues).name),
    ms,
  });
  const cut = (): Fault => ({
    ...place(),
    kind: 'cut',
    purpose: random.pick('both', 'both', 'consume', 'publish'),
    noticeMs: random.pick<[number, number]>([1, 1], [1, 1], [1, 1_000], [1_000, 1]),
  });
  const isRough = profile === 'faults' || (profile !== 'graceful' && random.chance(0.3));
  const stops = profile === 'graceful' ? random.pick(1, 3, 6, 10) : random.pick(0, 0, 1, 3);
  return [
    ...times(stops, (): Fault => ({ ...place(), kind: 'stop', overlaps: random.chance(0.4) })),
    ...times(random.pick(0, 0, 1, 3), () => pause(random.pick(1, 100, 2_000, 6_000))),
    ...times(profile === 'graceful' && random.chance(0.2) ? 40 : 0, () => pause(random.pick(1, 50, 200))),
    ...times(isRough ? random.int(0, 4) : 0, cut),
    ...times(isRough ? random.int(0, MAX_OUTSIDE_KILLS) : 0, (): Fault => ({ ...place(), kind: 'crash' })),
  ].sort((a, b) => a.at - b.at);
}

export function describeSchedule({ queues, messages, faults, broadcasts, ...rest }: Schedule): string[] {
  const json = (value: unknown): string =>
    JSON.stringify(value, (_, member) => (typeof member === 'function' ? 'key' : member)).replaceAll('"', '');
  const unusual = messages.filter(({ behaviour, durationMs }) => behaviour !== 'succeeds' || durationMs > 1_000);
  return [
    json({ ...rest, broadcasts: broadcasts.length }),
    ...queues.map((queue) => `queue ${json(queue)}, ${messages.filter((m) => m.queue === queue).length} messages`),
    unusual.map(({ id, behaviour, durationMs }) => `${id} ${behaviour} (${durationMs} ms)`).join(', '),
    faults.map(({ at, kind, replica }) => `${at} ${kind} r${replica}`).join(', '),
  ];
}
