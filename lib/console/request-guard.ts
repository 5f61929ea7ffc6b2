import type { IncomingMessage } from 'node:http';
import { show } from '../common/schema.js';
import { Refusal } from './refusal.js';

const LOOPBACK = ['localhost', '127.0.0.1', '[::1]'];

/** A host as a `Host` header gives it, with or without a port. Undefined for anything else. */
export function parseHost(host: unknown): URL | undefined {
  const isPlain = typeof host === 'string' && /^[\w.:[\]-]+$/.test(host) && URL.canParse(`http://${host}`);
  return isPlain ? new URL(`http://${host}`) : undefined;
}

/**
 * Refuses a request that another site made the browser send, or that came under a name which an outsider could have
 * pointed at this server. `hosts` are the names allowed beside the loopback ones; one without a port allows any port.
 */
export function guardRequest({ headers, method }: IncomingMessage, hosts: readonly string[], isPage: boolean): void {
  const given = headers.host ?? headers[':authority'];
  const host = parseHost(given);
  const listed = hosts.map((name) => name.toLowerCase());
  if (!host || !([...LOOPBACK, ...listed].includes(host.hostname) || listed.includes(String(given).toLowerCase()))) {
    const fix = "If it is yours, add it to RmqConsoleModule's option hosts.";
    throw new Refusal(403, 'The console is not served under this name', `The Host header is ${show(given)}. ${fix}`);
  }

  // A link from a chat or a ticket may open the page, which holds no data.
  if (isPage && method === 'GET' && headers['sec-fetch-mode'] === 'navigate') return;
  const { origin, 'sec-fetch-site': site } = headers;
  const originHost = origin !== undefined && URL.canParse(origin) ? new URL(origin).host : undefined;
  // Behind a proxy that rewrites Host, the page's origin is one of the listed names.
  const isOwnOrigin = origin === undefined || [host.host, ...listed].includes(originHost ?? '');
  const isOwnSite = site === undefined || site === 'same-origin' || site === 'none';
  // A form cannot set a header, and a script of another origin cannot without revealing its origin.
  const isFromScript = method === 'GET' || headers['x-warren'] !== undefined;
  if (!isOwnOrigin || !isOwnSite || !isFromScript) {
    throw new Refusal(403, 'Requests from other origins are refused', "Use the console's own page.");
  }
}
