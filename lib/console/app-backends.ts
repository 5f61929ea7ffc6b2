import type { ModulesContainer } from '@nestjs/core';
import type { AsyncApiOptions } from '../asyncapi/document.js';
import type { RmqDeadLetters } from '../nest/rmq-dead-letters.js';
import type { RmqOutbox } from '../nest/rmq-outbox.js';
import type { RmqServer } from '../nest/rmq-server.js';
import { roleToken } from '../nest/tokens.js';
import { deadName } from '../wire/format.js';
import type { Backend } from './backend.js';

/** One for each `RmqModule` of the app. */
export function backendsIn(modules: ModulesContainer, info: AsyncApiOptions): Backend[] {
  const providers = new Map([...modules.values()].flatMap((module) => [...module.providers]));
  const prefix = roleToken('server', undefined);
  const tokens = [...providers.keys()].filter((token) => typeof token === 'string' && token.startsWith(prefix));
  return tokens.map((token) => {
    const name = String(token).slice(prefix.length) || undefined;
    const get = (role: string): unknown => providers.get(roleToken(role, name))?.instance;
    const server = get('server') as RmqServer;
    const outbox = get('outbox') as RmqOutbox | undefined;
    return {
      name,
      deadLetters: get('dead-letters') as RmqDeadLetters,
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
