import type { HandlerSettings } from '../options/handler-options.js';
import type { Arguments } from '../wire/format.js';
import { bySpecificity, hasWildcard, matchesHeaders, matchesTopic } from './matching.js';

interface Routable {
  readonly settings: HandlerSettings;
}

interface Route<Handler> {
  readonly handler: Handler;
  readonly exchange: string | undefined;
  readonly key: string;
  readonly wild: boolean;
}

const MAX_REMEMBERED_KEYS = 1_000;
/** A pattern in a body can be of any length. Longer ones than a routing key match only exactly. */
const MAX_KEY_LENGTH = 255;

/**
 * Picks the handler for a message among those of one queue. The exchange only sets precedence: a message can also
 * come through an exchange further upstream, or straight to the queue.
 */
export class Router<Handler extends Routable> {
  private readonly keyed: Route<Handler>[];
  private readonly byHeaders: Handler[];
  private readonly takingAll: Handler[];
  private readonly remembered = new Map<string, Route<Handler>[]>();

  constructor(handlers: readonly Handler[]) {
    this.byHeaders = handlers.filter(({ settings }) => settings.matchHeaders);
    this.takingAll = handlers.filter(({ settings }) => !settings.matchHeaders && !settings.routingKeys.length);
    this.keyed = handlers
      .flatMap((handler) => {
        const { routingKeys, exchange } = handler.settings;
        const isWild = (key: string): boolean => exchange?.type !== 'direct' && hasWildcard(key);
        return routingKeys.map((key) => ({ handler, exchange: exchange?.name, key, wild: isWild(key) }));
      })
      .sort((a, b) => Number(a.wild) - Number(b.wild) || bySpecificity(a.key, b.key));
  }

  find(exchange: string, key: string, headers: Arguments): Handler | undefined {
    const routes = this.routesFor(key);
    for (const route of routes) if (route.exchange === exchange || route.exchange === undefined) return route.handler;
    const unkeyed = this.byHeaders.length ? [...this.matching(headers), ...this.takingAll] : this.takingAll;
    for (const handler of unkeyed) if (handler.settings.exchange?.name === exchange) return handler;
    return routes[0]?.handler ?? unkeyed.find(({ settings }) => !settings.exchange) ?? unkeyed[0];
  }

  /** Whether a handler's `routingKey` stands between some messages and that handler. */
  get hasKeys(): boolean {
    return this.keyed.length > 0;
  }

  /** The most specific handler that names this key, on whichever exchange. */
  named(key: string): Handler | undefined {
    return this.routesFor(key)[0]?.handler;
  }

  private matching(headers: Arguments): Handler[] {
    return this.byHeaders.filter(({ settings }) => matchesHeaders(settings.matchHeaders ?? {}, headers));
  }

  private routesFor(key: string): Route<Handler>[] {
    if (key.length > MAX_KEY_LENGTH) return this.keyed.filter((route) => route.key === key);
    let routes = this.remembered.get(key);
    if (!routes) {
      routes = this.keyed.filter((route) => (route.wild ? matchesTopic(route.key, key) : route.key === key));
      if (this.remembered.size >= MAX_REMEMBERED_KEYS) this.remembered.clear();
      this.remembered.set(key, routes);
    }
    return routes;
  }
}
