// Deliveries on a channel that only records, for the parts of the consuming side that need no broker.
import { Job } from '../../lib/consume/admission/job.js';
import { Attempt } from '../../lib/consume/attempt/attempt.js';
import { Execution } from '../../lib/consume/execution/execution.js';
import { Delivery } from '../../lib/consume/source/delivery.js';
import { OWN_QUEUE } from '../../lib/consume/source/queue-kind.js';
import { resolveHandlers } from '../../lib/options/resolve-options.js';
import { Reporter } from '../../lib/telemetry/reporter.js';
import { historyOf } from '../../lib/wire/history.js';

let tags = 0;

export function fakeMessage({ properties = {}, redelivered = false, body = '{}' }: any = {}) {
  return {
    content: Buffer.from(body),
    properties,
    fields: { deliveryTag: ++tags, redelivered, exchange: '', routingKey: 'q' },
  };
}

/** Its `verdict` and `isHeld` show how it was settled. */
export function fakeDelivery({ kind = OWN_QUEUE, past = {}, ...given }: any = {}) {
  const message = fakeMessage(given);
  const settle = (delivery, verdict) => delivery.isHeld && !!Object.assign(delivery, { verdict, state: 'gone' });
  const channel = { kind, signal: new AbortController().signal, native: {}, settle, verdictsArrived: async () => {} };
  return new Delivery(message, { ...historyOf(message, 'q'), ...past }, channel);
}

export const fakeJob = (given = {}) => new Job(fakeDelivery(given));

export function fakeHandler(options = {}, invoke: any = async () => {}) {
  const { queues } = resolveHandlers([{ name: 'handler', options: { queue: 'q', ...options } }], { url: 'amqp://x' });
  return { settings: queues[0].handlers[0], invoke, checkMember: (payload) => payload };
}

export function fakeExecution(jobs = [fakeJob()], handler = fakeHandler()) {
  const items = jobs.map(({ delivery }) => ({ delivery, number: 1, pattern: 'q', payload: {} }));
  return new Execution(new Attempt(handler, items[0], undefined, handler.settings.batch && items), jobs, items, 0);
}

export const silentReporter = () => new Reporter({ log() {}, warn() {}, error() {} });
