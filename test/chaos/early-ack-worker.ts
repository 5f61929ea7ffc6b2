// The control: plain amqplib, with retries, dead letters and dedupe, and one flaw. It acks before it does the work.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'amqplib';
import type { ConfirmChannel } from 'amqplib';
import { Pool } from 'pg';
import { BACKOFF_MS, deadQueueOf, EXCHANGE, HEARTBEAT_SECONDS, MAX_RETRIES, ONCE_QUEUE, QUEUES } from './plan.js';
import { scriptOf } from './plan.js';
import type { Numbered } from './plan.js';
import { journal, reportReady, settings, work } from './work.js';

const RETRY_MS = 200;
const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
const EFFECT_ONCE = `
  WITH first AS (INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING RETURNING number)
  INSERT INTO effects SELECT number FROM first`;

const pool = new Pool({ connectionString: settings.postgresUrl });
let current: ConfirmChannel | undefined;

async function handle(queue: string, content: Buffer): Promise<void> {
  const body = JSON.parse(content.toString()) as Numbered;
  // A killer would cost it the rest of its window, which is not the flaw that it is here to show.
  const kills = scriptOf(settings.seed, body.number).fate === 'kills';
  if (kills) journal.write({ kind: 'killed', at: 0, queue, body });
  let result = kills ? 'permanent' : await work(queue, body);
  for (let retry = 0; result === 'transient' && retry < MAX_RETRIES; retry++) {
    await sleep(BACKOFF_MS[retry] ?? BACKOFF_MS.at(-1));
    result = await work(queue, body);
  }
  if (result !== 'succeeded') while (!(await bury(queue, content))) await sleep(RETRY_MS);
  else if (queue === ONCE_QUEUE) await pool.query(EFFECT_ONCE, [body.number]);
}

function bury(queue: string, content: Buffer): Promise<boolean> {
  return new Promise<boolean>((resolve) => {
    current?.sendToQueue(deadQueueOf(queue), content, { persistent: true }, (error) => resolve(!error));
  }).catch(() => false);
}

async function consumeUntilClosed(url: string): Promise<void> {
  const connection = await connect(`${url}?heartbeat=${HEARTBEAT_SECONDS}`);
  connection.on('error', console.error);
  try {
    const channel = await connection.createConfirmChannel();
    const closed = new Promise((resolve) => channel.on('error', console.error).on('close', resolve));
    const isFirst = !current;
    await channel.assertExchange(EXCHANGE, 'topic');
    await channel.prefetch(32);
    for (const queue of QUEUES) {
      await channel.assertQueue(deadQueueOf(queue), QUORUM);
      await channel.assertQueue(queue, QUORUM);
      await channel.bindQueue(queue, EXCHANGE, queue);
      await channel.consume(queue, (message) => {
        if (!message) return;
        channel.ack(message);
        void handle(queue, message.content);
      });
    }
    current = channel;
    if (isFirst) reportReady();
    await closed;
  } finally {
    await connection.close();
  }
}

for (;;) {
  for (const url of settings.urls) {
    await consumeUntilClosed(url).catch(console.error);
    await sleep(RETRY_MS);
  }
}
