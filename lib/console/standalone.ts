import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { userInfo } from 'node:os';
import type { DeadLetters } from '../operate/dead-letters.js';
import type { WatchedQueue } from './backend.js';
import { ConsoleServer, splitUrl } from './console-server.js';
import { codeOf, Refusal } from './refusal.js';

export interface StandaloneOptions {
  readonly deadLetters: DeadLetters;
  readonly queues: readonly WatchedQueue[];
  /** Default 15680. With 0 the system picks one. */
  readonly port?: number;
  readonly readOnly?: boolean;
  /** Shown on the page, so it must hold no password. */
  readonly broker?: string;
  /** Gets the address to open, and a line for each change. */
  readonly print: (line: string) => void;
  /** The memory for one scan. */
  readonly scanBytes?: number;
}

const HOST = '127.0.0.1';
const DEFAULT_PORT = 15_680;

/** Serves the console on the loopback address, to browsers that have opened an address that it printed. */
export async function startConsole(options: StandaloneOptions): Promise<{ close: () => Promise<void> }> {
  const { deadLetters, queues, port = DEFAULT_PORT, readOnly = false, broker, print, scanBytes } = options;
  const log = (line: string): void => print(`${new Date().toISOString()} ${line}`);
  const settings = { hosts: [], isReadOnly: readOnly, address: broker, log, scanBytes };
  const server = new ConsoleServer([{ deadLetters, queues: () => queues }], settings);

  const http = createServer();
  await once(http.listen(port, HOST), 'listening').catch((cause: unknown) => {
    if (codeOf(cause) !== 'EADDRINUSE') throw cause;
    throw new Error(`Port ${port} is in use; choose another with --port, or any free one with --port 0`, { cause });
  });
  const sessions = new Sessions((http.address() as AddressInfo).port, print);
  http.on('request', (request: IncomingMessage, response: ServerResponse) => {
    const route = splitUrl(request).path.slice(1);
    void server.handle({ request, response, route, authorize: () => sessions.admit(request, response) });
  });
  return {
    async close() {
      http.close();
      await server.close();
      http.closeAllConnections();
    },
  };
}

/** Trades each one-time secret for a cookie, and prints the next secret. */
class Sessions {
  private readonly user = loginName();
  /** Browsers keep cookies by host, so two consoles need two names. */
  private readonly cookie: string;
  /** Compared as digests, so that the time that a comparison takes tells nothing. */
  private readonly tokens = new Set<string>();
  private secret = '';

  constructor(
    private readonly port: number,
    private readonly print: (line: string) => void,
  ) {
    this.cookie = `warren-${port}=`;
    this.invite('Open this address, which works once:');
  }

  admit(request: IncomingMessage, response: ServerResponse): string {
    const cookies = request.headers.cookie?.split(/;\s*/) ?? [];
    const { path, query } = splitUrl(request);
    const isInvited = request.method === 'GET' && path === '/' && digestOf(query.get('secret') ?? '') === this.secret;
    if (isInvited) {
      const cookie = this.cookie + randomBytes(24).toString('base64url');
      this.tokens.add(digestOf(cookie));
      response.setHeader('set-cookie', `${cookie}; HttpOnly; SameSite=Lax; Path=/`);
      this.invite('A browser has signed in. For another, use:');
    }
    if (isInvited || cookies.some((cookie) => this.tokens.has(digestOf(cookie)))) return this.user;
    const detail = 'Open the latest address that warren console printed. Each address works once.';
    throw new Refusal(401, 'You are not signed in', detail);
  }

  private invite(words: string): void {
    const secret = randomBytes(24).toString('base64url');
    this.secret = digestOf(secret);
    this.print(`${words} http://${HOST}:${this.port}/?secret=${secret}`);
  }
}

function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('base64');
}

function loginName(): string {
  try {
    return userInfo().username;
  } catch {
    // A container may run under an id that has no name.
    return `user ${process.getuid?.()}`;
  }
}
