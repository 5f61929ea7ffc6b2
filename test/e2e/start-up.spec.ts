import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Controller, Module } from '@nestjs/common';
import { Ctx } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { z } from 'zod';
import { defineMessage, RmqHandler, RmqModule, RmqPublisher, RmqServer } from '../../lib/index.js';
import { compile, handler, recordingLogger, startWorker } from '../support/app.js';
import { brokerUrl, openBroker, openProxy } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { latch, waitFor } from '../support/wait.js';

const idle = (options) => handler(options, () => {});
const contract = (exchange) => defineMessage({ exchange, routingKey: 'a', schema: z.number() });
const problemsOf = (...args) =>
  (compile as any)(...args).then(
    () => 'it compiled',
    (error) => error.message,
  );

describe('options', () => {
  it('reports every problem at once, with the handler, the option, the value and the fix', async () => {
    const message = await problemsOf(
      [
        idle({ name: 'a', queue: 'q', prefetch: 0, maxRetries: '3', backof: 1 }),
        idle({ name: 'b', queue: 'r', prefetch: 5, dedupe: true }),
        idle({ name: 'c', queue: 'r', prefetch: 6, batch: { size: -1 } }),
        idle({ name: 'd', broker: 'eu', queue: 's' }),
      ],
      { url: 'amqp://app:top/secret@host', defaults: { annotate: 'yes' }, handlers: { typo: {} } },
    );
    for (const problem of [
      "a: prefetch is 0; set it to a whole number from 1 to 65535, or 'auto'",
      "a: maxRetries is '3'; set it to a whole number",
      'a: backof is not an option; use one of',
      'b: dedupe is on, but the module has no dedupeStore',
      "c: prefetch is 6, but b sets 5 for the same queue 'r'",
      'c: batch.size is -1',
      'c: routingKey is undefined, as it is for b',
      "d: broker is 'eu'",
      'RmqModule: url is not valid',
      "RmqModule: defaults.annotate is 'yes'; set it to true or false",
      "handlers['typo'] names no handler; use one of: a, b, c",
    ]) {
      expect(message).toContain(problem);
    }
    expect(message).not.toContain('secret');
  });

  it.each([
    [{ batch: { size: 5 }, orderBy: () => 1 }, 'batch cannot be used with orderBy'],
    [{ batch: { size: 5 }, rpc: true }, 'batch cannot be used on a handler that answers'],
    [{ batch: { size: 5 }, prefetch: 4 }, 'a batch of 5 never fills'],
    [{ brake: true, orderBy: () => 1 }, 'brake cannot be used with orderBy'],
    [{ orderBy: () => 1, backoffMs: 600_000 }, 'keep each step to 5 minutes'],
    [{ prefetch: 2, concurrency: 3 }, 'raise prefetch or lower concurrency'],
    [{ exchange: 'x', dlx: 'x' }, 'lead dead letters back'],
    [{ exchange: { name: 'x', type: 'direct' } }, 'a direct exchange needs one'],
    [{ queueArguments: { 'x-overflow': 'drop-head' } }, 'which the library manages'],
    [{ rateLimit: { max: 1, perMs: 1 } }, 'the module has no rateLimitStore'],
    [{ rateLimit: { max: 1, perMs: 1 }, batch: { size: 5 } }, 'batch cannot be used with rateLimit'],
    [{ broadcast: true }, 'broadcast needs an exchange'],
    [{ broadcast: true, exchange: 'x' }, 'broadcast cannot be used with queue'],
    [{ broadcast: true, exchange: 'x', dedupe: true }, 'broadcast cannot be used with dedupe'],
    [{ message: contract('x'), routingKey: 'b' }, "routingKey is 'b', but message sets it too"],
    [{ message: contract('') }, "message is sent straight to the queue 'a'"],
  ])('refuses %j', async (options, problem) => {
    expect(await problemsOf(idle({ queue: 'q', ...options }))).toContain(problem);
  });

  it('refuses a parameter that Nest would leave undefined', async () => {
    @Controller()
    class Orders {
      @RmqHandler({ queue: 'q' })
      charge(_order, @Ctx() _delivery) {}
    }
    expect(await problemsOf(Orders)).toContain('Orders.charge: parameter 1 would be undefined; give it @Payload()');
  });

  it('takes the queue and the prefetch from an async factory, and stops on a queue that is undefined', async () => {
    const broker = await openBroker();
    const build = (queue) => {
      @Module({ providers: [{ provide: 'config', useValue: { queue } }], exports: ['config'] })
      class ConfigModule {}
      const useFactory = async (config) => ({
        url: brokerUrl,
        defaults: { queue: 'never.used', prefetch: 1 },
        handlers: { charge: { queue: config.queue, prefetch: 7 } },
      });
      const imports = [RmqModule.forRootAsync({ imports: [ConfigModule], inject: ['config'], useFactory })];
      return Test.createTestingModule({ imports, controllers: [idle({ name: 'charge', prefetch: 3 })] }).compile();
    };
    const queue = broker.name();
    const module = await build(queue);
    const app = module.createNestMicroservice({ strategy: module.get(RmqServer), logger: recordingLogger().logger });
    cleanUp(() => app.close());
    await app.listen();
    expect(module.get(RmqServer).health().queues).toMatchObject({ [queue]: { state: 'consuming', prefetch: 7 } });
    await expect(build(undefined)).rejects.toThrow('charge: queue is undefined');
  });
});

describe('the broker', () => {
  it.each([
    [{ password: 'wrong-s3cret' }, 'refused the login; check the user name and the password'],
    [{ pathname: '/no-such-vhost' }, 'refused the virtual host'],
  ])('refuses %j at once, and no password is shown', async (change, problem) => {
    const url = Object.assign(new URL(brokerUrl), change).href;
    const error = await startWorker(idle({ queue: 'never.declared' }), { url }).catch((e) => e);
    expect(error.message).toContain(problem);
    expect(inspect(error, { depth: 5 })).not.toContain('s3cret');
  });

  it('is given up on after startupTimeoutMs', async () => {
    const proxy = await openProxy();
    proxy.refuse();
    const starting = startWorker(idle({ queue: 'never.declared' }), { url: proxy.url, startupTimeoutMs: 200 });
    await expect(starting).rejects.toThrow(/RabbitMQ at 127.0.0.1:\d+ could not be reached in 200 ms/);
  });

  it('is waited for while it is not up yet', async () => {
    const queue = (await openBroker()).name();
    const proxy = await openProxy();
    proxy.refuse();
    const { module, server, logger, logs } = await compile(idle({ queue }), { url: proxy.url });
    const app = module.createNestMicroservice({ strategy: server, logger });
    cleanUp(() => app.close());
    const listening = app.listen();
    await waitFor(() => logs.some((line) => line.startsWith('Cannot connect')));
    proxy.accept();
    await listening;
    expect(server.health().status).toBe('up');
  });
});

describe('the app', () => {
  it('runs no handler before every onModuleInit, when startAllMicroservices comes first', async () => {
    const broker = await openBroker();
    const queue = broker.name();
    const [entered, finish] = [latch(), latch()];
    const slow = { provide: 'slow', useValue: { onModuleInit: () => (entered.open(), finish.opened) } };
    const { module, server, logger, events } = await compile(idle({ queue }), {}, { providers: [slow] });
    const app = module.createNestApplication({ logger });
    cleanUp(() => app.close());
    app.connectMicroservice({ strategy: server });
    await app.startAllMicroservices();
    await broker.publish('', queue, {});
    const listening = app.listen(0, '127.0.0.1');
    await entered.opened;
    expect(await broker.info(queue)).toMatchObject({ consumerCount: 0, messageCount: 1 });
    finish.open();
    await listening;
    await waitFor(() => events.handled.length);
  });

  it('can publish to its own queues from onModuleInit', async () => {
    const broker = await openBroker();
    const [queue, exchange] = [broker.name(), broker.name('x')];
    const useFactory = (publisher) => ({ onModuleInit: () => publisher.publish(exchange, 'hello', {}) });
    const providers = [{ provide: 'greeter', inject: [RmqPublisher], useFactory }];
    const { events } = await startWorker(idle({ queue, exchange }), {}, { providers });
    await waitFor(() => events.handled.length);
    expect(events.handled).toMatchObject([{ routingKey: 'hello' }]);
  });

  it('is told when no server is connected, and when shutdown hooks are off', async () => {
    const queue = (await openBroker()).name();
    const { module, logger, logs } = await compile(idle({ name: 'charge', queue }));
    const app = module.createNestApplication({ logger });
    cleanUp(() => app.close());
    await app.init();
    await waitFor(() => logs.some((line) => /get no messages: charge.*connectMicroservice/.test(line)));
    const worker = await startWorker(idle({ queue }));
    await waitFor(() => worker.logs.some((line) => line.includes('enableShutdownHooks')));
  });
});
