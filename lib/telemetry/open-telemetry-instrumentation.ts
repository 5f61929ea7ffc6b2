import type * as OpenTelemetry from '@opentelemetry/api';
import type { Attributes, Context, Counter, Histogram, Link, Span, TextMapGetter, Tracer } from '@opentelemetry/api';
import type { ObservableCallback } from '@opentelemetry/api';
import { DeferError } from '../common/errors.js';
import { printable, reasonOf } from '../common/reason.js';
import { NO_HEADERS } from '../wire/message.js';
import type { Headers, Outgoing } from '../wire/message.js';
import type { FailureEvent } from './events.js';
import type { Gauge, Instrumentation, Processed } from './instrumentation.js';
import { boundedLabel, DEFAULT_EXCHANGE, deliveryAttributes, errorTypeOf } from './open-telemetry-attributes.js';
import { messageAttributes, operationLabels, outcomeLabels } from './open-telemetry-attributes.js';
import type { Reporter } from './reporter.js';

/** Passed in, since the package is optional. */
type Api = Pick<
  typeof OpenTelemetry,
  'context' | 'metrics' | 'propagation' | 'trace' | 'ROOT_CONTEXT' | 'SpanKind' | 'SpanStatusCode'
>;

const SCOPE = 'nestjs-warren';
const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

/** Some clients send text headers as bytes. */
const headerGetter: TextMapGetter<Headers> = {
  keys: (headers) => Object.keys(headers),
  get: (headers, name) => {
    const value = headers[name];
    return typeof value === 'string' || Buffer.isBuffer(value) ? value.toString() : undefined;
  },
};

/** A span and a duration for each publish and each run of a handler. */
export class OpenTelemetryInstrumentation implements Instrumentation {
  private readonly tracer: Tracer;
  private readonly sent: Counter;
  private readonly consumed: Counter;
  private readonly sendDuration: Histogram;
  private readonly processDuration: Histogram;
  private readonly exchangeLabel = boundedLabel();
  private readonly errorLabel = boundedLabel();

  constructor(
    private readonly api: Api,
    private readonly broker: { readonly address: URL },
  ) {
    const histogram = (name: string, description: string): Histogram =>
      api.metrics
        .getMeter(SCOPE)
        .createHistogram(name, { description, unit: 's', advice: { explicitBucketBoundaries: BUCKETS } });
    this.tracer = api.trace.getTracer(SCOPE);
    this.sent = counter(api, 'messaging.client.sent.messages', 'Messages sent to the broker, confirmed or not');
    this.consumed = counter(api, 'messaging.client.consumed.messages', 'Messages given to a handler, once an attempt');
    this.sendDuration = histogram('messaging.client.operation.duration', 'Time to a confirm, or to the last reply');
    this.processDuration = histogram('messaging.process.duration', 'Time that a handler ran');
  }

  send<T>(message: Outgoing, work: (onSent: () => void) => Promise<T>): Promise<T> {
    const { context, propagation, trace, SpanKind } = this.api;
    const destination = this.exchangeLabel(message.exchange || DEFAULT_EXCHANGE);
    const labels = operationLabels('send', destination, this.broker.address);
    const attributes = { ...labels, ...messageAttributes(message.exchange, message.routingKey, message) };
    // A context that the caller has put in the headers, as an outbox does, is left as it is.
    const links = message.headers ? this.linksTo(this.contextIn(message.headers)) : [];
    const kind = links.length ? SpanKind.CLIENT : SpanKind.PRODUCER;
    const span = this.tracer.startSpan(`send ${destination}`, { kind, attributes, links });
    const active = trace.setSpan(context.active(), span);
    if (!links.length) propagation.inject(active, (message.headers = { ...message.headers }));
    let wasSent = false;
    const run = (): Promise<T> => work(() => (wasSent = true));
    return this.observe(span, active, labels, run, (seconds, outcome) => {
      if (wasSent) this.sent.add(1, outcome);
      this.sendDuration.record(seconds, outcome);
    });
  }

  inject(message: Outgoing): void {
    const { context, propagation } = this.api;
    if (message.headers && this.linksTo(this.contextIn(message.headers)).length) return;
    propagation.inject(context.active(), (message.headers = { ...message.headers }));
  }

  gauge({ name, description, unit }: Gauge, read: Parameters<Instrumentation['gauge']>[1]): () => void {
    const gauge = this.api.metrics.getMeter(SCOPE).createObservableGauge(name, { description, unit });
    const observe: ObservableCallback = async (result) => {
      const value = await read();
      if (value !== undefined) result.observe(value, { 'messaging.system': 'rabbitmq' });
    };
    gauge.addCallback(observe);
    return () => gauge.removeCallback(observe);
  }

  process<T>(messages: readonly Processed[], work: () => Promise<T>): Promise<T> {
    const { trace, ROOT_CONTEXT, SpanKind } = this.api;
    const [first] = messages;
    if (!first) return work();
    const labels = { ...operationLabels('process', first.queue, this.broker.address), ...outcomeLabels(first) };
    const isBatch = messages.length > 1;
    const origins = messages.map(({ message }) => this.contextIn(message.properties.headers));
    const links = messages.flatMap((member, at) =>
      this.linksTo(origins[at] ?? ROOT_CONTEXT, isBatch ? deliveryAttributes(member) : undefined),
    );
    const details = isBatch
      ? { 'messaging.destination.name': first.queue, 'messaging.batch.message_count': messages.length }
      : deliveryAttributes(first);
    // Never the active context, which is that of whatever opened the connection or ran before.
    const parent = (!isBatch && origins[0]) || ROOT_CONTEXT;
    const options = { kind: SpanKind.CONSUMER, attributes: { ...labels, ...details }, links };
    const span = this.tracer.startSpan(`process ${first.queue}`, options, parent);
    this.consumed.add(messages.length, labels);
    return this.observe(span, trace.setSpan(parent, span), labels, work, (seconds, outcome) =>
      this.processDuration.record(seconds, outcome),
    );
  }

  private async observe<T>(
    span: Span,
    active: Context,
    labels: Attributes,
    work: () => Promise<T>,
    record: (seconds: number, labels: Attributes) => void,
  ): Promise<T> {
    const start = performance.now();
    let outcome = labels;
    try {
      return await this.api.context.with(active, work);
    } catch (error) {
      if (error instanceof DeferError) span.setAttribute('warren.deferred', true);
      else outcome = { ...labels, 'error.type': this.fail(span, error) };
      throw error;
    } finally {
      record((performance.now() - start) / 1_000, outcome);
      span.end();
    }
  }

  /** Returns the error's type. Its text is recorded with passwords masked. */
  private fail(span: Span, error: unknown): string {
    const name = this.errorLabel(errorTypeOf(error));
    const message = reasonOf(error);
    const { stack } = (error ?? {}) as Partial<Error>;
    const frames = typeof stack === 'string' ? stack.slice(0, 8_000).split('\n').map(printable).join('\n') : undefined;
    span.setAttribute('error.type', name);
    span.setStatus({ code: this.api.SpanStatusCode.ERROR, message });
    span.recordException({ name, message, stack: frames });
    return name;
  }

  private contextIn(headers: Headers = NO_HEADERS): Context {
    return this.api.propagation.extract(this.api.ROOT_CONTEXT, headers, headerGetter);
  }

  private linksTo(origin: Context, attributes?: Attributes): Link[] {
    const context = this.api.trace.getSpanContext(origin);
    return context ? [{ context, attributes }] : [];
  }
}

/** The library's own counters. */
export function countOutcomes(api: Api, reporter: Reporter): void {
  const errorLabel = boundedLabel();
  const failures = (name: string, description: string): ((event: FailureEvent) => void) => {
    const count = counter(api, name, description);
    return (event) => count.add(1, { ...outcomeLabels(event), 'error.type': errorLabel(errorTypeOf(event.error)) });
  };
  const duplicates = counter(api, 'warren.duplicates', 'Messages that dedupe kept from running again');
  reporter.on('retry', failures('warren.retries', 'Failed attempts that will be followed by another'));
  reporter.on('deadLetter', failures('warren.dead_letters', 'Messages that were dead-lettered'));
  reporter.on('requestFailed', failures('warren.failed_requests', 'Requests that were answered with an error'));
  reporter.on('duplicate', (event) => duplicates.add(1, outcomeLabels(event)));
}

function counter(api: Api, name: string, description: string): Counter {
  return api.metrics.getMeter(SCOPE).createCounter(name, { description, unit: '{message}' });
}
