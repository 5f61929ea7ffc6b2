import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect, it } from '@jest/globals';
import { brokerUrl, openBroker } from '../support/broker.js';
import { cleanUp } from '../support/cleanup.js';
import { waitFor } from '../support/wait.js';

/** The block of docs/publishing.md, on this test's broker and queue, with its log lines kept. */
async function loadRecipe(queue) {
  const block = /```ts\n\/\/ request-id\.ts\n([^]*?)```/.exec(readFileSync('docs/publishing.md', 'utf8'))[1];
  const code = block
    .replace("'nestjs-warren'", "'../lib/index.js'")
    .replace('amqp://localhost', brokerUrl)
    .replace('listen(port)', "listen(port, '127.0.0.1')")
    .replaceAll("'billing'", `'${queue}'`)
    .replace(
      /(const log = pino\(.*)\);/,
      'export const lines = [];\n$1, { write: (line) => lines.push(JSON.parse(line)) });',
    );
  const file = resolve(`build/${queue}.ts`);
  mkdirSync('build', { recursive: true });
  writeFileSync(file, code);
  cleanUp(() => rmSync(file));
  return import(file);
}

it("the manual's recipe logs one request id from HTTP through a retry to the dead letter", async () => {
  const { bootstrap, lines } = await loadRecipe((await openBroker()).name());
  const app = await bootstrap(0);
  cleanUp(() => app.close());
  const url = `http://127.0.0.1:${app.getHttpServer().address().port}/orders`;
  await Promise.all([{ 'x-request-id': 'given' }, {}].map((headers) => fetch(url, { method: 'POST', headers })));
  await waitFor(() => lines.filter(({ msg }) => msg === 'deadLetter').length === 2);

  const ids = [...new Set(lines.map(({ requestId }) => requestId))].sort();
  expect(ids).toEqual([expect.stringMatching(/^[0-9a-f-]{36}$/), 'given']);
  for (const id of ids) {
    const story = lines.filter(({ requestId }) => requestId === id).map(({ msg }) => msg);
    expect(story.sort()).toEqual(['charging', 'charging', 'deadLetter', 'order received', 'retry']);
  }
});
