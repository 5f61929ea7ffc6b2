import type { Driver } from '../broker/driver.js';
import type { DedupeStore } from '../dedupe/dedupe-store.js';
import type { Classifier } from '../policy/classify.js';
import type { Sender } from '../publish/sender.js';
import type { RateLimitStore } from '../rate-limit/rate-limit-store.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { ReadingRules } from './read/body-reader.js';

/** What the queues of one broker share. */
export interface Services extends ReadingRules {
  readonly driver: Driver;
  readonly sender: Sender;
  readonly reporter: Reporter;
  readonly classify?: Classifier;
  readonly dedupeStore?: DedupeStore;
  readonly rateLimitStore?: RateLimitStore;
}
