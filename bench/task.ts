// What the runner and a contender's process tell each other.
import type { OrderDto } from './order.js';

export type Library = 'ours' | 'stock' | 'golevelup' | 'amqplib' | 'rabbitmq-client';

export type Feature =
  'dedupe-memory' | 'dedupe-redis' | 'dedupe-postgres' | 'order-by' | 'batch' | 'request-scope' | 'otel';

/** What is asked of a library. Whatever is left out stays at the library's default. */
export interface Setup {
  readonly library: Library;
  /** A peer with `noDelay`, which acks after the handler. */
  readonly tuned?: boolean;
  readonly prefetch?: number;
  readonly validates?: boolean;
  readonly handlerMs?: number;
  /** Every tenth message fails on its first run. */
  readonly flaky?: boolean;
  readonly classic?: boolean;
  /** A tuned peer without `noDelay`. */
  readonly keepsNagle?: boolean;
  /** amqplib sends one `multiple` ack for each turn of the event loop. */
  readonly joinsAcks?: boolean;
  readonly feature?: Feature;
}

export type Role = 'consume' | 'publish' | 'serve' | 'call' | 'dead-letters';

export interface Task extends Setup {
  readonly role: Role;
  readonly url: string;
  readonly queues: readonly string[];
  readonly count: number;
  readonly inFlight?: number;
  /** Each order's note is the time at which it was published. */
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
  readonly extra?: Partial<Record<Metric, number>>;
}

export const METRICS = {
  rate: 'Messages a second',
  cpu: 'CPU per message, µs',
  p50: 'p50, ms',
  p99: 'p99, ms',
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
  close(): Promise<unknown>;
}

export interface Sender extends Connected {
  /** Resolves on the broker's confirm, or for a call to the reply. */
  send(order: OrderDto): Promise<unknown>;
}

/** A file in contenders/ exports the roles that its library plays. A server replies with the order's number. */
export interface Contender {
  consume?(task: Task, work: Work): Promise<Connected>;
  serve?(task: Task, work: Work): Promise<Connected>;
  publish?(task: Task): Promise<Sender>;
  call?(task: Task): Promise<Sender>;
  /** Throws unless the task's feature was really at work. */
  verify?(task: Task): void | Promise<void>;
}

/** Runs `step` for each number below `count`, `width` at a time. */
export async function inParallel(count: number, width: number, step: (n: number) => Promise<unknown>): Promise<void> {
  let next = 0;
  const lane = async (): Promise<void> => {
    while (next < count) await step(next++);
  };
  await Promise.all(Array.from({ length: width }, lane));
}
