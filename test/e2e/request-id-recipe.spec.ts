import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { expect, it } from '@jest/globals';
import { transform } from '@swc/core';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';

/** Runs the block of docs/publishing.md as an app, on this test's broker and queue. Returns its log lines. */
async function runRecipe(queue) {
  const block = /```ts\n\/\/ request-id\.ts\n([^]*?)```/.exec(readFileSync('docs/publishing.md', 'utf8'))[1];
  const source = block
    .replace('amqp://localhost', brokerUrl)
    .replaceAll("'billing'", `'${queue}'`)
    .replace('listen(3000);', "listen(0, '127.0.0.1'); log.info({ url: await app.getUrl() });");
  const { code } = await transform(source, {
    jsc: {
      target: 'es2024',
      parser: { syntax: 'typescript', decorators: true },
      transform: { legacyDecorator: true, decoratorMetadata: true },
    },
  });
  const child = spawn(process.execPath, ['--input-type=module', '-e', code], { stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  cleanUp(() => (child.kill('SIGKILL'), exited));
  const lines = [];
  createInterface(child.stdout).on('line', (line) => lines.push(JSON.parse(line)));
  return lines;
}

it("the manual's recipe logs one request id from HTTP through a retry to the dead letter", async () => {
  const lines = await runRecipe((await openBroker()).name());
  const { url } = await waitFor(() => lines.shift(), 45_000);
  const post = (headers) => fetch(`${url}/orders`, { method: 'POST', headers });
  await Promise.all([{ 'x-request-id': 'given' }, {}].map(post));
  await waitFor(() => lines.filter(({ msg }) => msg === 'deadLetter').length === 2);

  const ids = [...new Set(lines.map(({ requestId }) => requestId))].sort();
  expect(ids).toEqual([expect.stringMatching(/^[0-9a-f-]{36}$/), 'given']);
  for (const id of ids) {
    const story = lines.filter(({ requestId }) => requestId === id).map(({ msg }) => msg);
    expect(story.sort()).toEqual(['charging', 'charging', 'deadLetter', 'order received', 'retry']);
  }
});
