import type { Behaviour } from './flaky-gateway.js';

export interface DemoOrder {
  /** Also its message id. */
  readonly id: string;
  readonly title: string;
  /** Set where another sender publishes these bytes, which the service itself would never send. */
  readonly foreignBody?: string;
  readonly gateway: readonly Behaviour[];
  readonly expected: { readonly attempts: number; readonly deadFor?: RegExp };
}

export const GOOD_ORDER: DemoOrder = {
  id: 'order-1',
  title: 'a good order',
  gateway: ['charge'],
  expected: { attempts: 1 },
};

export const STUCK_ORDER: DemoOrder = {
  id: 'order-5',
  title: 'a gateway that always fails',
  gateway: ['fail'],
  expected: { attempts: 4, deadFor: /answered 503/ },
};

export const DECLINED_ORDER: DemoOrder = {
  id: 'order-7',
  title: 'a declined card',
  gateway: ['decline'],
  expected: { attempts: 1, deadFor: /declined/ },
};

export const ORDERS: readonly DemoOrder[] = [
  GOOD_ORDER,
  {
    id: 'order-2',
    title: 'broken JSON',
    foreignBody: '{"orderId": "order-2", "amou',
    gateway: ['charge'],
    expected: { attempts: 1, deadFor: /not valid JSON/ },
  },
  {
    id: 'order-3',
    title: 'a negative amount',
    foreignBody: '{"orderId": "order-3", "amountCents": -500}',
    gateway: ['charge'],
    expected: { attempts: 1, deadFor: /must be a positive number/ },
  },
  {
    id: 'order-4',
    title: 'a gateway that fails twice',
    gateway: ['fail', 'fail', 'charge'],
    expected: { attempts: 3 },
  },
  STUCK_ORDER,
  { id: 'order-6', title: 'a bug', gateway: ['garble'], expected: { attempts: 1, deadFor: /TypeError/ } },
  DECLINED_ORDER,
];
