import { SHORT_WAIT_MS } from '../policy/decide.js';
import type { ExchangeOptions, HandlerSettings, QueueSettings } from '../options/handler-options.js';
import { DEAD_ARGUMENTS, deadName, SINGLE_ACTIVE_CONSUMER, suspectName } from '../wire/format.js';
import { waitArguments, waitName, workArguments } from '../wire/format.js';
import type { Arguments } from '../wire/format.js';

export interface QueueDeclaration {
  readonly name: string;
  readonly arguments: Arguments;
  /** Only this connection can use it, and it ends with the connection. */
  readonly exclusive?: boolean;
}

export interface Binding {
  readonly source: string;
  readonly destination: string;
  readonly destinationType: 'queue' | 'exchange';
  readonly routingKey: string;
  readonly arguments?: Arguments;
}

/** Everything in the broker that one queue needs. All of it is durable. */
export interface QueueLayout {
  readonly main: QueueDeclaration;
  readonly suspect: QueueDeclaration;
  readonly dead: QueueDeclaration;
  readonly deadExchange: string;
  readonly exchanges: readonly ExchangeOptions[];
  readonly bindings: readonly Binding[];
  /** The waits that the handlers' options can lead to, ascending. */
  readonly waitsMs: readonly number[];
}

export function layoutOf(queue: QueueSettings): QueueLayout {
  const { name, dlx, handlers } = queue;
  const deadExchange = deadName(name);
  const dead = { name: dlx?.queue ?? deadName(name), arguments: DEAD_ARGUMENTS };
  const exchanges: ExchangeOptions[] = [{ name: deadExchange, type: 'fanout' }];
  const bindings = [toQueue(deadExchange, dead.name, '')];

  if (dlx && dlx.exchange !== deadExchange) {
    exchanges.push({ name: dlx.exchange });
    bindings.push({ source: deadExchange, destination: dlx.exchange, destinationType: 'exchange', routingKey: '' });
    if (dlx.queue) bindings.push(toQueue(dlx.exchange, dlx.queue, name));
  }
  for (const handler of handlers) {
    const { exchange } = handler;
    if (!exchange) continue;
    exchanges.push(exchange);
    bindings.push(...bindingKeys(handler).map((key) => toQueue(exchange.name, name, key, handler.matchHeaders)));
  }
  const main = {
    name,
    arguments: {
      ...(queue.queueType === 'quorum' && workArguments(name)),
      ...(queue.ordered && { [SINGLE_ACTIVE_CONSUMER]: true }),
      ...queue.queueArguments,
    },
  };
  return {
    main,
    suspect: { name: suspectName(name), arguments: workArguments(name) },
    dead,
    deadExchange,
    exchanges: distinct(exchanges),
    bindings: distinct(bindings),
    waitsMs: distinct(handlers.flatMap(waitsOf)).sort((a, b) => a - b),
  };
}

export function waitQueue(queue: string, ms: number): QueueDeclaration {
  return { name: waitName(queue, ms), arguments: waitArguments(queue, ms) };
}

/** The queues of a layout, its wait queues included. */
export function queuesOf({ main, suspect, dead, waitsMs }: QueueLayout): QueueDeclaration[] {
  return [main, suspect, dead, ...waitsMs.map((ms) => waitQueue(main.name, ms))];
}

export function distinct<T>(items: readonly T[], identify: (item: T) => string = JSON.stringify): T[] {
  return [...new Map(items.map((item) => [identify(item), item])).values()];
}

function toQueue(source: string, destination: string, routingKey: string, match?: Arguments): Binding {
  return { source, destination, destinationType: 'queue', routingKey, arguments: match };
}

function bindingKeys({ exchange, routingKeys }: HandlerSettings): readonly string[] {
  if (exchange?.type === 'fanout' || exchange?.type === 'headers') return [''];
  return routingKeys.length ? routingKeys : ['#'];
}

function waitsOf({ backoffMs, maxRetries, dedupe }: HandlerSettings): number[] {
  const steps = backoffMs.slice(0, maxRetries).map((ms) => ms || SHORT_WAIT_MS);
  return dedupe ? [...steps, SHORT_WAIT_MS] : steps;
}
