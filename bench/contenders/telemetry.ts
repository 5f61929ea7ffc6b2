// The real OpenTelemetry SDK, sampling every span. Its exporter only counts, so no collector or network is timed.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { metrics } from '@opentelemetry/api';
import { AmqplibInstrumentation } from '@opentelemetry/instrumentation-amqplib';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { BatchSpanProcessor } from '@opentelemetry/sdk-trace';
import type { SpanExporter } from '@opentelemetry/sdk-trace';
import { registerTracing } from '../../test/support/tracing.js';
import type { Library, Setup } from '../task.js';

const EXPORT_SUCCEEDED = 0;
/** So that no contender saves time by dropping spans. */
const MAX_QUEUED_SPANS = 100_000;

class OnDemandReader extends MetricReader {
  protected onForceFlush = (): Promise<void> => Promise.resolve();
  protected onShutdown = this.onForceFlush;
}

export interface Sdk {
  /** Rejects unless each message since the last call has a span. */
  verify(count: number): Promise<void>;
}

export function startSdk(library: Library, signals: Setup['telemetry']): Sdk {
  let exported = 0;
  const exporter: SpanExporter = {
    export(spans, done) {
      exported += spans.length;
      done({ code: EXPORT_SUCCEEDED });
    },
    shutdown: () => Promise.resolve(),
  };
  const tracing = registerTracing(new BatchSpanProcessor({ exporter, maxQueueSize: MAX_QUEUED_SPANS }));
  const reader = signals === 'traces' ? undefined : new OnDemandReader();
  if (reader) metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  if (library !== 'ours') {
    new AmqplibInstrumentation().setTracerProvider(tracing);
    // It patches what is required, and not what is imported.
    createRequire(import.meta.url)('amqplib');
  }
  return {
    async verify(count) {
      await tracing.forceFlush();
      assert.equal(exported, count, `${exported} spans were exported for ${count} messages`);
      exported = 0;
      if (library !== 'ours' || !reader) return;
      assert.ok((await reader.collect()).resourceMetrics.scopeMetrics.length, 'no metrics were recorded');
    },
  };
}
