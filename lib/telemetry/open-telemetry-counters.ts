import type * as OpenTelemetry from '@opentelemetry/api';
import type { FailureEvent } from './events.js';
import { boundedLabel, errorTypeOf, outcomeLabels } from './open-telemetry-attributes.js';
import type { Reporter } from './reporter.js';

/** Passed in, since the package is optional. */
export type Api = Pick<
  typeof OpenTelemetry,
  'context' | 'metrics' | 'propagation' | 'trace' | 'ROOT_CONTEXT' | 'SpanKind' | 'SpanStatusCode'
>;

export const SCOPE = 'nestjs-warren';

/** Counts the server's events. */
export function countOutcomes(api: Api, reporter: Reporter): void {
  const errorLabel = boundedLabel();
  const failures = (name: string, description: string): ((event: FailureEvent) => void) => {
    const count = counter(api, name, description);
    return (event) => count.add(1, { ...outcomeLabels(event), 'error.type': errorLabel(errorTypeOf(event.error)) });
  };
  const duplicates = counter(api, 'warren.duplicates', 'Messages that dedupe kept from running again');
  const deferred = counter(api, 'warren.deferred', 'Times that a handler put a message off with a DeferError');
  reporter.on('retry', failures('warren.retries', 'Failed attempts that will be followed by another'));
  reporter.on('deadLetter', failures('warren.dead_letters', 'Messages that were dead-lettered'));
  reporter.on('requestFailed', failures('warren.failed_requests', 'Requests that were answered with an error'));
  reporter.on('dropped', failures('warren.dropped', 'Broadcast messages that failed for good'));
  reporter.on('deferred', (event) => deferred.add(1, outcomeLabels(event)));
  reporter.on('duplicate', (event) => duplicates.add(1, outcomeLabels(event)));
}

export function counter(api: Api, name: string, description: string): OpenTelemetry.Counter {
  return api.metrics.getMeter(SCOPE).createCounter(name, { description, unit: '{message}' });
}
