import { reasonOf } from '../common/reason.js';
import { countOutcomes } from './open-telemetry-counters.js';
import { OpenTelemetryInstrumentation } from './open-telemetry-instrumentation.js';
import type { Reporter } from './reporter.js';

/** Where every 1.x copy of @opentelemetry/api keeps the providers that an SDK has registered. */
const REGISTRY = Symbol.for('opentelemetry.js.api.1');

/** Turns spans and metrics on if an SDK is registered by now. Otherwise the optional API is not even loaded. */
export async function startOpenTelemetry(reporter: Reporter, broker: { readonly address: URL }): Promise<void> {
  const registered = (globalThis as { [REGISTRY]?: { trace?: unknown; metrics?: unknown } })[REGISTRY];
  if (!registered?.trace && !registered?.metrics) return;
  try {
    const api = await import('@opentelemetry/api');
    reporter.instrumentation = new OpenTelemetryInstrumentation(api, broker);
    countOutcomes(api, reporter);
  } catch (error) {
    reporter.say(
      'warn',
      `There will be no spans or metrics; install @opentelemetry/api beside the SDK. ${reasonOf(error)}`,
    );
  }
}
