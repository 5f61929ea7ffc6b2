// What is measured, and the target for each.
import type { Feature, Library, Metric, Setup } from './task.js';

export interface Entry extends Setup {
  readonly id: string;
  /** Overrides the row's. */
  readonly fixedCount?: number;
}

export interface Target {
  readonly claim: string;
  readonly metric: Metric;
  /** Default `ours`. */
  readonly entry?: string;
  /** The best of these entries, or a figure. */
  readonly against: readonly string[] | number;
  /** `at least` and `at most` bound the ratio; `within` bounds the difference. */
  readonly test: 'at least' | 'at most' | 'within';
  readonly bound: number;
}

export interface Row {
  readonly id: string;
  readonly title: string;
  readonly kind: 'consume' | 'latency' | 'publish' | 'rpc' | 'dead-letters';
  readonly entries: readonly Entry[];
  readonly targets: readonly Target[];
  /** Default: rate and CPU. */
  readonly metrics?: readonly Metric[];
  readonly queueCount?: number;
  readonly bodyBytes?: number;
  readonly inFlight?: number;
  /** Each tuned peer gets the fastest of these. */
  readonly prefetches?: readonly number[];
  /** The messages of the first warm-up. Default 3,000. */
  readonly firstCount?: number;
  /** One cold run of this many, in place of warm-up and rounds. */
  readonly fixedCount?: number;
}

const ours: Entry = { id: 'ours', library: 'ours' };
const plain = (library: Library): Entry => ({ id: library, library });
const tuned = (library: Library): Entry => ({ id: `${library}-tuned`, library, tuned: true });
const feature = (name: Feature): Entry => ({ id: `ours-${name}`, library: 'ours', feature: name });
const all = (setup: Partial<Setup>, ...entries: Entry[]): Entry[] => entries.map((entry) => ({ ...entry, ...setup }));
const faster = (claim: string, bound: number, against: Target['against']): Target => ({
  claim,
  metric: 'rate',
  against,
  test: 'at least',
  bound,
});

const TUNED_PEERS = [tuned('stock'), tuned('golevelup')];
const TUNED = TUNED_PEERS.map(({ id }) => id);
const PREFETCHES = [100, 500, 2_000];
const KIB = 1_024;

function levelWithPeers(id: string, title: string, more: Partial<Row>, setup: Partial<Setup> = {}): Row {
  const targets = [faster('level with the best tuned peer', 1, TUNED)];
  return { id, title, kind: 'consume', entries: all(setup, ours, ...TUNED_PEERS), targets, ...more };
}

export const ROWS: readonly Row[] = [
  {
    id: 'dto',
    title: 'A nested class-validator DTO',
    kind: 'consume',
    entries: all({ validates: true }, ours, ...TUNED_PEERS),
    prefetches: PREFETCHES,
    targets: [
      faster('2.5x the best tuned peer', 2.5, TUNED),
      {
        claim: 'a third of the CPU of the best tuned peer',
        metric: 'cpu',
        against: TUNED,
        test: 'at most',
        bound: 1 / 3,
      },
    ],
  },
  {
    id: 'prefetch-100',
    title: 'No validation, prefetch 100 for all',
    kind: 'consume',
    entries: all({ prefetch: 100 }, ours, ...TUNED_PEERS),
    targets: [faster('level with both Nest peers', 1, TUNED), faster('1.3x the best Nest peer', 1.3, TUNED)],
  },
  {
    id: 'defaults',
    title: "No validation, everyone's default prefetch",
    kind: 'consume',
    entries: [
      ours,
      plain('stock'),
      plain('golevelup'),
      plain('amqplib'),
      { ...plain('amqplib'), id: 'amqplib-joined-acks', joinsAcks: true },
    ],
    targets: [
      faster('ahead of stock Nest', 1, ['stock']),
      faster('5x golevelup', 5, ['golevelup']),
      faster('90% of bare amqplib', 0.9, ['amqplib']),
    ],
  },
  {
    id: 'slow-handler',
    title: 'A 5 ms handler, defaults',
    kind: 'consume',
    entries: all({ handlerMs: 5 }, ours, plain('golevelup')),
    firstCount: 500,
    targets: [faster('90% of 32 handlers / 5 ms', 0.9, 32 / 0.005)],
  },
  levelWithPeers('64-kib', '64 KiB bodies', { bodyBytes: 64 * KIB, firstCount: 500, prefetches: [20, 100, 500] }),
  levelWithPeers('1-mib', '1 MiB bodies', { bodyBytes: KIB * KIB, firstCount: 40, prefetches: [4, 16, 64] }),
  levelWithPeers('classic', 'A classic queue', { prefetches: PREFETCHES }, { classic: true }),
  levelWithPeers('50-queues', '50 queues in one process', { queueCount: 50, prefetches: [20, 100, 500] }),
  {
    id: 'idle',
    title: 'An idle queue, from publish to handler',
    kind: 'latency',
    entries: [ours, plain('amqplib')],
    metrics: ['p50', 'p99'],
    firstCount: 100,
    targets: [
      { claim: 'p99 within 1 ms of bare amqplib', metric: 'p99', against: ['amqplib'], test: 'within', bound: 1 },
    ],
  },
  {
    id: 'features',
    title: 'Failures and features, no validation',
    kind: 'consume',
    entries: [
      ours,
      { id: 'ours-flaky', library: 'ours', flaky: true },
      ...(['dedupe-memory', 'dedupe-redis', 'dedupe-postgres'] as const).map(feature),
      ...(['order-by', 'batch', 'request-scope', 'otel'] as const).map(feature),
    ],
    targets: [{ ...faster('with one in ten failing once, 60% of the clean rate', 0.6, ['ours']), entry: 'ours-flaky' }],
  },
  {
    id: 'publish',
    title: 'Publishing, 256 in flight',
    kind: 'publish',
    inFlight: 256,
    entries: [
      ours,
      ...(['stock', 'golevelup', 'rabbitmq-client'] as const).flatMap((peer) => [plain(peer), tuned(peer)]),
    ],
    targets: [
      faster('1.15x the best of golevelup and rabbitmq-client', 1.15, [
        'golevelup',
        'golevelup-tuned',
        'rabbitmq-client',
        'rabbitmq-client-tuned',
      ]),
      faster('1.7x stock Nest', 1.7, ['stock', 'stock-tuned']),
    ],
  },
  {
    id: 'rpc-1',
    title: 'One call at a time',
    kind: 'rpc',
    inFlight: 1,
    firstCount: 30,
    entries: [
      ours,
      plain('stock'),
      plain('golevelup'),
      ...all({ prefetch: 500 }, ...TUNED_PEERS, { ...tuned('stock'), id: 'stock-nagle', keepsNagle: true }),
    ],
    targets: [
      faster("20x the Nest peers' defaults", 20, ['stock', 'golevelup']),
      faster('ahead of them tuned', 1, TUNED),
    ],
  },
  {
    id: 'rpc-64',
    title: '64 calls in flight',
    kind: 'rpc',
    inFlight: 64,
    firstCount: 2_000,
    entries: [ours, ...all({ prefetch: 500 }, ...TUNED_PEERS)],
    targets: [faster('ahead of the Nest peers tuned', 1, TUNED)],
  },
  {
    id: 'memory',
    title: 'Draining 100,000 messages, and a million',
    kind: 'consume',
    fixedCount: 100_000,
    entries: [ours, { id: 'ours-million', library: 'ours', fixedCount: 1_000_000 }],
    metrics: ['memory', 'rate'],
    targets: [
      {
        claim: 'no more memory for a million, give or take 5%',
        metric: 'memory',
        entry: 'ours-million',
        against: ['ours'],
        test: 'at most',
        bound: 1.05,
      },
    ],
  },
  {
    id: 'dead-letters',
    title: '100,000 dead letters',
    kind: 'dead-letters',
    fixedCount: 100_000,
    entries: [ours],
    metrics: ['list', 'filter', 'replay', 'memory'],
    targets: [],
  },
];
