import assert from 'node:assert/strict';
import type { INestApplicationContext } from '@nestjs/common';
import { RmqClient, RmqPublisher } from 'nestjs-warren';
import { lastValueFrom } from 'rxjs';
import { PATTERN } from '../order.js';
import type { Sender, Task, Work } from '../task.js';
import { prepare } from './features/index.js';
import type { Prepared } from './features/prepared.js';
import { createContext, createWorker } from './ours-app.js';

function senderOf(app: INestApplicationContext, { queues: [queue = ''] }: Task, prepared: Prepared): Sender {
  const publisher = app.get(RmqPublisher);
  return {
    send: prepared.sendWith?.(publisher) ?? ((order) => publisher.publish('', queue, order)),
    close: () => app.close().then(() => prepared.verifyAndClose?.()),
  };
}

export async function loop(task: Task, work: Work): Promise<Sender> {
  const isFirstRelease = !('RmqOutbox' in (await import('nestjs-warren')));
  assert.equal(isFirstRelease, task.isFirstRelease ?? false, 'the wrong release is loaded');
  const prepared = await prepare(task);
  const app = await createWorker(task, work, prepared);
  await app.listen();
  return senderOf(app, task, prepared);
}

export { loop as consume, loop as serve };

export async function publish(task: Task): Promise<Sender> {
  const prepared = await prepare(task);
  return senderOf(await createContext({ url: task.url, ...prepared.module }), task, prepared);
}

export async function call({ url, queues: [queue] }: Task): Promise<Sender> {
  const app = await createContext({ url });
  const client = app.get(RmqClient).to({ queue });
  return { send: (order) => lastValueFrom(client.send(PATTERN, order)), close: () => app.close() };
}
