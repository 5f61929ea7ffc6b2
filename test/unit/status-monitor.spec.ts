import { performance } from 'node:perf_hooks';
import { expect, it, jest } from '@jest/globals';
import { StatusMonitor } from '../../lib/operate/status.js';
import { withModuleDefaults } from '../../lib/options/module-options.js';
import { RmqTestKit } from '../../lib/testing/index.js';
import { MemoryChannel } from '../../lib/testing/memory/memory-channel.js';
import { cleanUp } from '../support/cleanup.js';
import { range } from '../support/wait.js';

it('asks less often for missing wait queues where there are very many, and still finds a new one', async () => {
  const kit = new RmqTestKit();
  const monitor = new StatusMonitor(kit, withModuleDefaults({ url: 'amqp://memory' }));
  const now = jest.spyOn(performance, 'now').mockReturnValue(0);
  const looks = jest.spyOn(MemoryChannel.prototype, 'checkQueue');
  cleanUp(() => monitor.close().then(() => (jest.restoreAllMocks(), kit.close())));
  const queues = range(200).map((n) => `tenant.${n}`);
  for (const queue of queues) await kit.addQueue(queue);
  async function countAt(ms) {
    now.mockReturnValue(ms);
    looks.mockClear();
    const statuses = await Promise.all(queues.map((queue) => monitor.status(queue)));
    return { last: statuses.at(-1), waitLooks: looks.mock.calls.filter(([name]) => name.includes('.wait.')).length };
  }

  await countAt(0);
  await kit.addQueue('tenant.199.wait.1000');
  await kit.publish('', 'tenant.199.wait.1000', {});
  expect((await countAt(10_000)).waitLooks).toBeLessThanOrEqual(1_000);
  expect((await countAt(60_000)).last.waiting).toBe(1);
});
