import { request } from 'node:http';
import { afterAll, expect } from '@jest/globals';
import { amqpDriver } from '../../lib/broker/amqp-driver.js';
import { RmqConsoleModule } from '../../lib/console/index.js';
import { startConsole } from '../../lib/console/standalone.js';
import { DeadLetters } from '../../lib/operate/dead-letters.js';
import { withModuleDefaults } from '../../lib/options/module-options.js';
import { DEAD_ARGUMENTS, HEADER, workArguments } from '../../lib/wire/format.js';
import { findChromium } from '../../scripts/services/chromium.js';
import { compile } from './app.js';
import { brokerUrl } from './broker.js';
import { cleanUp } from './cleanup.js';
import { waitFor } from './wait.js';

/** Declares a queue that nobody consumes, with `letters` as its dead letters. */
export async function queueWith(broker, letters) {
  const queue = broker.name();
  const channel = await broker.channel();
  await channel.assertQueue(queue, { arguments: workArguments(queue) });
  await channel.assertQueue(`${queue}.dead`, { arguments: DEAD_ARGUMENTS });
  await addDead(broker, queue, letters);
  return queue;
}

/** Each letter is `{ body, reason, at, ...properties }`. */
export function addDead(broker, queue, letters) {
  const bodies = letters.map(({ body }) => body);
  return broker.publishAll('', `${queue}.dead`, bodies, (_, n) => {
    const { body: _body, reason = 'Error: no stock', at = new Date(), headers, ...properties } = letters[n];
    const failure = { [HEADER.queue]: queue, [HEADER.error]: reason, [HEADER.deadAt]: at.toISOString() };
    return { ...properties, headers: { ...failure, [HEADER.attempts]: 1, ...headers } };
  });
}

/** The console of `warren console`. `address` is the one that it printed last. */
export async function startStandalone(queues, { url = brokerUrl, ...options }: any = {}) {
  const lines: string[] = [];
  const deadLetters = new DeadLetters(amqpDriver, withModuleDefaults({ url, startupTimeoutMs: 1_000 }));
  const watched = [queues].flat().map((name) => ({ name }));
  const { close } = await startConsole({
    deadLetters,
    queues: watched,
    port: 0,
    print: (line) => lines.push(line),
    ...options,
  });
  cleanUp(close);
  const address = () => /http\S+/.exec(lines.findLast((line) => line.includes('?secret=')))[0];
  const base = new URL(address()).origin;
  const signIn = async () => clientOf(base, { cookie: (await ask(address())).headers['set-cookie'][0].split(';')[0] });
  return { lines, address, base, signIn, close };
}

/** An HTTP app with the console, whose handlers are consuming. */
export async function startMounted(
  controllers,
  consoleOptions,
  { platform, configure, options, ...metadata }: any = {},
) {
  const imports = [RmqConsoleModule.forRoot(consoleOptions), ...(metadata.imports ?? [])];
  const compiled = await compile(controllers, options, { ...metadata, imports });
  const { module, logger, server } = compiled;
  const app =
    platform === 'fastify'
      ? module.createNestApplication(
          new (await import('@nestjs/platform-fastify')).FastifyAdapter({ forceCloseConnections: true }),
          { logger },
        )
      : module.createNestApplication({ logger });
  cleanUp(() => app.close());
  configure?.(app);
  app.connectMicroservice({ strategy: server });
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  return { ...compiled, app, origin: await app.getUrl() };
}

/** One request, with any headers at all, which `fetch` does not allow. Rejects if the answer is broken off. */
export function ask(url, { body, ...options }: any = {}) {
  return new Promise<any>((resolve, reject) => {
    const sent = request(url, { ...options, agent: false }, (response) => {
      response.toArray().then((chunks) => {
        const text = Buffer.concat(chunks).toString();
        const isJson = response.headers['content-type']?.startsWith('application/json;');
        resolve({ status: response.statusCode, headers: response.headers, text, body: isJson && JSON.parse(text) });
      }, reject);
    });
    sent.on('error', reject).end(body);
  });
}

/** Calls the console as its page does. */
export function clientOf(base, headers = {}) {
  const client = {
    headers,
    get: (name, target = {}, input = {}) =>
      ask(`${base}/api/${name}?${new URLSearchParams({ ...target, input: JSON.stringify(input) })}`, { headers }),
    post: (name, target = {}, input = {}, more = {}) =>
      ask(`${base}/api/${name}?${new URLSearchParams(target)}`, {
        method: 'POST',
        headers: { 'x-warren': '1', 'content-type': 'text/plain', ...headers, ...more },
        body: JSON.stringify(input),
      }),
    /** The listing, once no scan and no job is running. */
    settled: (target, input = {}) =>
      waitFor(async () => {
        const { body } = await client.get('letters', target, input);
        return body.scan.state !== 'reading' && !['running', 'cancelling'].includes(body.job?.state) && body;
      }),
    async open(target, input = {}) {
      await client.post('scan', target);
      return client.settled(target, input);
    },
  };
  return client;
}

let launching;
afterAll(async () => (await launching)?.close());

/** A page in a new profile. The test fails if the page throws, breaks its CSP or asks another origin for anything. */
export async function openPage(url, options = {}) {
  const { chromium } = await import('playwright-core');
  launching ??= findChromium().then((executablePath) => chromium.launch({ executablePath }));
  const context = await (await launching).newContext({ reducedMotion: 'reduce', ...options });
  const page = await context.newPage();
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on('request', (sent) => new URL(sent.url()).origin !== new URL(url).origin && faults.push(sent.url()));
  cleanUp(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const button = (page, name) => page.getByRole('button', { name, exact: true });
export const sees = (page, text) => page.getByText(text).first().waitFor();
