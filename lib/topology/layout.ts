import { SHORT_WAIT_MS } from '../policy/decide.js';
import type { ExchangeOptions } from '../common/exchange.js';
import type { HandlerSettings, QueueSettings } from '../options/handler-options.js';
import { BROADCAST_ARGUMENTS, dueName, TRIALS_ARGUMENTS, trialsName } from '../wire/format.js';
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
  readonly trials: QueueDeclaration;
  /** Only where the main queue refuses what is over its length limit. The wait queues then lead here. */
  readonly due: QueueDeclaration | undefined;
  readonly exchanges: readonly ExchangeOptions[];
  readonly bindings: readonly Binding[];
  /** The waits that the handlers' options can lead to, ascending. */
  readonly waitsMs: readonly number[];
  /** Further waits for an account that may not declare, so that a delay of any length is met within a second. */
  readonly spareWaitsMs: readonly number[];
}

const SPARE_WAITS_MS = [SHORT_WAIT_MS, 60_000];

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
      ...(queue.broadcast && BROADCAST_ARGUMENTS),
      ...(queue.ordered && { [SINGLE_ACTIVE_CONSUMER]: true }),
      ...queue.queueArguments,
    },
  };
  const waitsMs = distinct(handlers.flatMap(waitsOf)).sort((a, b) => a - b);
  return {
    main,
    suspect: { name: suspectName(name), arguments: workArguments(name) },
    dead,
    deadExchange,
    trials: { name: trialsName(name), arguments: TRIALS_ARGUMENTS },
    due:
      refusesOverflow(main.arguments) && !queue.broadcast
        ? { name: dueName(name), arguments: DEAD_ARGUMENTS }
        : undefined,
    exchanges: distinct(exchanges),
    bindings: distinct(bindings),
    waitsMs,
    spareWaitsMs: SPARE_WAITS_MS.filter((ms) => !waitsMs.includes(ms)),
  };
}

export function waitQueue(queue: string, ms: number, returnQueue = queue): QueueDeclaration {
  return { name: waitName(queue, ms), arguments: waitArguments(returnQueue, ms) };
}

/** The queues that a layout cannot do without, its wait queues included. */
export function queuesOf({ main, suspect, dead, due, waitsMs }: QueueLayout): QueueDeclaration[] {
  return [main, suspect, dead, ...waitsMs.map((ms) => waitQueue(main.name, ms, due?.name))];
}

/** The queues that it uses where they exist. */
export function optionalQueuesOf({ main, trials, due, spareWaitsMs }: QueueLayout): QueueDeclaration[] {
  return [trials, ...(due ? [due] : []), ...spareWaitsMs.map((ms) => waitQueue(main.name, ms, due?.name))];
}

export function distinct<T>(items: readonly T[], identify: (item: T) => string = JSON.stringify): T[] {
  return [...new Map(items.map((item) => [identify(item), item])).values()];
}

function refusesOverflow(args: Arguments): boolean {
  const hasLimit = 'x-max-length' in args || 'x-max-length-bytes' in args;
  return hasLimit && String(args['x-overflow']).startsWith('reject-publish');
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
