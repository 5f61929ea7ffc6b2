import { readFile } from 'node:fs/promises';
import type { ServerResponse } from 'node:http';
import { join } from 'node:path';
import PAGE_FOLDER from './page-folder.cjs';
import type { Problem } from './protocol.js';

export const FILE_TYPES = new Map([
  ['main.js', 'text/javascript'],
  ['main.css', 'text/css'],
  ['icon.svg', 'image/svg+xml'],
]);

export const SECURITY_HEADERS = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'cache-control': 'no-store',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
};

export function send(response: ServerResponse, status: number, type: string, body: string | Buffer): void {
  response.writeHead(status, { 'content-type': `${type}; charset=utf-8` }).end(body);
}

export async function sendFile(response: ServerResponse, name: string, type: string): Promise<void> {
  send(response, 200, type, await readFile(join(PAGE_FOLDER, name)));
}

/** Addresses are relative, so that the page works under any prefix and behind any proxy. */
export function sendPage(response: ServerResponse, path: string): void {
  const folder = `./${path.slice(path.lastIndexOf('/') + 1).replace(/[^\w.~%-]/g, '')}/`.replace('//', '/');
  const html = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Warren</title>
<link rel="icon" href="${folder}icon.svg">
<link rel="stylesheet" href="${folder}main.css">
<script type="module" src="${folder}main.js"></script>
<body><noscript>The console needs JavaScript.</noscript></body>
</html>
`;
  send(response, 200, 'text/html', html);
}

/** JSON for the page's script, and plain text for a person. */
export function sendProblem(response: ServerResponse, status: number, problem: Problem, isCall: boolean): void {
  if (isCall) send(response, status, 'application/json', JSON.stringify({ problem }));
  else send(response, status, 'text/plain', `${problem.title}.\n\n${problem.detail}\n`);
}
