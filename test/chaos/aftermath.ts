import { connect } from 'amqplib';
import type { RabbitNode } from '../../scripts/services/rabbitmq.js';
import type { ChainAudit } from './chain.js';
import { changeLeadersOfStalled } from './leader-change.js';
import { audit } from './ledger.js';
import type { Evidence, Sighting } from './ledger.js';
import { deadQueueOf, ORDERED_QUEUE, QUEUES } from './plan.js';
import { listQueues, progressOf } from './stage.js';
import { until } from './until.js';
import type { Stage } from './stage.js';

/** The broker waits 180 seconds before it sends again a dead letter that was not confirmed. Wait queues use those. */
const DRAIN_MS = 240_000;
/** The broker's counts are up to 5 seconds old. */
const QUIET_MS = 12_000;
/** Longer than any handler runs, or any message waits in a worker. */
const STALLED_MS = 30_000;

const KEEPS_RECORDS = new RegExp(`\\.(notes|waits|trials)$|^${ORDERED_QUEUE}\\.suspect$`);

export interface Aftermath {
  readonly evidence: Evidence;
  /** Work that never finished. */
  readonly stuck: string[];
  /** Unacknowledged messages for which a queue was given a new leader. */
  readonly stalled: string[];
  readonly chain: ChainAudit | undefined;
}

/** Lets the work run out, stops the workers and gathers the evidence. Dead letters are read with plain amqplib. */
export async function gatherAftermath(stage: Stage, seed: number): Promise<Aftermath> {
  const { producer, workers, database, nodes } = stage;
  const stuck = (await until(() => producer.isDone, DRAIN_MS)) ? [] : ['the producer gets no confirms'];

  await stage.chain?.stopWriting();
  const connection = await connect((nodes[0] as RabbitNode).url);
  const channel = await connection.createChannel();
  const deadLetters: Sighting[] = [];
  for (const queue of QUEUES) {
    await channel.consume(deadQueueOf(queue), (message) => {
      if (!message) throw new Error(`The broker cancelled the reader of ${deadQueueOf(queue)}`);
      deadLetters.push({ queue, body: parseOrKeep(message.content.toString()) });
      channel.ack(message);
    });
  }
  const gather = async (): Promise<Evidence> => {
    const { rows } = await database.query<{ number: number }>('SELECT number FROM effects');
    const runs = workers.flatMap(({ replica }) => replica.journal.readRuns());
    return { seed, receipts: producer.receipts, runs, deadLetters, effects: rows.map(({ number }) => number) };
  };

  let waiting: string[] = [];
  let progress = 0;
  let lastActiveAt = 0;
  let lastProgressAt = performance.now();
  const stalled: string[] = [];
  await until(async () => {
    const counts = [...(await listQueues(stage, 'messages'))];
    waiting = counts
      .filter(([queue, count]) => count !== '0' && !KEEPS_RECORDS.test(queue))
      .map(([queue, count]) => `${count} in ${queue}`);
    if (progress !== progressOf(workers)) lastActiveAt = lastProgressAt = performance.now();
    progress = progressOf(workers);
    if (waiting.length) lastActiveAt = performance.now();
    if (waiting.length && !stalled.length && performance.now() - lastProgressAt > STALLED_MS) {
      stalled.push(...(await changeLeadersOfStalled(stage)));
    }
    if (waiting.length) return false;
    return performance.now() - lastActiveAt > QUIET_MS || audit(await gather()).findings.lost.length === 0;
  }, DRAIN_MS);

  const chain = await stage.chain?.finish(DRAIN_MS);
  await producer.close();
  await Promise.all(workers.map(({ replica }) => replica.stop('SIGTERM')));
  await connection.close();
  return { evidence: await gather(), stuck: [...stuck, ...waiting], stalled, chain };
}

function parseOrKeep(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
