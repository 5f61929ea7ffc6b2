import { all, briefly, faster, feature, ours, plain, tuned, variant } from './row.js';
import type { Row } from './row.js';

const PUBLISHERS = [
  ...(['rabbitmq-client', 'golevelup'] as const).flatMap((peer) => [plain(peer), tuned(peer)]),
  ...briefly(plain('stock'), tuned('stock')),
];

function calls(inFlight: number, title: string, floor: number, aim: number): Row {
  return {
    id: `rpc-${inFlight}`,
    title,
    note: 'Requests are transient, on a classic queue. Stock Nest acks none by default; the others ack each.',
    kind: 'rpc',
    rounds: 15,
    inFlight,
    firstCount: 1_000,
    warmUpSeconds: 2,
    entries: [
      ...all({ classic: true }, ours, plain('stock'), ...briefly({ ...tuned('golevelup'), prefetch: 500 })),
      ...briefly(variant('quorum-queue', {})),
    ],
    targets: [faster("Against stock Nest's defaults", ['stock'], floor, aim)],
  };
}

export const SENDING: readonly Row[] = [
  {
    id: 'publish',
    title: 'Confirmed publishing, 256 in flight',
    note: 'Every message is persistent and confirmed. Ours are also mandatory, and carry an id and a timestamp.',
    kind: 'publish',
    rounds: 11,
    inFlight: 256,
    entries: [ours, ...PUBLISHERS, ...briefly(feature('headers'), feature('contract'))],
    targets: [
      faster(
        'Against the best peer',
        PUBLISHERS.map(({ id }) => id),
        0.95,
        1.05,
      ),
    ],
  },
  calls(1, 'One call at a time', 0.85, 1),
  calls(64, '64 calls in flight', 0.95, 1.2),
];
