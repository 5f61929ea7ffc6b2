import { describe, expect, it } from '@jest/globals';
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { brokerUrl, json, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { useSchema } from '../support/database.js';
import { waitFor } from '../support/wait.js';

const database = useSchema();

describe('@Transactional()', () => {
  async function start(options) {
    const broker = await openBroker();
    const [queue, output, id, said] = [broker.name(), broker.name(), randomUUID(), []];
    broker.expectWaits([10]);
    await (await broker.channel()).assertQueue(output);
    const argument = JSON.stringify({ url: brokerUrl, databaseUrl: database.url, queue, output, ...options });
    const child = fork('test/support/transactional-process.js', [argument], { execArgv: [] });
    const exit = once(child, 'exit');
    cleanUp(() => (child.kill('SIGKILL'), exit));
    child.on('message', (message) => said.push(message));
    await waitFor(() => said.shift(), 50_000);
    const send = (payload = {}) => broker.publish('', queue, { id, ...payload }, { messageId: id });
    return { id, said, send, published: async () => (await broker.take(output)).map(json) };
  }

  it.each(['interceptor', 'guard'])("joins the handler's transaction behind the CLS %s", async (mount) => {
    const { id, send, published } = await start({ mount, givesCls: true });
    await send();
    expect(await published()).toEqual([{ attempt: 2, hasId: true }]);
    expect(await database.effects(id)).toBe(1);
  });

  it('writes nothing for a run that has outlived its transaction', async () => {
    const { id, send, said, published } = await start({});
    await send({ outlivesLease: true });
    await waitFor(() => said.includes('outlived'));
    expect(await published()).toEqual([{ attempt: 2, hasId: false }]);
    expect(await database.effects(id)).toBe(1);
  });

  it('does not run where the interceptor has hidden the transaction', async () => {
    const { id, send, said } = await start({ mount: 'interceptor' });
    await send();
    expect(await waitFor(() => said[0])).toMatch(/the ClsService too/);
    expect(await database.effects(id)).toBe(0);
  });
});
