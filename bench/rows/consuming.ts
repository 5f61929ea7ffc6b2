import { all, atMost, briefly, faster, feature, firstRelease, LEVEL_COST, LEVEL_RATE } from './row.js';
import { of, once, ours, plain, tuned, variant } from './row.js';
import type { Entry, Row } from './row.js';

const TUNED_PEERS = [tuned('stock'), tuned('golevelup')];
const TUNED = TUNED_PEERS.map(({ id }) => id);
const PREFETCHES = [100, 500, 2_000];
const KIB = 1_024;

const AGAINST_FIRST_RELEASE = [
  faster('Rate against the first release', [firstRelease.id], LEVEL_RATE),
  atMost('CPU against the first release', 'cpu', [firstRelease.id], LEVEL_COST),
];

function levelWithPeers(id: string, title: string, more: Partial<Row>, setup: Partial<Entry> = {}): Row {
  const targets = [faster('Against the best tuned peer', TUNED, 1)];
  return { id, title, kind: 'consume', rounds: 5, entries: all(setup, ours, ...TUNED_PEERS), targets, ...more };
}

export const CONSUMING: readonly Row[] = [
  {
    id: 'dto',
    title: 'A nested class-validator DTO',
    kind: 'consume',
    rounds: 15,
    entries: all({ validates: 'dto' }, firstRelease, ours, feature('contract'), ...TUNED_PEERS),
    prefetches: PREFETCHES,
    targets: [
      faster('Against the best tuned peer', TUNED, 3, 4),
      atMost('CPU against the best tuned peer', 'cpu', TUNED, 1 / 3),
      ...AGAINST_FIRST_RELEASE,
      of('ours-contract', faster('A contract against `@Payload()`', ['ours'], LEVEL_RATE)),
    ],
  },
  {
    id: 'prefetch-100',
    title: 'No validation, prefetch 100 for all',
    kind: 'consume',
    rounds: 9,
    entries: all({ prefetch: 100 }, ours, ...TUNED_PEERS),
    targets: [faster('Against the best tuned peer', TUNED, 1.3, 1.6)],
  },
  {
    id: 'defaults',
    title: "No validation, everyone's defaults",
    note: 'Stock Nest acks nothing by default, so it loses what it holds in a crash. Bare amqplib has no Nest, routing or retries.',
    kind: 'consume',
    rounds: 15,
    entries: [
      firstRelease,
      ours,
      { ...plain('amqplib'), id: 'amqplib-joined-acks', joinsAcks: true },
      ...briefly(plain('amqplib'), plain('stock'), plain('golevelup')),
    ],
    targets: [
      faster('Against bare amqplib with joined acks', ['amqplib-joined-acks'], 0.85, 0.95),
      ...AGAINST_FIRST_RELEASE,
    ],
  },
  {
    id: 'otel',
    title: 'With OpenTelemetry',
    note: 'Every span is sampled. golevelup has `instrumentation-amqplib`, which records no metrics; ours records both.',
    kind: 'consume',
    rounds: 9,
    entries: [
      ...all({ telemetry: 'traces and metrics' }, ours, tuned('golevelup'), ...briefly(plain('golevelup'))),
      ...briefly(variant('traces-only', { telemetry: 'traces' })),
    ],
    prefetches: PREFETCHES,
    targets: [faster('Against golevelup at its best', ['golevelup-tuned', 'golevelup'], 1.3, 2)],
  },
  {
    id: 'slow-handler',
    title: 'A 5 ms handler, defaults',
    kind: 'consume',
    rounds: 3,
    entries: all({ handlerMs: 5 }, ours, plain('golevelup')),
    firstCount: 500,
    targets: [faster('Messages a second: 90% of 32 handlers in 5 ms', [], (0.9 * 32) / 0.005)],
  },
  levelWithPeers('64-kib', '64 KiB bodies', {
    rounds: 9,
    bodyBytes: 64 * KIB,
    firstCount: 500,
    prefetches: [20, 100, 500],
  }),
  levelWithPeers('1-mib', '1 MiB bodies', { rounds: 9, bodyBytes: KIB * KIB, firstCount: 40, prefetches: [4, 16, 64] }),
  levelWithPeers('classic', 'A classic queue', { prefetches: PREFETCHES, rounds: 3 }, { classic: true }),
  levelWithPeers('50-queues', '50 queues in one process', { queueCount: 50, prefetches: [100, 500], rounds: 3 }),
  {
    id: 'idle',
    title: 'An idle queue, from publish to handler',
    kind: 'latency',
    rounds: 5,
    entries: [ours, plain('amqplib')],
    metrics: ['p50', 'p99'],
    firstCount: 200,
    count: 200,
    targets: [{ ...atMost('p99 over that of bare amqplib, ms', 'p99', ['amqplib'], 1), test: 'within' }],
  },
  {
    id: 'memory',
    title: 'Draining 100,000 messages, and a million',
    kind: 'consume',
    ...once(100_000),
    entries: [ours, variant('million', { count: 1_000_000 })],
    metrics: ['rate', 'memory'],
    targets: [of('ours-million', atMost('Memory for a million against 100,000', 'memory', ['ours'], LEVEL_COST))],
  },
];
