import type { Attributes, Context, Counter, Histogram, Link, Span, TextMapGetter, Tracer } from '@opentelemetry/api';
import type { ObservableCallback } from '@opentelemetry/api';
import { printable, reasonOf } from '../common/reason.js';
import { sharedNameOf } from '../wire/format.js';
import type { Headers, Outgoing } from '../wire/message.js';
import type { EndSpan, Gauge, Instrumentation, Processed } from './instrumentation.js';
import { boundedLabel, DEFAULT_EXCHANGE, describeDelivery, describeMessage } from './open-telemetry-attributes.js';
import { destinationOf, errorTypeOf, linkAttributes, operationLabels } from './open-telemetry-attributes.js';
import { outcomeLabels, startAttributes } from './open-telemetry-attributes.js';
import { counter, SCOPE } from './open-telemetry-counters.js';
import type { Api } from './open-telemetry-counters.js';

/** Subscriptions can come and go without end. */
const MAX_QUEUES = 10_000;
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
  /** By queue, and then by handler. Subscriptions to different queues can share a name. */
  private readonly byQueue = new Map<string, Map<string | undefined, Series>>();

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

  async send<T>(message: Outgoing, work: (onSent: () => void) => Promise<T>): Promise<T> {
    const { context, trace, SpanKind } = this.api;
    const { spanName, labels } = this.sendSeries(message.exchange);
    const attributes = startAttributes(labels, destinationOf(message));
    // A context that is in the headers already, as from the outbox, is left as it is.
    const links = this.linksTo(this.contextIn(message.headers));
    const kind = links.length ? SpanKind.CLIENT : SpanKind.PRODUCER;
    const span = this.tracer.startSpan(spanName, { kind, attributes, links });
    describeMessage(span, message.routingKey, message);
    const active = trace.setSpan(context.active(), span);
    if (!links.length) this.propagate(active, message);

    let wasSent = false;
    const end = this.endingOf(span, labels, (seconds, outcome) => {
      if (wasSent) this.sent.add(1, outcome);
      this.sendDuration.record(seconds, outcome);
    });
    try {
      const result = await context.with(active, work, undefined, () => (wasSent = true));
      end();
      return result;
    } catch (error) {
      end({ error });
      throw error;
    }
  }

  inject(message: Outgoing): void {
    if (!this.linksTo(this.contextIn(message.headers)).length) this.propagate(this.api.context.active(), message);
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

  process<T>(messages: readonly Processed[], work: (end: EndSpan) => T): T {
    const { context, trace, ROOT_CONTEXT, SpanKind } = this.api;
    const first = messages[0];
    if (!first) return work(() => undefined);
    const series = this.processSeries(first);
    const isBatch = messages.length > 1;
    // Never the active context, which is that of whatever opened the connection or ran before.
    const parent = isBatch ? ROOT_CONTEXT : this.contextIn(first.message.properties.headers);
    const links = isBatch
      ? messages.flatMap((one) => this.linksTo(this.contextIn(one.message.properties.headers), linkAttributes(one)))
      : this.linksTo(parent);
    const attributes = startAttributes(series.labels, isBatch ? first.queue : destinationOf(first, first.queue));
    const span = this.tracer.startSpan(series.spanName, { kind: SpanKind.CONSUMER, attributes, links }, parent);
    if (first.handler !== undefined) span.setAttribute('warren.handler', first.handler);
    if (isBatch) span.setAttribute('messaging.batch.message_count', messages.length);
    else describeDelivery(span, first);
    this.countConsumed(series, messages.length);
    const end = this.endingOf(span, series.labels, this.recordProcessing);
    return context.with(trace.setSpan(parent, span), work, undefined, end);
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
    let byHandler = this.byQueue.get(queue);
    let series = byHandler?.get(handler);
    if (series?.address === address) return series;
    const name = sharedNameOf(queue);
    const labels = { ...operationLabels('process', name, address), ...outcomeLabels({ queue, handler }) };
    series = { spanName: `process ${name}`, labels, address, uncounted: 0 };
    if (this.byQueue.size >= MAX_QUEUES) this.byQueue.clear();
    this.byQueue.set(queue, (byHandler ??= new Map<string | undefined, Series>()));
    byHandler.set(handler, series);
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

  private endingOf(span: Span, labels: Attributes, record: (seconds: number, labels: Attributes) => void): EndSpan {
    const start = performance.now();
    let isEnded = false;
    return (failure) => {
      if (isEnded) return;
      isEnded = true;
      const seconds = (performance.now() - start) / 1_000;
      record(seconds, failure ? { ...labels, 'error.type': this.fail(span, failure.error) } : labels);
      span.end();
    };
  }

  private propagate(active: Context, message: Outgoing): void {
    const carrier: Headers = {};
    this.api.propagation.inject(active, carrier);
    message.headers = message.headers ? { ...message.headers, ...carrier } : carrier;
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
