import { OperationError } from '../operate/operation-error.js';
import type { QueueStatus } from '../operate/status.js';
import { EXIT, Exit } from './exit.js';
import { brokerFor } from './flags.js';
import type { Flags } from './flags.js';
import { renderStatus } from './render.js';
import { print } from './terminal.js';

/** A queue that is missing or closed to the account does not hide the others. */
export async function status(queues: readonly string[], flags: Flags): Promise<void> {
  const monitor = brokerFor(flags).letters.monitor();
  const rows: (QueueStatus & { queue: string })[] = [];
  const problems = new Set<string>();
  try {
    for (const queue of queues) {
      try {
        rows.push({ queue, ...(await monitor.status(queue, { from: flags.from, waitsMs: flags.wait })) });
      } catch (error) {
        if (!(error instanceof OperationError) || error.code === 'unreachable') throw error;
        problems.add(error.message);
      }
    }
  } finally {
    await monitor.close();
  }
  const [first] = rows;
  if (first) print(flags, queues.length === 1 ? first : rows, renderStatus(rows));
  if (problems.size > 0) throw new Exit(EXIT.failed, [...problems].join('. '));
}
