import { describe, expect, it } from '@jest/globals';
import { UnauthorizedException, UseGuards, ValidationPipe, VersioningType } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RmqConsoleModule } from '../../lib/console/index.js';
import { getRmqToken, PermanentError, RmqModule, RmqServer } from '../../lib/index.js';
import { compile, handler } from '../support/app.js';
import { brokerUrl, openBroker } from '../support/broker.js';
import { ask, clientOf, startMounted } from '../support/console.js';
import { waitFor } from '../support/wait.js';

const failing = (options) => handler(options, () => Promise.reject(new PermanentError('no stock')));
const one = ({ scan }) => ({ selection: { scan: scan.id, rows: [0], count: 1 } });

async function start(consoleOptions, settings = {}) {
  const broker = await openBroker();
  const queue = broker.name();
  const mounted = await startMounted(failing({ queue }), consoleOptions, settings);
  await broker.publish('', queue, { n: 1 });
  await waitFor(() => broker.count(`${queue}.dead`));
  return { broker, queue, target: { queue }, ...mounted };
}

describe.each(['express', 'fastify'])('the console on %s', (platform) => {
  it('works under a prefix, asks the authorizer for each action, and logs who made a change', async () => {
    const asked = [];
    const authorize = async ({ headers }, access) => {
      asked.push(access);
      return (access.action === 'view' || headers['x-user'] === 'admin') && headers['x-user'];
    };
    const configure = (app) => {
      app.setGlobalPrefix('api').useGlobalPipes(new ValidationPipe()).enableCors();
      app.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
    };
    const options = { path: 'admin/queues', authorize, allowChanges: true, challenge: 'Basic realm="warren"' };
    const { broker, queue, target, origin, logs } = await start(options, { platform, configure });
    const base = `${origin}/api/admin/queues`;
    const [viewer, admin] = ['viewer', 'admin'].map((user) => clientOf(base, { 'x-user': user }));

    expect(await ask(base)).toMatchObject({ status: 401, headers: { 'www-authenticate': 'Basic realm="warren"' } });
    for (const page of platform === 'express' ? [base, `${base}/`] : [base]) {
      const script = /src="(.*?)"/.exec((await ask(page, viewer)).text)[1];
      expect((await ask(new URL(script, page), viewer)).headers['content-type']).toContain('text/javascript');
    }
    expect((await ask(`${base}/..%2F..%2Fpackage.json`, viewer)).status).toBe(404);
    expect((await viewer.get('overview')).body.queues).toMatchObject([
      { queue, counts: { dead: 1, hasConsumer: true } },
    ]);

    const listing = await viewer.open(target);
    const large = { scan: listing.scan.id, row: 0, text: JSON.stringify('x'.repeat(300_000)) };
    expect((await admin.post('check', target, large)).body.violations).toEqual([]);
    expect((await viewer.post('purge', target, one(listing))).status).toBe(403);
    expect(asked.at(-1)).toEqual({ action: 'purge', queue });
    expect((await admin.post('purge', target, one(listing), { origin: 'https://other.test' })).status).toBe(403);
    expect((await admin.post('export', target, one(listing))).text).toContain('no stock');
    expect((await admin.post('purge', target, one(listing), { 'content-type': 'application/json' })).status).toBe(200);
    await admin.settled(target);
    expect(await broker.count(`${queue}.dead`)).toBe(0);
    expect(logs).toContain(`The purge by 'admin' in '${queue}' ended as done, with 1 of 1`);
  });
});

describe('RmqConsoleModule', () => {
  it('refuses to start without an authorizer, with a wrong option, or without an RmqModule', async () => {
    const starting = (options) => compile([], {}, { imports: [RmqConsoleModule.forRoot(options)] });
    await expect(starting(undefined)).rejects.toThrow('authorize is undefined; set it to a function');
    await expect(starting({ authorize: () => true, allowChanges: 'false' })).rejects.toThrow('allowChanges is');
    await expect(starting({ authorize: () => true, hosts: ['https://a.test'] })).rejects.toThrow('without a scheme');
    const imports = [RmqConsoleModule.forRootAsync({ useFactory: async () => ({ authorize: () => true }) })];
    await expect((await Test.createTestingModule({ imports }).compile()).init()).rejects.toThrow(
      'also import RmqModule',
    );
  });

  it('is read-only until changes are allowed, and answers only under its own names', async () => {
    const { broker, queue, target, origin } = await start({ authorize: () => true, hosts: ['Admin.test'] });
    const client = clientOf(`${origin}/warren`);
    const listing = await client.open(target);
    for (const name of ['replay', 'purge', 'mend', 'check', 'retry', 'discard']) {
      expect((await client.post(name, target, one(listing))).body.problem.title).toBe('The console is read-only');
    }
    expect(await broker.count(`${queue}.dead`)).toBe(1);

    const statusWith = async (headers) => (await client.post('scan', target, {}, headers)).status;
    expect(await statusWith({ host: 'admin.test', origin: 'https://admin.test' })).toBe(200);
    expect(await statusWith({ origin: 'https://admin.test' })).toBe(200);
    expect(await statusWith({ host: 'admin.test', origin: 'https://admin.test:8443' })).toBe(403);
    expect(await statusWith({ host: 'shop.test' })).toBe(403);
  });

  it('stays closed when the authorizer throws or gives no clear yes, and runs the guards that it is given', async () => {
    const answers = [
      () => '',
      () => ({ name: 'x' }),
      () => Promise.reject(new UnauthorizedException()),
      () => JSON.parse('secret'),
    ];
    const guard = { canActivate: (context) => !context.switchToHttp().getRequest().headers['x-banned'] };
    const authorize = () => (answers.shift() ?? (() => 'admin'))();
    const { origin, logs } = await startMounted([], { authorize, decorators: [UseGuards(guard)] });
    while (answers.length) {
      const { status, text } = await ask(`${origin}/warren`);
      expect([status, text.includes('secret')]).toEqual([403, false]);
    }
    expect(logs.filter((line) => line.startsWith('authorize'))).toHaveLength(2);
    expect((await ask(`${origin}/warren`)).status).toBe(200);
    expect((await ask(`${origin}/warren`, { headers: { 'x-banned': '1' } })).status).toBe(403);
  });

  it('knows named brokers, shared dead-letter queues, back-off steps and later subscriptions', async () => {
    const broker = await openBroker();
    const [first, second, retrying, later, shared] = [1, 2, 3, 4, 5].map(() => broker.name());
    broker.expectWaits([77_777]);
    const dlx = { exchange: shared, queue: shared };
    const controllers = [
      failing({ queue: first, dlx, broker: 'eu' }),
      failing({ queue: second, dlx, broker: 'eu' }),
      handler({ queue: retrying, backoffMs: [77_777] }, () => Promise.reject(new Error('later'))),
    ];
    const imports = [RmqModule.forRoot({ name: 'eu', url: brokerUrl })];
    const configure = (app) => app.connectMicroservice({ strategy: app.get(getRmqToken(RmqServer, 'eu')) });
    const { origin, server } = await startMounted(controllers, { authorize: () => true }, { imports, configure });
    await server.subscribe({ name: 'later', queue: later }, () => {});
    for (const queue of [first, second, second, retrying]) await broker.publish('', queue, {});
    await waitFor(async () => (await broker.count(shared)) === 3 && broker.count(`${retrying}.wait.77777`));

    const client = clientOf(`${origin}/warren`);
    const { queues } = (await client.get('overview')).body;
    expect(Object.fromEntries(queues.map((summary) => [summary.queue, summary]))).toMatchObject({
      [first]: { broker: 'eu', deadQueue: shared, counts: { dead: 3 } },
      [retrying]: { counts: { waiting: 1 } },
      [later]: { counts: { dead: 0 } },
    });
    expect((await client.open({ broker: 'eu', queue: second })).matched).toBe(2);
    expect((await client.post('scan', { queue: second })).status).toBe(404);
  });
});
