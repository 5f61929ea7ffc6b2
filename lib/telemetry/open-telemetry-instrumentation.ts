import type * as OpenTelemetry from '@opentelemetry/api';
import type { Attributes, Context, Counter, Histogram, Link, Span, TextMapGetter, Tracer } from '@opentelemetry/api';
import type { ObservableCallback } from '@opentelemetry/api';
import { printable, reasonOf } from '../common/reason.js';
import type { Headers, Outgoing } from '../wire/message.js';
import type { FailureEvent } from './events.js';
import type { Gauge, Instrumentation, Processed } from './instrumentation.js';
import { boundedLabel, DEFAULT_EXCHANGE, errorTypeOf } from './open-telemetry-attributes.js';
import { operationLabels, outcomeLabels, withDelivery, withMessage } from './open-telemetry-attributes.js';
import type { Reporter } from './reporter.js';

/** Passed in, since the package is optional. */
type Api = Pick<
  typeof OpenTelemetry,
  'context' | 'metrics' | 'propagation' | 'trace' | 'ROOT_CONTEXT' | 'SpanKind' | 'SpanStatusCode'
>;

const SCOPE = 'nestjs-warren';
/** Handlers can come and go without end. */
const MAX_SERIES = 10_000;
const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

/** Some clients send text headers as bytes. */
const headerGetter: TextMapGetter<Headers> = {
  keys: (headers) => Object.keys(headers),
  get: (headers, name) => {
    const value = headers[name];
    return typeof value === 'string' || Buffer.isBuffer(value) ? value.toString() : undefined;
  },
};

/** What the messages of one exchange, or of one handler, have in common. */
interface Series {
  readonly spanName: string;
  readonly labels: Attributes;
  readonly address: URL;
  readonly queue?: string;
  /** Consumed, and not yet added to the counter. */
  uncounted: number;
}

/** A span and a duration for each publish and each run of a handler. */
export class OpenTelemetryInstrumentation implements Instrumentation {
  private readonly tracer: Tracer;
  private readonly sent: Counter;
  private readonly consumed: Counter;
  private readonly sendDuration: Histogram;
  private readonly processDuration: Histogram;
  private readonly exchangeLabel = boundedLabel();
  private readonly errorLabel = boundedLabel();
  private readonly byExchange = new Map<string, Series>();
  private readonly byHandler = new Map<string | undefined, Series>();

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
    const { spanName, labels } = this.sendSeries(message.exchange);
    const attributes = withMessage({ ...labels }, message, message);
    // A context that the caller has put in the headers, as an outbox does, is left as it is.
    const links = message.headers ? this.linksTo(this.contextIn(message.headers)) : [];
    const kind = links.length ? SpanKind.CLIENT : SpanKind.PRODUCER;
    const span = this.tracer.startSpan(spanName, { kind, attributes, links });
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
    const first = messages[0];
    if (!first) return work();
    const series = this.processSeries(first);
    const attributes = { ...series.labels };
    // Never the active context, which is that of whatever opened the connection or ran before.
    let parent = ROOT_CONTEXT;
    let links: Link[];
    if (messages.length === 1) {
      withDelivery(attributes, first);
      parent = this.contextIn(first.message.properties.headers);
      links = this.linksTo(parent);
    } else {
      attributes['messaging.destination.name'] = first.queue;
      attributes['messaging.batch.message_count'] = messages.length;
      links = messages.flatMap((one) =>
        this.linksTo(this.contextIn(one.message.properties.headers), withDelivery({}, one)),
      );
    }
    const span = this.tracer.startSpan(series.spanName, { kind: SpanKind.CONSUMER, attributes, links }, parent);
    this.countConsumed(series, messages.length);
    return this.observe(span, trace.setSpan(parent, span), series.labels, work, this.recordProcessing);
  }

  private readonly recordProcessing = (seconds: number, labels: Attributes): void =>
    this.processDuration.record(seconds, labels);

  private sendSeries(exchange: string): Series {
    const { address } = this.broker;
    const destination = this.exchangeLabel(exchange || DEFAULT_EXCHANGE);
    let series = this.byExchange.get(destination);
    if (series?.address === address) return series;
    const labels = operationLabels('send', destination, address);
    series = { spanName: `send ${destination}`, labels, address, uncounted: 0 };
    this.byExchange.set(destination, series);
    return series;
  }

  private processSeries({ queue, handler }: Processed): Series {
    const { address } = this.broker;
    let series = this.byHandler.get(handler);
    if (series?.address === address && series.queue === queue) return series;
    const labels = { ...operationLabels('process', queue, address), ...outcomeLabels({ queue, handler }) };
    series = { spanName: `process ${queue}`, labels, address, queue, uncounted: 0 };
    if (this.byHandler.size >= MAX_SERIES) this.byHandler.clear();
    this.byHandler.set(handler, series);
    return series;
  }

  /** The SDK sorts and hashes the labels at each `add`, so the messages of one tick share one. */
  private countConsumed(series: Series, count: number): void {
    if (series.uncounted === 0) {
      process.nextTick(() => {
        this.consumed.add(series.uncounted, series.labels);
        series.uncounted = 0;
      });
    }
    series.uncounted += count;
  }

  /** Not `async`, since under an SDK's context manager each promise costs a hook. */
  private observe<T>(
    span: Span,
    active: Context,
    labels: Attributes,
    work: () => Promise<T>,
    record: (seconds: number, labels: Attributes) => void,
  ): Promise<T> {
    const start = performance.now();
    const end = (outcome: Attributes): void => {
      record((performance.now() - start) / 1_000, outcome);
      span.end();
    };
    let working: Promise<T>;
    try {
      working = this.api.context.with(active, work);
    } catch (error) {
      working = Promise.reject(error);
    }
    return working.then(
      (value) => {
        end(labels);
        return value;
      },
      (error: unknown) => {
        end({ ...labels, 'error.type': this.fail(span, error) });
        throw error;
      },
    );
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

  private contextIn(headers: Headers | undefined): Context {
    const { propagation, ROOT_CONTEXT } = this.api;
    return headers ? propagation.extract(ROOT_CONTEXT, headers, headerGetter) : ROOT_CONTEXT;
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
  const deferred = counter(api, 'warren.deferred', 'Times that a handler put a message off with a DeferError');
  reporter.on('retry', failures('warren.retries', 'Failed attempts that will be followed by another'));
  reporter.on('deadLetter', failures('warren.dead_letters', 'Messages that were dead-lettered'));
  reporter.on('requestFailed', failures('warren.failed_requests', 'Requests that were answered with an error'));
  reporter.on('dropped', failures('warren.dropped', 'Broadcast messages that failed for good'));
  reporter.on('deferred', (event) => deferred.add(1, outcomeLabels(event)));
  reporter.on('duplicate', (event) => duplicates.add(1, outcomeLabels(event)));
}

function counter(api: Api, name: string, description: string): Counter {
  return api.metrics.getMeter(SCOPE).createCounter(name, { description, unit: '{message}' });
}
