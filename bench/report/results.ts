import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism, cpus, machine, totalmem, type } from 'node:os';
import { ROWS } from '../rows/index.js';
import type { Row } from '../rows/row.js';
import type { Figures } from '../task.js';

export const RESULTS_FILE = 'bench/results.json';

const PACKAGES = [
  '@nestjs/core',
  '@nestjs/microservices',
  '@golevelup/nestjs-rabbitmq',
  'amqplib',
  'rabbitmq-client',
  'class-validator',
  '@opentelemetry/sdk-trace',
  '@opentelemetry/instrumentation-amqplib',
  'graphile-worker',
  'pg-transactional-outbox',
];

export interface Sample extends Figures {
  readonly round: number;
  readonly seconds: number;
}

export interface EntryResult {
  readonly id: string;
  readonly prefetch?: number;
  readonly samples: readonly Sample[];
}

export interface RowResult {
  readonly id: string;
  readonly date: string;
  readonly entries: readonly EntryResult[];
}

export interface Results {
  /** The hardware, and the version of everything. */
  readonly environment: Readonly<Record<string, string>>;
  readonly rows: readonly RowResult[];
}

export function readResults(): Results | undefined {
  return existsSync(RESULTS_FILE) ? (JSON.parse(readFileSync(RESULTS_FILE, 'utf8')) as Results) : undefined;
}

export function describeEnvironment(rabbitVersion: string, postgres: string): Results['environment'] {
  const versionIn = (folder: string): string =>
    (JSON.parse(readFileSync(`${folder}/package.json`, 'utf8')) as { version: string }).version;
  return {
    Hardware: `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`,
    System: `${type()} ${machine()}`,
    'Node.js': process.versions.node,
    RabbitMQ: rabbitVersion,
    PostgreSQL: postgres,
    'nestjs-warren': versionIn('.'),
    ...Object.fromEntries(PACKAGES.map((name) => [name, versionIn(`node_modules/${name}`)])),
  };
}

/** The rows that have results, in the order of their definitions. */
export function paired(results: readonly RowResult[]): [Row, RowResult][] {
  return ROWS.flatMap((row) =>
    results.filter(({ id }) => id === row.id).map((result): [Row, RowResult] => [row, result]),
  );
}
