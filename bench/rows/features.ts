import { all, atMost, faster, feature, firstRelease, LEVEL_RATE, of, once, ours, variant } from './row.js';
import type { Entry, Row } from './row.js';

const [SMALL, LARGE] = [2_000, 100_000];
const SITES = [variant('provider', { site: 'provider' }), ours, variant('subscribe', { site: 'subscribe' })];

const HANDLERS: readonly Entry[] = [
  ...SITES,
  feature('defer'),
  ...all({ limit: 1_000_000 }, feature('rate-limit'), feature('rate-limit-by-key')),
];
const HANDLERS_NOTE =
  '`defer` puts every message off once, for 100 ms. The rate limits are in Redis and too high to be reached, so they show their own cost.';

const LOOPS: Pick<Row, 'kind' | 'inFlight' | 'entries' | 'metrics' | 'note'> = {
  kind: 'loop',
  inFlight: 256,
  entries: [ours, feature('headers'), feature('broadcast'), feature('delayed', { delayMs: 1_000 })],
  metrics: ['rate', 'p50', 'p99', 'memory'],
  note: 'One process does both. The times run from when a message is due to its handler. The rate of `delayed` includes its wait of one second.',
};

export const FEATURES: readonly Row[] = [
  {
    id: 'sites',
    title: 'A handler on a controller, on a provider, or from `subscribe`',
    kind: 'consume',
    rounds: 11,
    entries: SITES,
    targets: [
      of('ours-provider', faster('A provider against a controller', ['ours'], LEVEL_RATE)),
      of('ours-subscribe', faster('`subscribe` against a controller', ['ours'], LEVEL_RATE)),
    ],
  },
  {
    id: 'zod',
    title: 'A zod contract',
    note: '`zod-in-handler` is a handler with no validation that calls `parse` itself.',
    kind: 'consume',
    rounds: 11,
    entries: all({ validates: 'zod' }, feature('zod'), feature('zod-in-handler')),
    targets: [of('ours-zod', faster("Against the plain row and zod's `parse`", ['ours-zod-in-handler'], LEVEL_RATE))],
  },
  {
    id: 'dedupe-redis',
    title: 'Dedupe in Redis',
    kind: 'consume',
    rounds: 9,
    entries: all({ feature: 'dedupe-redis' }, ours, firstRelease),
    targets: [faster('Against the first release', [firstRelease.id], 1.5, 2)],
  },
  {
    id: 'features-small',
    title: 'Handler features, 2,000 messages',
    note: HANDLERS_NOTE,
    kind: 'consume',
    rounds: 3,
    count: SMALL,
    firstCount: 10_000,
    entries: HANDLERS,
    targets: [],
  },
  {
    id: 'features-large',
    title: 'Handler features, 100,000 messages',
    note: 'In `flaky` every tenth message fails once, and the rate counts only the other nine. Batches hold 100.',
    kind: 'consume',
    ...once(LARGE),
    entries: [
      ...HANDLERS,
      variant('flaky', { flaky: true }),
      variant('request-scope', { site: 'request-scope' }),
      ...(['dedupe-memory', 'order-by', 'batch'] as const).map((name) => feature(name)),
    ],
    metrics: ['rate', 'cpu', 'memory'],
    targets: [of('ours-flaky', faster('One in ten failing once, against none', ['ours'], 0.6))],
  },
  {
    id: 'rate-limit',
    title: 'A rate limit of 1,000 a second',
    kind: 'consume',
    ...once(4_000),
    entries: [{ ...ours, feature: 'rate-limit', limit: 1_000 }],
    targets: [faster('Messages a second: 95% of the limit', [], 950)],
  },
  {
    id: 'loop-small',
    title: 'From publish to handler, 2,000 messages',
    ...LOOPS,
    rounds: 3,
    count: SMALL,
    targets: [of('ours-delayed', atMost('Lateness of a delayed message, p99 in ms', 'p99', [], 1_000))],
  },
  { id: 'loop-large', title: 'From publish to handler, 100,000 messages', ...LOOPS, ...once(LARGE), targets: [] },
  {
    id: 'dead-letters',
    title: '100,000 dead letters',
    note: 'It lists them all, finds the last by its id, and replays them all.',
    kind: 'dead-letters',
    ...once(LARGE),
    entries: [ours],
    metrics: ['list', 'filter', 'replay', 'memory'],
    targets: [],
  },
];
