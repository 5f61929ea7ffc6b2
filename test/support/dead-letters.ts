import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { RmqDeadLetters } from '../../lib/index.js';
import { DEAD_ARGUMENTS } from '../../lib/wire/format.js';
import { compile } from './app.js';
import { brokerUrl, openBroker } from './broker.js';
import { cleanUp } from './cleanup.js';
import { latch, range } from './wait.js';

export const ids = (messages) => messages.map(({ properties }) => properties.messageId);
export const named = (numbers) => numbers.map((n) => `m${n}`);

/** A queue without a consumer, and `count` annotated dead letters of it. The operations connect to `url`. */
export async function seeded(
  count,
  {
    headersFor = (_n): any => ({}),
    deadArguments = DEAD_ARGUMENTS,
    url = undefined,
    home = brokerUrl,
    stem = 'q',
  } = {},
) {
  const broker = await openBroker(home);
  const queue = broker.name(stem);
  const dead = `${queue}.dead`;
  await (await broker.channel()).assertQueue(queue);
  await (await broker.channel()).assertQueue(dead, { arguments: deadArguments });
  await broker.publishAll('', dead, range(count), (n) => ({
    messageId: `m${n}`,
    headers: {
      'x-warren-queue': queue,
      'x-warren-exchange': 'orders',
      'x-warren-routing-key': n % 2 ? 'order.paid' : 'order.created',
      'x-warren-error': n % 3 ? `Error: no customer c${n}` : 'Error: gateway said 503',
      'x-warren-dead-at': new Date(Date.now() - (count - n) * 60_000).toISOString(),
      ...headersFor(n),
    },
  }));
  const { module } = await compile([], { url: url ?? home });
  cleanUp(() => module.close());
  return { broker, queue, dead, module, letters: module.get(RmqDeadLetters) };
}

/** Runs the built command. The promise also has the `child`. */
export function warren(args, env: any = { RABBITMQ_URL: brokerUrl }) {
  let child;
  const ended = new Promise<any>((resolve) => {
    child = execFile(process.execPath, ['dist/esm/cli/main.js', ...args], { env }, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
  });
  cleanUp(() => child.kill('SIGKILL'));
  return Object.assign(ended, { child });
}

/** The path of a file that does not exist yet. */
export async function scratchFile() {
  const folder = await mkdtemp(join(tmpdir(), 'warren-'));
  cleanUp(() => rm(folder, { recursive: true }));
  return join(folder, 'letters.jsonl');
}

/** Resolves once a scan holds its first page, to a function that lets it go on and gives its result. */
export async function pausedScan(letters, queue) {
  const [reading, resumed] = [latch(), latch()];
  const scan = letters.scan(queue, () => (reading.open(), resumed.opened));
  cleanUp(() => (resumed.open(), scan.catch(() => {})));
  await Promise.race([reading.opened, scan]);
  return () => (resumed.open(), scan);
}
