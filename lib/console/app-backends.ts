import type { ModulesContainer } from '@nestjs/core';
import type { AsyncApiOptions } from '../asyncapi/document.js';
import type { RmqDeadLetters } from '../nest/rmq-dead-letters.js';
import type { RmqOutbox } from '../nest/rmq-outbox.js';
import type { RmqServer } from '../nest/rmq-server.js';
import { instancesWithRole } from '../nest/tokens.js';
import { deadName } from '../wire/format.js';
import type { Backend } from './backend.js';

/** One for each `RmqModule` of the app. */
export function backendsIn(modules: ModulesContainer, info: AsyncApiOptions): Backend[] {
  const outboxes = instancesWithRole<RmqOutbox>(modules, 'outbox');
  const deadLetters = instancesWithRole<RmqDeadLetters>(modules, 'dead-letters');
  return [...instancesWithRole<RmqServer>(modules, 'server')].map(([name, server]) => {
    const outbox = outboxes.get(name);
    return {
      name,
      deadLetters: deadLetters.get(name)!,
      outbox: outbox?.isConfigured ? outbox : undefined,
      queues: () =>
        server.catalog.describeQueues().map(({ name, deadQueue, waitsMs }) => ({
          name,
          from: deadQueue === deadName(name) ? undefined : deadQueue,
          waitsMs,
        })),
      check: (queue, message) => server.catalog.checkMessage(queue, message),
      asyncApi: () => server.asyncApi(info),
    };
  });
}
