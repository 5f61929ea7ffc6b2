import { SetupError } from '../common/errors.js';
import { moduleProblems } from '../options/module-options.js';
import { MAX_TIMER_MS, oneOf, problemsIn, whole } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import type { Counting } from './memory/broker-settings.js';

export interface RmqTestKitOptions {
  /** A real RabbitMQ to run on, in place of the URL that the app has. Default: a broker in memory. */
  url?: string;
  /** With `'running'`, retries wait in real time. Default `'manual'`. */
  clock?: 'manual' | 'running';
  /** The release of RabbitMQ whose way of counting deliveries the broker in memory follows. Default `'4.2'`. */
  counting?: Counting;
  /** How long the kit waits for anything. Default 4 seconds, which is under the limit of Jest and of Vitest. */
  timeoutMs?: number;
}

export const DEFAULT_TIMEOUT_MS = 4_000;

const schema: Schema<Omit<RmqTestKitOptions, 'url'>> = {
  clock: oneOf('manual', 'running'),
  counting: oneOf('4.2', '4.3'),
  timeoutMs: whole(1, MAX_TIMER_MS),
};

export function checkKitOptions(options: RmqTestKitOptions): void {
  const { url, ...others } = options;
  const problems = [
    ...problemsIn(others, schema),
    ...(url === undefined ? [] : moduleProblems({ url })),
    ...(url !== undefined && options.counting ? ['counting is for the broker in memory; leave it or url out'] : []),
  ];
  if (problems.length) throw SetupError.listing('RmqTestKit got wrong options:', problems);
}
