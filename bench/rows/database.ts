import { ORMS } from '../task.js';
import { all, atMost, briefly, faster, feature, firstRelease, LEVEL_COST, LEVEL_RATE } from './row.js';
import { of, once, ours, plain, variant } from './row.js';
import type { Entry, Row } from './row.js';

const MILLION = 1_000_000;
const outbox: Entry = { ...ours, library: 'ours-outbox', orm: 'pg' };
const eachOrm = (entry: Entry): Entry[] => ORMS.map((orm) => ({ ...entry, id: `ours-${orm}`, orm }));

export const DATABASE: readonly Row[] = [
  {
    id: 'relay',
    title: "Relaying an outbox's backlog",
    note: 'All three publish through `RmqPublisher`. Ours keeps each of 1,000 keys in order; the peers, set for speed, keep no order.',
    kind: 'relay',
    rounds: 7,
    runSeconds: 1,
    warmUpSeconds: 1,
    entries: [plain('graphile-worker'), outbox, plain('pg-transactional-outbox')],
    targets: [
      faster('Against pg-transactional-outbox', ['pg-transactional-outbox'], 10, 15),
      faster('Against graphile-worker', ['graphile-worker'], 1.5, 2),
    ],
  },
  {
    id: 'relay-large',
    title: 'Relaying 100,000 rows, a million, and 100,000 behind a million delayed ones',
    note: 'Resident memory includes garbage that Node has yet to collect.',
    kind: 'relay',
    ...once(100_000),
    entries: [
      { ...outbox, id: 'ours-million', count: MILLION },
      outbox,
      { ...outbox, id: 'ours-behind-delayed', delayedRows: MILLION },
    ],
    metrics: ['rate', 'memory'],
    targets: [
      of('ours-million', faster('Rate for a million against 100,000', ['ours'], LEVEL_RATE)),
      of('ours-million', atMost('Memory for a million against 100,000', 'memory', ['ours'], LEVEL_COST)),
      of('ours-behind-delayed', faster('Rate behind delayed rows against none', ['ours'], LEVEL_RATE)),
      of('ours-behind-delayed', atMost('Memory behind delayed rows against none', 'memory', ['ours'], LEVEL_COST)),
    ],
  },
  {
    id: 'outbox-idle',
    title: 'An idle outbox, from transaction to handler',
    note: 'The time starts before `BEGIN`. One process adds, relays and handles, with 50 ms between transactions.',
    kind: 'loop',
    ...once(300),
    gapMs: 50,
    entries: [outbox],
    metrics: ['p50', 'p99', 'queries'],
    targets: [atMost('p99, ms', 'p99', [], 50, 20), atMost('Queries a second while nothing happens', 'queries', [], 2)],
  },
  {
    id: 'inbox',
    title: 'The inbox: a handler with one `INSERT`',
    note: '`own-transaction` is the same handler without dedupe. `inbox-batch` inserts 100 rows with one statement.',
    kind: 'consume',
    rounds: 9,
    warmUpSeconds: 2,
    runSeconds: 0.75,
    entries: all(
      { orm: 'pg' },
      { ...ours, feature: 'inbox' },
      feature('own-transaction'),
      feature('inbox-batch'),
      ...briefly({ ...firstRelease, feature: 'inbox' }),
    ),
    targets: [
      faster('Against the same transaction without dedupe', ['ours-own-transaction'], 0.6, 0.75),
      of('ours-inbox-batch', faster('In batches of 100, against the same', ['ours-own-transaction'], 4, 6)),
    ],
  },
  {
    id: 'inbox-adapters',
    title: 'The inbox through each database library',
    kind: 'consume',
    rounds: 2,
    firstCount: 2_000,
    count: 2_000,
    entries: eachOrm(variant('inbox', { feature: 'inbox' })),
    targets: [],
  },
  {
    id: 'outbox-adapters',
    title: 'Writing to the outbox through each database library',
    note: 'Eight transactions at once, each with one `INSERT` and one message, while the relay runs in the same process.',
    kind: 'publish',
    rounds: 2,
    inFlight: 8,
    firstCount: 1_000,
    count: 1_000,
    entries: eachOrm(outbox),
    targets: [],
  },
  {
    id: 'relay-adapters',
    title: 'Relaying through each database library',
    kind: 'relay',
    ...once(30_000),
    entries: eachOrm(outbox),
    targets: [],
  },
];
