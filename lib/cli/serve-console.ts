import { once } from 'node:events';
import { brokerFor } from './flags.js';
import type { Flags } from './flags.js';

/** Runs until `signal` aborts. */
export async function serveConsole(queues: readonly string[], flags: Flags, signal: AbortSignal): Promise<void> {
  const { letters, host } = brokerFor(flags);
  const { startConsole } = await import('../console/standalone.js');
  const server = await startConsole({
    deadLetters: letters,
    queues: [...new Set(queues)].map((name) => ({ name, from: flags.from })),
    port: flags.port,
    readOnly: flags.readOnly,
    broker: host,
    print: (line: string) => console.log(line),
  });
  if (!signal.aborted) await once(signal, 'abort');
  await server.close();
}
