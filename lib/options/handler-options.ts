import { isContract } from '../contract/define-message.js';
import type { MessageContract } from '../contract/define-message.js';
import { exchangeSchema } from '../common/exchange.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { either, flag, func, listOf, MAX_TIMER_MS, oneOf, record, required, rule } from '../common/schema.js';
import { shape, text, whole } from '../common/schema.js';
import type { Schema } from '../common/schema.js';

/** What is known of a message before its handler runs. */
export interface MessageInfo {
  readonly messageId: string | undefined;
  readonly headers: Readonly<Record<string, unknown>>;
  /** As first published. */
  readonly exchange: string;
  /** As first published. */
  readonly routingKey: string;
}

/** Gets the decoded payload, before validation. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- so that `(order) => order.id` needs no annotation
export type KeyFunction = (payload: any, message: MessageInfo) => string | number | bigint | null | undefined;

export interface DedupeOptions {
  /** Default: the message id. */
  key?: KeyFunction;
  /** How long finished work is remembered. Default 24 hours. */
  ttlMs?: number;
  /** How long a crashed process keeps its claim. Default 30 seconds. */
  leaseMs?: number;
}

export interface BrakeOptions {
  /** Transient failures in a row that set the brake. Default 10. */
  failures?: number;
  /** The time between probes. Default 5 seconds. */
  probeMs?: number;
}

export interface BatchOptions {
  size: number;
  /** How long the first message of a batch waits for the rest. Default 100. */
  waitMs?: number;
  /** The DTO that each member is validated as. TypeScript does not record the element type of an array. */
  type?: new (...args: never[]) => object;
}

export interface RateLimitOptions {
  /** Starts in each `perMs`, for all replicas together. They are spaced evenly. */
  max: number;
  perMs: number;
  /** Gives each key, such as a tenant, a limit of its own. */
  key?: KeyFunction;
}

export interface RmqHandlerOptions {
  /** Names the handler in logs, in the module's `handlers` and in dedupe records. Default `Controller.method`. */
  name?: string;
  /** The `name` of the `RmqModule` that serves it. Default: the one without a name. */
  broker?: string;
  queue?: string;
  /** Without one, nothing is bound. */
  exchange?: string | ExchangeOptions;
  /** Without one, the handler takes whatever no other handler on its queue matches. */
  routingKey?: string | readonly string[];
  /** The binding on a headers exchange. `x-match` defaults to `all`. */
  matchHeaders?: Record<string, string | number | boolean>;
  /** Messages held at once, for the queue. Default `'auto'`. A number alone also sets `concurrency`. */
  prefetch?: number | 'auto';
  /** Handlers running at once, for the queue. Default 32. */
  concurrency?: number;
  /** Default 5. */
  maxRetries?: number;
  /** The wait before each retry; the last step repeats. Default `[0, 1_000, 10_000, 60_000, 300_000]`. */
  backoffMs?: number | readonly number[];
  /** An exchange that also gets the queue's dead letters, and optionally the queue that keeps them. */
  dlx?: string | { exchange: string; queue?: string };
  /** Write the reason, the attempts, the handler and the time on dead letters. Default false. */
  annotate?: boolean;
  /** Validate a DTO payload: `false`, `true` (the default) or the options of Nest's `ValidationPipe`. */
  validate?: boolean | object;
  /** Default `'quorum'`. */
  queueType?: 'quorum' | 'classic';
  /** Further arguments for the queue, such as `x-max-length`. */
  queueArguments?: Record<string, unknown>;
  /** Default 25 minutes. */
  timeoutMs?: number;
  /** Skip work that has been done. Needs the module's `dedupeStore`. */
  dedupe?: boolean | KeyFunction | DedupeOptions;
  /** Stop taking messages during an outage, for the queue. Default false. */
  brake?: boolean | BrakeOptions;
  /** Messages with one key run one after another. */
  orderBy?: KeyFunction;
  /** The handler gets an array of payloads. */
  batch?: BatchOptions;
  /** Answer any message that has `replyTo`. */
  rpc?: boolean;
  /** A contract from `defineMessage`. It gives the exchange, the routing key and the payload's schema. */
  message?: MessageContract;
  /** Set false to declare the handler's queue and not run it. Default true. */
  enabled?: boolean;
  /** Every replica gets every message, in a queue of its own. Leave `queue` out. */
  broadcast?: boolean;
  /** Needs the module's `rateLimitStore`. */
  rateLimit?: RateLimitOptions;
  /** How long `DeferError` may put one message off in all. Default 24 hours. */
  maxDeferMs?: number;
}

const duration = whole(1, MAX_TIMER_MS);
const name = text(1, 255);
const key = text(0, 255);
const wait = whole(0, MAX_TIMER_MS);

export const handlerSchema: Schema<RmqHandlerOptions> = {
  name,
  broker: name,
  // Leaves room for the longest suffix within AMQP's 255 bytes.
  queue: text(1, 235),
  exchange: either(name, shape(exchangeSchema)),
  routingKey: either(key, listOf(key)),
  matchHeaders: record,
  prefetch: either(whole(1, 65_535), oneOf('auto')),
  concurrency: whole(1, 65_535),
  maxRetries: whole(0, 1_000_000),
  backoffMs: either(wait, listOf(wait)),
  dlx: either(name, shape({ exchange: required(name), queue: name })),
  annotate: flag,
  validate: either(flag, record),
  queueType: oneOf('quorum', 'classic'),
  queueArguments: record,
  timeoutMs: duration,
  dedupe: either(
    flag,
    func,
    shape<DedupeOptions>({ key: func, ttlMs: whole(1, Number.MAX_SAFE_INTEGER), leaseMs: whole(100, MAX_TIMER_MS) }),
  ),
  brake: either(flag, shape<BrakeOptions>({ failures: whole(1, 1_000_000), probeMs: duration })),
  orderBy: func,
  batch: shape<BatchOptions>({ size: required(whole(1, 10_000)), waitMs: whole(0, 60_000), type: func }),
  rpc: flag,
  message: rule('the result of defineMessage', isContract),
  enabled: flag,
  broadcast: flag,
  rateLimit: shape<RateLimitOptions>({ max: required(whole(1, 1_000_000)), perMs: required(duration), key: func }),
  maxDeferMs: whole(1, Number.MAX_SAFE_INTEGER),
};

export const DEFAULTS = {
  concurrency: 32,
  maxRetries: 5,
  backoffMs: [0, 1_000, 10_000, 60_000, 300_000],
  timeoutMs: 25 * 60_000,
  maxDeferMs: 24 * 3_600_000,
  dedupe: { ttlMs: 24 * 3_600_000, leaseMs: 30_000 },
  brake: { failures: 10, probeMs: 5_000 },
  batch: { waitMs: 100 },
} as const;

/** A handler's options, checked and with every default filled in. */
export interface HandlerSettings {
  readonly name: string;
  readonly exchange: ExchangeOptions | undefined;
  readonly routingKeys: readonly string[];
  readonly matchHeaders: Readonly<Record<string, unknown>> | undefined;
  /** Set where the keys are the patterns of one of Nest's own decorators. */
  readonly patternKind: 'event' | 'message' | undefined;
  readonly maxRetries: number;
  readonly retriesRequests: boolean;
  readonly backoffMs: readonly number[];
  readonly annotate: boolean;
  readonly validate: boolean | object;
  readonly timeoutMs: number;
  readonly dedupe: (DedupeOptions & { ttlMs: number; leaseMs: number }) | undefined;
  readonly orderBy: KeyFunction | undefined;
  readonly batch: (BatchOptions & { waitMs: number }) | undefined;
  readonly rpc: boolean;
  readonly message: MessageContract | undefined;
  readonly enabled: boolean;
  readonly rateLimit: RateLimitOptions | undefined;
  readonly maxDeferMs: number;
}

/** What the handlers of one queue share. */
export interface QueueSettings {
  readonly name: string;
  readonly handlers: readonly HandlerSettings[];
  readonly prefetch: number | 'auto';
  readonly concurrency: number;
  readonly dlx: { exchange: string; queue?: string } | undefined;
  readonly queueType: 'quorum' | 'classic';
  readonly queueArguments: Readonly<Record<string, unknown>>;
  readonly brake: Required<BrakeOptions> | undefined;
  readonly ordered: boolean;
  /** The queue belongs to this process alone, and `name` is unique to it. */
  readonly broadcast: boolean;
}
