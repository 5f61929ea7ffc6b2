import { Client } from 'pg';
import { startPostgres } from '../../scripts/services/postgres.js';
import { startProxy } from '../../scripts/services/proxy.js';
import type { FaultProxy } from '../../scripts/services/proxy.js';
import { startCluster } from '../../scripts/services/rabbitmq.js';
import type { RabbitNode } from '../../scripts/services/rabbitmq.js';
import { Chain } from './chain.js';
import { Producer } from './producer.js';
import { Replica } from './replica.js';

/** A client's ways to the cluster: a proxy for each node. */
export type Route = readonly FaultProxy[];

export interface Stage {
  readonly nodes: readonly RabbitNode[];
  readonly database: Client;
  /** The first is never signalled, so that it lives long enough to show a leak. */
  readonly workers: readonly { readonly replica: Replica; readonly route: Route }[];
  readonly producer: Producer;
  readonly producerRoute: Route;
  /** Undefined beside the worker that acks early. */
  readonly chain: Chain | undefined;
}

/** Starts a private cluster and database, three workers and the producer. */
export async function setStage(program: URL, seed: number, folder: string, withChain: boolean): Promise<Stage> {
  const [{ nodes, urls }, { url: postgresUrl }] = await Promise.all([startCluster(3), startPostgres()]);
  const database = new Client({ connectionString: postgresUrl });
  await database.connect();
  // `effects` has no constraint, so that a repeated effect shows. `seen` serves the worker that acks early.
  await database.query('CREATE TABLE effects (number integer); CREATE TABLE seen (number integer PRIMARY KEY)');

  const routeFrom = (first: number): Promise<Route> =>
    Promise.all([...urls.slice(first), ...urls.slice(0, first)].map((url) => startProxy(url)));
  const workers = [];
  for (const index of [0, 1, 2]) {
    const route = await routeFrom(index);
    const settings = { name: `worker-${index + 1}`, seed, folder, postgresUrl, urls: route.map(({ url }) => url) };
    workers.push({ replica: new Replica(program, settings), route });
  }
  await Promise.all(workers.map(({ replica }) => replica.start()));
  const producerRoute = await routeFrom(0);
  const producer = await Producer.start(
    producerRoute.map(({ url }) => url),
    seed,
  );
  const chain = withChain ? await Chain.start(urls, seed, folder) : undefined;
  return { nodes, database, workers, producer, producerRoute, chain };
}

/** The broker's own view of one property of each queue. */
export async function listQueues(
  stage: Stage,
  property: 'type' | 'leader' | 'messages' | 'messages_unacknowledged',
): Promise<Map<string, string>> {
  const table = await (stage.nodes[0] as RabbitNode).ctl('list_queues', '-s', 'name', property);
  return new Map(
    table.split('\n').flatMap((line) => (line.includes('\t') ? [line.split('\t') as [string, string]] : [])),
  );
}

/** Grows with every run of a handler. */
export function progressOf(workers: Stage['workers']): number {
  return workers.reduce((sum, { replica }) => sum + replica.journal.progress, 0);
}
