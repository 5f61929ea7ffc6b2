import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplication } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RmqPublisher, RmqServer } from 'nestjs-warren';
import { RmqConsoleModule } from 'nestjs-warren/console';
import { PostgresDedupeStore } from 'nestjs-warren/postgres';
import { RedisDedupeStore } from 'nestjs-warren/redis';
import { RmqTestKit } from 'nestjs-warren/testing';
import { AppModule, Journal, OrderDto, queue } from './app.module';

jest.setTimeout(30_000);

describe('beside HTTP, on RabbitMQ', () => {
  let app: INestApplication;
  let entries: unknown[];

  beforeEach(async () => {
    const imports = [AppModule, RmqConsoleModule.forRoot({ authorize: () => 'test' })];
    app = (await Test.createTestingModule({ imports }).compile()).createNestApplication({ logger: false });
    app.connectMicroservice({ strategy: app.get(RmqServer) });
    await app.startAllMicroservices();
    await app.init();
    entries = app.get(Journal).entries;
  });
  afterEach(() => app.close());

  /** Publishes, and resolves to how the message ended. */
  async function outcomeOf(key: string, payload: object = {}): Promise<string> {
    const server = app.get(RmqServer);
    const outcome = new Promise<string>((resolve) => {
      server.on('handled', ({ attempt }) => resolve(`handled at attempt ${attempt}`));
      server.on('deadLetter', ({ reason }) => resolve(`dead: ${reason}`));
    });
    await app.get(RmqPublisher).publish(queue, key, payload);
    return outcome;
  }

  it('validates a DTO', async () => {
    expect(await outcomeOf('order', { amount: 'x' })).toMatch(/^dead: .*amount: isInt/);
    expect(await outcomeOf('order', { amount: 5 })).toBe('handled at attempt 1');
    expect(entries).toStrictEqual([Object.assign(new OrderDto(), { amount: 5 })]);
  });

  it('does not let a catch-all filter turn a failure into an ack', async () => {
    expect(await outcomeOf('filtered')).toMatch(/^dead: .*broken/);
    expect(entries).toEqual(['filtered']);
  });

  it("retries after a guard's TransientError", async () => {
    expect(await outcomeOf('guarded')).toBe('handled at attempt 2');
    expect(entries).toEqual(['admitted']);
  });

  it('serves the console', async () => {
    await app.listen(0, '127.0.0.1');
    const get = async (path: string): Promise<Response> => fetch(`${await app.getUrl()}/warren${path}`);
    expect([(await get('')).status, (await get('/main.js')).status]).toEqual([200, 200]);
    expect(await (await get('/api/overview')).text()).toContain(queue);
  });

  it('drains before onModuleDestroy', async () => {
    await app.get(RmqPublisher).publish(queue, 'slow', {});
    while (!entries.length) await sleep(5);
    await app.close();
    expect(entries).toEqual(['started', 'finished', 'destroyed']);
  });
});

it('runs as a worker in the test kit', async () => {
  const kit = new RmqTestKit();
  await kit.startWorker(Test.createTestingModule({ imports: [AppModule] }));
  const fate = await kit.deliver(queue, 'filtered', {}).finally(() => kit.close());
  expect(fate.outcome).toBe('dead-lettered');
});

it('loads the stores without their drivers', () => {
  expect([RedisDedupeStore.name, PostgresDedupeStore.name]).toEqual(['RedisDedupeStore', 'PostgresDedupeStore']);
});
