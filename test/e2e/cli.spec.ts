import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { describe, expect, it } from '@jest/globals';
import { PermanentError } from '../../lib/index.js';
import { handler, startWorker } from '../support/app.js';
import { brokerUrl, openBroker } from '../support/broker.js';
import { scratchFile, warren } from '../support/dead-letters.js';
import { range, waitFor } from '../support/wait.js';

const CONTROL_CODE = /(?!\n)[\p{Cc}\u202e]/u;

/** Has a worker dead-letter `bodies`, and stops it. */
async function failed(bodies, annotate = true, propertiesFor: any = (_, n) => ({ messageId: `m${n}` })) {
  const broker = await openBroker();
  const queue = broker.name();
  const dead = `${queue}.dead`;
  const { app } = await startWorker(handler({ queue, annotate }, () => Promise.reject(new PermanentError('no stock'))));
  await broker.publishAll('', queue, bodies, propertiesFor);
  await waitFor(async () => (await broker.count(dead)) === bodies.length);
  await app.close();
  return { broker, queue, dead };
}

describe('the warren command', () => {
  it('lists, shows and counts, as text and as JSON', async () => {
    const { queue } = await failed([{ sku: 'a' }, { sku: 'b' }]);
    expect((await warren(['dead', 'list', queue])).stdout).toMatch(
      /^2 +\d+s ago +\d+s ago +PermanentError: no stock$/m,
    );
    expect((await warren(['dead', 'show', queue, '--id', 'm1'])).stdout).toMatch(
      /Id +m1\n.*Attempts +1\nReason +PermanentError: no stock\nPayload +\{"sku":"b"\}\nStack +at .*cli\.spec/s,
    );
    const { code, stdout } = await warren(['status', queue, '--json', '--url', brokerUrl], {});
    expect([code, JSON.parse(stdout)]).toEqual([
      0,
      { queue, ready: 0, waiting: 0, consumers: 0, suspect: 0, dead: 2, busy: false },
    ]);
  });

  it('gives the reason of a rejected message, and sends no control code to the terminal', async () => {
    const text = '\u001b[2J\u009b31m\r\u202e';
    const { queue } = await failed([text], false, () => ({ messageId: text, headers: { [text]: text } }));
    const plain = await warren(['dead', 'show', queue]);
    expect(plain.stdout).toMatch(/Attempts +1\nReason +PermanentError: the body is not valid JSON/);
    const asJson = await warren(['dead', 'show', queue, '--json']);
    expect(JSON.parse(asJson.stdout).messages).toMatchObject([{ id: text, body: text }]);
    expect(plain.stdout + asJson.stdout).not.toMatch(CONTROL_CODE);
  });

  it('changes nothing without a yes, and exits with 3 where nothing matches', async () => {
    const { broker, queue, dead } = await failed([1, 2]);
    expect(await warren(['dead', 'purge', queue])).toMatchObject({ code: 2, stderr: expect.stringContaining('--yes') });
    expect(await warren(['dead', 'replay', queue, '--dry-run'])).toMatchObject({
      code: 0,
      stdout: 'Would replay 2 dead letters.\n',
    });
    expect((await warren(['dead', 'purge', queue, '--older-than', '1h', '--yes'])).code).toBe(3);
    expect(await broker.count(dead)).toBe(2);
  });

  it('mends a payload by export, edit, purge, import and replay', async () => {
    const { broker, queue, dead } = await failed([{ sku: 'typo' }]);
    const file = await scratchFile();
    expect((await warren(['dead', 'export', queue, file, '--id', 'none'])).code).toBe(3);
    expect(existsSync(file)).toBe(false);
    await warren(['dead', 'export', queue, file]);
    expect((await warren(['dead', 'export', queue, file])).stderr).toContain('exists');
    const mended = (await readFile(file, 'utf8')).replace('typo', 'right');
    await warren(['dead', 'purge', queue, '-y']);

    await writeFile(file, `${mended.repeat(600)}{\n`);
    expect((await warren(['dead', 'import', queue, file, '-y'])).stderr).toContain('Line 601');
    expect(await broker.count(dead)).toBe(0);
    await writeFile(file, mended);
    expect((await warren(['dead', 'import', queue, file, '-y'])).stdout).toBe('Imported 1 dead letter.\n');
    expect((await warren(['dead', 'replay', queue, '-y'])).stdout).toBe('Replayed 1 dead letter.\n');
    expect(String((await broker.take(queue))[0].content)).toBe('{"sku":"right"}');
  });

  it('mends one payload in one step, and refuses to choose among several', async () => {
    const { broker, queue, dead } = await failed([{ sku: 'typo' }, { sku: 'other' }]);
    const file = await scratchFile();
    await writeFile(file, '{"sku":"right"}');
    expect(await warren(['dead', 'mend', queue, file, '-y'])).toMatchObject({ code: 2 });
    expect(await warren(['dead', 'mend', queue, file, '--text', 'TYPO', '-y'])).toMatchObject({ code: 0 });
    expect(String((await broker.take(queue))[0].content)).toBe('{"sku":"right"}');
    expect(await broker.count(dead)).toBe(1);
  });

  it('counts several queues, and goes on past a missing one', async () => {
    const [a, b] = [await failed([1]), await failed([1, 2])];
    const { code, stdout, stderr } = await warren(['status', a.queue, 'missing', b.queue]);
    expect(stdout.split('\n').map((line) => line.trim().split(/ +/))).toEqual([
      ['Queue', 'Ready', 'Waiting', 'Suspect', 'Dead', 'Consuming'],
      [a.queue, '0', '0', '0', '1', 'no'],
      [b.queue, '0', '0', '0', '2', 'no'],
      [''],
    ]);
    expect([code, stderr]).toEqual([1, expect.stringContaining("no queue 'missing'")]);
  });

  it('serves the console at an address that works once, until it is interrupted', async () => {
    const serving = warren(['console', 'q', '--port', '0']);
    let output = '';
    serving.child.stdout.on('data', (text) => (output += text));
    const [address] = await waitFor(() => /http:\/\/127\.0\.0\.1:\S+/.exec(output));
    expect([(await fetch(address)).status, (await fetch(address)).status]).toEqual([200, 401]);
    serving.child.kill('SIGINT');
    expect((await serving).code).toBe(0);
  });

  it.each([
    ['SIGKILL', null],
    ['SIGINT', 130],
  ])('loses nothing to a %s in a replay', async (signal, code) => {
    const { broker, queue, dead } = await failed(range(100));
    const replay = warren(['dead', 'replay', queue, '--rate', '20', '--yes']);
    await waitFor(async () => (await broker.count(queue)) >= 4);
    replay.child.kill(signal);
    expect((await replay).code).toBe(code);
    await waitFor(async () => (await broker.count(queue)) + (await broker.count(dead)) >= 100);
    expect((await warren(['dead', 'replay', queue, '--yes'])).code).toBe(0);
    const replayed = await broker.take(queue, await broker.count(queue));
    expect(new Set(replayed.map(({ properties }) => properties.messageId)).size).toBe(100);
  });

  it.each([
    [['--help'], 0, ''],
    [['dead', 'list', 'q'], 2, 'RABBITMQ_URL'],
    [['dead', 'list', 'q', '--older-than', '5'], 2, 'a number and a unit'],
    [['dead', 'purge', 'q', '--reason', ''], 2, 'would match everything'],
    [['status', 'q', '--url', 'amqp://me:hunter2/@127.0.0.1'], 2, 'percent-encoded'],
    [['status', 'q', '--uri=amqp://me:hunter2@127.0.0.1'], 2, 'unknown option'],
  ])('answers %j with exit code %i and no password', async (args, code, text) => {
    const result = await warren(args, {});
    expect(result).toMatchObject({ code, stderr: expect.stringContaining(text) });
    expect(result.stderr).not.toContain('hunter2');
  });
});
