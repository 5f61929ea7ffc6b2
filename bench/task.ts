// What the runner and a contender's process tell each other.
import type { OrderDto } from './order.js';

/** The name of a file in contenders/. */
export type Library =
  | 'ours'
  | 'ours-outbox'
  | 'stock'
  | 'golevelup'
  | 'amqplib'
  | 'rabbitmq-client'
  | 'graphile-worker'
  | 'pg-transactional-outbox';

export type Feature =
  | 'batch'
  | 'broadcast'
  | 'contract'
  | 'dedupe-memory'
  | 'dedupe-redis'
  | 'defer'
  | 'delayed'
  | 'headers'
  | 'inbox'
  | 'inbox-batch'
  | 'order-by'
  | 'own-transaction'
  | 'rate-limit'
  | 'rate-limit-by-key'
  | 'zod'
  | 'zod-in-handler';

export const ORMS = ['pg', 'typeorm', 'prisma-8', 'prisma-7', 'drizzle', 'kysely', 'mikro-orm'] as const;
export type OrmName = (typeof ORMS)[number];

/** What is asked of a library. Whatever is left out stays at the library's default. */
export interface Setup {
  readonly library: Library;
  /** Runs on the first release of nestjs-warren. */
  readonly isFirstRelease?: boolean;
  /** A peer with `noDelay`, which acks after the handler. */
  readonly tuned?: boolean;
  readonly prefetch?: number;
  /** The kind of schema. The backlog then starts with an invalid order. */
  readonly validates?: 'dto' | 'zod';
  readonly handlerMs?: number;
  /** Every tenth message fails on its first run. */
  readonly flaky?: boolean;
  readonly classic?: boolean;
  /** amqplib sends one `multiple` ack for each turn of the event loop. */
  readonly joinsAcks?: boolean;
  /** What the OpenTelemetry SDK collects. Without it, none is registered. */
  readonly telemetry?: 'traces' | 'traces and metrics';
  /** Where our handler is. Default: on a controller. */
  readonly site?: 'provider' | 'subscribe' | 'request-scope';
  readonly feature?: Feature;
  /** Starts a second, with a `rate-limit` feature. */
  readonly limit?: number;
  readonly delayMs?: number;
  /** The database library. With it, each message also inserts one row into `effects`, except in a relay. */
  readonly orm?: OrmName;
  /** Rows that are not due, added before the outbox's backlog. */
  readonly delayedRows?: number;
}

/** `loop` publishes and handles in one process. `enqueue` fills an outbox, and `relay` empties it. */
export type Role = 'consume' | 'publish' | 'serve' | 'call' | 'loop' | 'enqueue' | 'relay' | 'dead-letters';

export interface Servers {
  readonly url: string;
  readonly databaseUrl: string;
}

export interface Task extends Setup, Servers {
  readonly role: Role;
  readonly queues: readonly string[];
  readonly count: number;
  /** A consumer's clock starts once it has handled this many. */
  readonly leadIn?: number;
  readonly inFlight?: number;
  /** The pause before each send. */
  readonly gapMs?: number;
  /** Each order's note is the time at which it is due. */
  readonly timesLatency?: boolean;
  /** Where to write a CPU profile. */
  readonly profile?: string;
}

/** `start` answers once the library is connected, `finish` with an `Outcome`, `stop` once it has disconnected. */
export type Command = { readonly type: 'start'; readonly task: Task } | { readonly type: 'finish' | 'stop' };

export interface Outcome {
  readonly seconds: number;
  readonly cpuMicros: number;
  readonly peakResidentBytes: number;
  /** Figures that only some tasks have. */
  readonly extra?: Figures;
}

export const METRICS = {
  rate: 'Messages a second',
  cpu: 'CPU per message, µs',
  p50: 'p50, ms',
  p99: 'p99, ms',
  queries: 'Idle queries a second',
  memory: 'Peak resident, MiB',
  list: 'List, s',
  filter: 'Filter, s',
  replay: 'Replay, s',
} as const;

export type Metric = keyof typeof METRICS;
export type Figures = Partial<Record<Metric, number>>;

/** The body of every handler. */
export type Work = (order: OrderDto) => void | Promise<void>;

export interface Connected {
  /** Rejects unless the task's feature was really at work. */
  close(): Promise<unknown>;
}

export interface Sender extends Connected {
  /** Resolves on the broker's confirm or the commit, or for a call to the reply. */
  send(order: OrderDto): Promise<unknown>;
  /** What it measures once every message is handled. */
  measureIdle?(): Promise<Figures>;
}

export interface Enqueuer extends Connected {
  /** Commits the orders to the outbox. */
  add(orders: OrderDto[]): Promise<unknown>;
}

/** A file in contenders/ exports the roles that its library plays. A server replies with the order's number. */
export interface Contender {
  consume?(task: Task, work: Work): Promise<Connected>;
  serve?(task: Task, work: Work): Promise<Connected>;
  publish?(task: Task): Promise<Sender>;
  call?(task: Task): Promise<Sender>;
  loop?(task: Task, work: Work): Promise<Sender>;
  enqueue?(task: Task): Promise<Enqueuer>;
  relay?(task: Task): Promise<Connected>;
}
