import type { ExchangeType } from '../common/exchange.js';

/** Every virtual host has these. */
export const BUILT_IN_EXCHANGES: readonly { readonly name: string; readonly type: ExchangeType }[] = [
  { name: 'amq.direct', type: 'direct' },
  { name: 'amq.fanout', type: 'fanout' },
  { name: 'amq.topic', type: 'topic' },
  { name: 'amq.headers', type: 'headers' },
  { name: 'amq.match', type: 'headers' },
];
