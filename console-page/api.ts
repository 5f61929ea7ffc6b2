import type { Commands, Problem, Reads, Selection, Target } from '../lib/console/protocol.js';

export class CallError extends Error {
  constructor(readonly problem: Problem) {
    super(problem.title);
  }
}

/** Without it, a request that hangs would leave old counts on the page as if they were live. */
const COUNTS_TIMEOUT_MS = 15_000;
const NO_ANSWER: Problem = {
  title: 'The console does not answer',
  detail: 'Its process may have stopped, or the network to it or to the broker may be down.',
};

export function problemOf(error: unknown): Problem {
  return error instanceof CallError ? error.problem : NO_ANSWER;
}

export async function read<Name extends keyof Reads>(
  name: Name,
  target: Target = {},
  input: Reads[Name][0] = {},
): Promise<Reads[Name][1]> {
  const url = urlOf(name, target);
  url.searchParams.set('input', JSON.stringify(input));
  const signal = name === 'overview' ? AbortSignal.timeout(COUNTS_TIMEOUT_MS) : undefined;
  return (await send(url, { signal })).json() as Promise<Reads[Name][1]>;
}

export async function command<Name extends keyof Commands>(
  name: Name,
  target: Target,
  input: Commands[Name][0],
): Promise<Commands[Name][1]> {
  return (await post(name, target, input)).json() as Promise<Commands[Name][1]>;
}

/** Resolves once the file is whole, or to undefined if it was cut short. The export's job then says why. */
export async function exportLetters(target: Target, selection: Selection): Promise<Blob | undefined> {
  return (await post('export', target, { selection })).blob().catch(() => undefined);
}

export function save(file: Blob, name: string): void {
  const link = Object.assign(document.createElement('a'), { href: URL.createObjectURL(file), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** Sent as plain text, which an Express app's JSON parser and its small limit leave alone. */
function post(name: string, target: Target, input: object): Promise<Response> {
  return send(urlOf(name, target), { method: 'POST', body: JSON.stringify(input), headers: { 'x-warren': '1' } });
}

function urlOf(name: string, { broker, queue }: Target): URL {
  const url = new URL(`api/${name}`, import.meta.url);
  if (broker !== undefined) url.searchParams.set('broker', broker);
  if (queue !== undefined) url.searchParams.set('queue', queue);
  return url;
}

async function send(url: URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  if (response.ok) return response;
  // A proxy or one of the app's own guards may have answered.
  const body = (await response.json().catch(() => ({}))) as { problem?: Problem };
  throw new CallError(
    body.problem ?? { title: 'The request was refused', detail: `The server answered ${response.status}.` },
  );
}
