import { inspect } from 'node:util';
import { causesOf } from './causes.js';

const MAX_REASON_LENGTH = 1_000;
/** `://user`, where JSON may escape the slashes. A quote, a comma or a bracket ends the URL. */
const URL_USER = /:\\?\/\\?\/[^\s/:?#"'`,;|<>()[\]{}\\]{0,1024}/;
/** A port, which is no password though an `@` may come later: `:3000?to=` or `a.example:8443,`. */
const URL_PORT = /:\d+\?[\w.-]+=|(?<=\.[\w-]+|localhost):\d+[?#"'`,;|<>)\]}\\]/;
/** `:password@`. It may hold unescaped signs, `@` among them, but not the end of a JSON string. */
const URL_PASSWORD = /:(?:(?!["'][,}\]])[^\s/@]){0,16384}@(?:[^\s/@"'`,;|<>?]{0,1024}@){0,16}/;
const CREDENTIALS = new RegExp(`(${URL_USER.source})(?!${URL_PORT.source})${URL_PASSWORD.source}`, 'g');
const UNPRINTABLE = /[\p{Cc}\p{Cs}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** One UTF-16 code unit as JSON escapes it. */
export function unicodeEscape(char: string): string {
  return `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** One line of plain text: control characters are escaped and passwords in URLs are masked. */
export function printable(text: string): string {
  return text
    .replace(CREDENTIALS, '$1:***@')
    .replace(UNPRINTABLE, (char) => (char === '\n' ? '\\n' : unicodeEscape(char)));
}

/** An error and its causes as one printable line of bounded length, for logs and headers. */
export function reasonOf(error: unknown): string {
  const text = causesOf(error).slice(0, 4).map(describe).join(', caused by ');
  // Masked before the final cut, which could otherwise leave half a password.
  const line = printable(text.slice(0, 4 * MAX_REASON_LENGTH));
  return line.length > MAX_REASON_LENGTH ? `${line.slice(0, MAX_REASON_LENGTH - 1)}…` : line;
}

function describe(error: unknown): string {
  if (typeof error === 'string') return error;
  const { name, message, code, response } = (error ?? {}) as Record<string, unknown>;
  if (typeof message !== 'string') return inspect(error, { depth: 1, breakLength: Infinity });
  // Nest's ValidationPipe keeps the failed rules in the exception's response.
  const details = (response as { message?: unknown } | null | undefined)?.message;
  const text = Array.isArray(details) ? details.slice(0, 10).join('; ') : message || (typeof code === 'string' && code);
  return [typeof name === 'string' && name, text].filter(Boolean).join(': ');
}
