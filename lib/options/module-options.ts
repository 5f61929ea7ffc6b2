import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { Codec } from '../wire/body.js';
import type { Classifier } from '../policy/classify.js';
import { exchangeSchema } from '../common/exchange.js';
import { handlerSchema } from './handler-options.js';
import type { ExchangeOptions } from '../common/exchange.js';
import type { RmqHandlerOptions } from './handler-options.js';
import {
  defined,
  either,
  flag,
  func,
  isRecord,
  listOf,
  MAX_TIMER_MS,
  problemsIn,
  problemsWith,
} from '../common/schema.js';
import { record, required, rule, shape, text, whole } from '../common/schema.js';
import type { Rule, Schema } from '../common/schema.js';

/** Where an `RmqClient` sends. */
export interface RmqClientOptions {
  /** Send straight to this queue, as stock Nest does by default. */
  queue?: string;
  /** Send to this exchange with the pattern as routing key, as stock Nest does with `wildcards`. */
  exchange?: string;
  /** How long `send` waits for a reply, or for the next value of a stream. Default 30 seconds. */
  timeoutMs?: number;
  /** Set false for events that may have no subscriber. */
  mandatory?: boolean;
  headers?: Record<string, unknown>;
}

export interface PublishExchangeOptions extends ExchangeOptions {
  /** Set false where a message may have no subscriber. A publish's own option wins. Default true. */
  mandatory?: boolean;
}

export type Urls = string | readonly string[];

/** The types of the stores. They are a parameter, since the folders that define them import this one. */
export interface StoreTypes {
  dedupe: unknown;
  rateLimit: unknown;
  outbox: unknown;
}

export interface ModuleOptions<Stores extends StoreTypes = StoreTypes> {
  /** One URL, or the nodes of a cluster. A function is asked before each attempt to connect. */
  url: Urls | (() => Urls | Promise<Urls>);
  /** Options for every handler. */
  defaults?: Omit<RmqHandlerOptions, 'name' | 'broker'>;
  /** Options by handler name. They win over the decorator's. */
  handlers?: Record<string, Omit<RmqHandlerOptions, 'name' | 'broker'>>;
  /** Exchanges to declare for publishing. */
  exchanges?: readonly (string | PublishExchangeOptions)[];
  /** Set false in a process that declares and publishes, but runs no handler. Default true. */
  consume?: boolean;
  /** Set false to start at once while the broker is away, and connect when it is back. Default true. */
  waitForBroker?: boolean;
  /** The queue in which this service keeps what it publishes with a delay. */
  delayQueue?: string;
  /** Asked at each publish and call, in the caller's context. A publish's own headers win. */
  headers?: () => Record<string, unknown> | undefined;
  /** Where the injected `RmqClient` sends. */
  client?: RmqClientOptions;
  classify?: Classifier;
  dedupeStore?: Stores['dedupe'];
  /** Where the replicas share the budgets of `rateLimit`. */
  rateLimitStore?: Stores['rateLimit'];
  /** The table that `RmqOutbox` writes messages to, in the caller's own transaction. */
  outbox?: Stores['outbox'];
  codec?: Codec;
  /** The largest body to handle or publish, before and after inflating. Default 16 MiB. */
  maxBodyBytes?: number;
  /** The deepest nesting of a JSON body. Default 64. */
  maxDepth?: number;
  /** Set false where the account may not configure: start-up then only checks. */
  declare?: boolean;
  /** How long start-up waits for the broker. Default 30 seconds. */
  startupTimeoutMs?: number;
  /** How long shutdown waits for handlers. Default 25 seconds. */
  shutdownTimeoutMs?: number;
  /** How long a publish waits for its confirm, outages included. Default 15 seconds. */
  publishTimeoutMs?: number;
  /** Publishes that may await a confirm at once. Default 50,000. */
  maxPendingPublishes?: number;
  /** Their total size. Default 64 MiB. */
  maxPendingBytes?: number;
  /** Default 30. A `heartbeat` in the URL wins. */
  heartbeatSeconds?: number;
  /** Shown in the broker's list of connections. */
  connectionName?: string;
  /** Passed to `tls.connect` for `amqps:` URLs: `ca`, `cert`, `key` and so on. */
  tls?: TlsOptions;
}

const MODULE_DEFAULTS = {
  maxBodyBytes: 16 * 1024 * 1024,
  maxDepth: 64,
  declare: true,
  consume: true,
  waitForBroker: true,
  startupTimeoutMs: 30_000,
  shutdownTimeoutMs: 25_000,
  publishTimeoutMs: 15_000,
  maxPendingPublishes: 50_000,
  maxPendingBytes: 64 * 1024 * 1024,
  heartbeatSeconds: 30,
  connectionName: 'nestjs-warren',
};

export type ModuleSettings<Stores extends StoreTypes = StoreTypes> = ModuleOptions<Stores> & typeof MODULE_DEFAULTS;

const duration = whole(1, MAX_TIMER_MS);
const url = rule(
  'a URL such as amqp://user:password@host:5672/vhost, with any special character of the password percent-encoded',
  // An "@" past the host is the rest of a password that holds a "/", "?" or "#".
  (value) => typeof value === 'string' && /^amqps?:\/\/[^/?#]+([/?][^@#]*)?$/.test(value) && URL.canParse(value),
);
export const urlsRule: Rule = {
  ...required(either(url, listOf(url))),
  expected: `${url.expected}, or a list of them`,
  secret: true,
};
const hasMethod = (value: unknown, method: string): boolean => isRecord(value) && typeof value[method] === 'function';
/** A store holds its client, and so its password. */
const store = (example: string, method: string): Rule => ({
  ...rule(`a store, such as ${example}`, (value) => hasMethod(value, method)),
  secret: true,
});
const publishExchange = required(
  either(text(1, 255), shape<PublishExchangeOptions>({ ...exchangeSchema, mandatory: flag })),
);
const { name: _name, broker: _broker, ...layerSchema } = handlerSchema;

export const clientSchema: Schema<RmqClientOptions> = {
  queue: text(1, 255),
  exchange: text(1, 255),
  timeoutMs: duration,
  mandatory: flag,
  headers: record,
};

const moduleSchema: Schema<ModuleOptions> = {
  url: { ...required(either(urlsRule, func)), secret: true },
  defaults: shape(layerSchema),
  handlers: record,
  exchanges: rule('a list of exchanges', Array.isArray),
  consume: flag,
  waitForBroker: flag,
  delayQueue: text(1, 235),
  headers: func,
  client: shape(clientSchema),
  classify: func,
  dedupeStore: store('new RedisDedupeStore(client)', 'claim'),
  rateLimitStore: store('new RedisRateLimitStore(client)', 'reserve'),
  outbox: store('new PostgresOutbox(pool)', 'add'),
  codec: rule('an object with a decode method', (value) => hasMethod(value, 'decode')),
  maxBodyBytes: whole(1, 512 * 1024 * 1024),
  maxDepth: whole(1, 1_000),
  declare: flag,
  startupTimeoutMs: duration,
  shutdownTimeoutMs: whole(0, MAX_TIMER_MS),
  publishTimeoutMs: duration,
  maxPendingPublishes: whole(1, Number.MAX_SAFE_INTEGER),
  maxPendingBytes: whole(1, Number.MAX_SAFE_INTEGER),
  heartbeatSeconds: whole(0, 65_535),
  connectionName: text(1, 200),
  tls: { ...record, secret: true },
};

export function moduleProblems(options: ModuleOptions): string[] {
  const handlers = isRecord(options.handlers) ? Object.entries(options.handlers) : [];
  const exchanges: unknown[] = Array.isArray(options.exchanges) ? options.exchanges : [];
  return [
    ...problemsIn(options, moduleSchema),
    ...handlers.flatMap(([name, layer]) => problemsWith(layer, shape(layerSchema), `handlers['${name}']`)),
    ...exchanges.flatMap((exchange, at) => problemsWith(exchange, publishExchange, `exchanges[${at}]`)),
  ];
}

export function withModuleDefaults<Stores extends StoreTypes>(options: ModuleOptions<Stores>): ModuleSettings<Stores> {
  return { ...MODULE_DEFAULTS, ...defined(options), url: options.url };
}
