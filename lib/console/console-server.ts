import type { IncomingMessage, ServerResponse } from 'node:http';
import { isRecord, problemsIn } from '../common/schema.js';
import type { Rule } from '../common/schema.js';
import type { Backend } from './backend.js';
import { BrokerConsole } from './broker-console.js';
import type { ConsoleSettings } from './broker-console.js';
import { COMMANDS, READS } from './calls.js';
import type { Call, RmqConsoleAction } from './calls.js';
import { FILE_TYPES, SECURITY_HEADERS, send, sendFile, sendPage, sendProblem } from './page.js';
import type { Target } from './protocol.js';
import { Refusal, refusalFor } from './refusal.js';
import { guardRequest } from './request-guard.js';

/** What a request wants. `queue` is absent where it is about no one queue, as for the page and the overview. */
export interface RmqConsoleAccess extends Target {
  readonly action: RmqConsoleAction;
}

export interface ServerSettings extends ConsoleSettings {
  readonly hosts: readonly string[];
  readonly isReadOnly: boolean;
  readonly address?: string;
}

/** One request, from whichever HTTP server. */
export interface ConsoleRequest {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** The path below the console's own: empty for the page, a file's name, or `api/<call>`. */
  readonly route: string;
  /** The body, if a framework has already read it. */
  readonly body?: unknown;
  /** Resolves to the user's name, or throws a `Refusal`. */
  authorize(access: RmqConsoleAccess): string | Promise<string>;
}

const MAX_BODY_BYTES = 1024 * 1024;
const CALLS = new Map<string, Omit<Call, 'input'> & { input: object }>([
  ...Object.entries(READS).map(([name, call]) => [`GET api/${name}`, call] as const),
  ...Object.entries(COMMANDS).map(([name, call]) => [`POST api/${name}`, call] as const),
]);
/** A read-only console can start an export, so it can also cancel one. */
const READ_ONLY_ACTIONS = new Set<RmqConsoleAction>(['view', 'export', 'cancel']);

/** Answers the console's requests. Every one passes the guard and the authorizer first. */
export class ConsoleServer {
  private readonly brokers: readonly BrokerConsole[];

  constructor(
    backends: readonly Backend[],
    private readonly settings: ServerSettings,
  ) {
    this.brokers = backends.map((backend) => new BrokerConsole(backend, settings));
  }

  /** Never rejects. */
  async handle(incoming: ConsoleRequest): Promise<void> {
    const { response, route } = incoming;
    try {
      for (const [name, value] of Object.entries(SECURITY_HEADERS)) response.setHeader(name, value);
      await this.answer(incoming);
    } catch (error) {
      const { status, problem } = refusalFor(error);
      if (response.headersSent) response.destroy();
      else sendProblem(response, status, problem, route.startsWith('api/'));
    }
  }

  /** Stops what is running, and waits until every dead letter that it held is back. */
  async close(): Promise<void> {
    await Promise.all(this.brokers.map((broker) => broker.close()));
  }

  private async answer(incoming: ConsoleRequest): Promise<void> {
    const { request, response, route } = incoming;
    const { hosts, isReadOnly, address, log } = this.settings;
    guardRequest(request, hosts, route === '');
    const { path, query } = splitUrl(request);
    const call = CALLS.get(`${request.method} ${route}`);
    // Only the parameters that the call uses go to the authorizer, so that a spare `queue` cannot win a permission.
    const target: Target = Object.fromEntries((call?.about ?? []).map((part) => [part, query.get(part) ?? undefined]));
    const user = await incoming.authorize({ action: call?.action ?? 'view', ...target });

    if (!call) {
      const type = FILE_TYPES.get(route);
      if (request.method === 'GET' && route === '') return sendPage(response, path);
      if (request.method === 'GET' && type) return sendFile(response, route, type);
      throw new Refusal(404, 'The console has no such page', 'Check the address.');
    }
    if (isReadOnly && !READ_ONLY_ACTIONS.has(call.action)) {
      throw new Refusal(403, 'The console is read-only', 'It was started without allowing changes.');
    }
    const input = parseInput(request.method === 'GET' ? query.get('input') : await bodyOf(incoming));
    const problems = problemsIn(input, call.input as Record<string, Rule>);
    if (problems.length) throw badRequest(problems.join('. '));

    const context = { brokers: this.brokers, target, session: { user, isReadOnly, address }, response, log };
    const answer: unknown = await call.run(input as never, context);
    if (!response.headersSent) send(response, 200, 'application/json', JSON.stringify(answer ?? null));
  }
}

export function splitUrl({ url = '' }: IncomingMessage): { path: string; query: URLSearchParams } {
  const [path = ''] = url.split('?', 1);
  return { path, query: new URLSearchParams(url.slice(path.length)) };
}

async function bodyOf({ request, body }: ConsoleRequest): Promise<unknown> {
  if (request.readableEnded) return Buffer.isBuffer(body) ? body.toString() : body;
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    if ((bytes += chunk.length) > MAX_BODY_BYTES)
      throw new Refusal(413, 'The request is too large', 'The limit is 1 MiB.');
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function parseInput(given: unknown): object {
  let input = given || {};
  try {
    if (typeof input === 'string') input = JSON.parse(input) as object;
  } catch {
    throw badRequest('Its input is not JSON');
  }
  if (!isRecord(input)) throw badRequest('Its input is not a JSON object');
  return input;
}

function badRequest(detail: string): Refusal {
  return new Refusal(400, 'The request is not valid', `${detail}.`);
}
