import type { Handler } from '../attempt/attempt.js';
import type { Reading } from '../read/body-reader.js';
import { keyOf } from '../read/keys.js';
import type { Delivery } from '../source/delivery.js';
import type { Route } from './job.js';

/** With a full automatic window, this much for each message is the window's cap on bytes. */
const MAX_KEPT_INFLATION = 16 * 1024;

/** Throws what a user's key function throws. */
export function routeOf(delivery: Delivery, reading: Reading<Handler>, handler: Handler): Route {
  const { orderBy, rateLimit } = handler.settings;
  const { payload, bytes } = reading;
  return {
    handler,
    isRequest: reading.request !== undefined,
    orderKey: orderBy && keyOf('orderBy', orderBy, payload, delivery),
    rateKey: (rateLimit?.key && keyOf('rateLimit.key', rateLimit.key, payload, delivery)) ?? '',
    bytes,
    reading: bytes - delivery.bytes > MAX_KEPT_INFLATION ? undefined : reading,
  };
}
