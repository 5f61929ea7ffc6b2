import type { DeadLetter } from '../operate/dead-letter.js';
import { toJson } from '../operate/export-format.js';
import { payloadOf } from '../operate/payload.js';
import type { StoredLetter } from './letter-store.js';
import type { Fields, LetterDetail, LetterRow, Payload } from './protocol.js';

/** Small enough for a page to show and, with JSON's escapes, for a request to carry back. */
const MAX_TEXT_LENGTH = 200_000;
const MAX_DUMP_BYTES = 4_096;
const DUMP_WIDTH = 16;
const PREVIEW_LENGTH = 160;
const MAX_ROW_REASON_LENGTH = 1_200;

export function rowView(row: number, letter: StoredLetter): LetterRow {
  const { fingerprint, id, routingKey, reason, attempts, deadAt, omittedBytes, body } = letter;
  const text = omittedBytes ? undefined : payloadOf(letter).text;
  return {
    row,
    fingerprint,
    id,
    routingKey,
    reason: reason.slice(0, MAX_ROW_REASON_LENGTH),
    attempts,
    deadAt: deadAt?.getTime(),
    preview: text?.slice(0, PREVIEW_LENGTH) ?? `${(omittedBytes ?? body.length).toLocaleString('en')} bytes`,
  };
}

export function detailView(scan: string, row: number, letter: DeadLetter): LetterDetail {
  const { exchange, handler, reason, stack } = letter;
  const { headers = {}, ...properties } = letter.properties;
  return {
    ...rowView(row, letter),
    scan,
    exchange,
    handler,
    reason,
    stack,
    payload: payloadView(letter),
    properties: fieldsOf(properties),
    headers: fieldsOf(headers),
  };
}

export function payloadView(message: Pick<DeadLetter, 'body' | 'properties'>): Payload {
  const { kind, text, bytes, problem } = payloadOf(message);
  const shown =
    text === undefined
      ? { kind: 'binary' as const, text: hexDump(bytes), isCut: bytes.length > MAX_DUMP_BYTES }
      : { kind: kindOf(kind, text), text: text.slice(0, MAX_TEXT_LENGTH), isCut: text.length > MAX_TEXT_LENGTH };
  return { ...shown, bytes: message.body.length, problem };
}

/** What only claims to be JSON is shown as it is, since indenting it would change it. */
function kindOf(declared: Payload['kind'], text: string): Payload['kind'] {
  if (declared !== 'json' || text.length > MAX_TEXT_LENGTH) return 'text';
  try {
    JSON.parse(text);
    return 'json';
  } catch {
    return 'text';
  }
}

function fieldsOf(values: object): Fields {
  return Object.entries(values)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, typeof value === 'string' ? value : toJson(value)]);
}

function hexDump(bytes: Buffer): string {
  const lines: string[] = [];
  for (let at = 0; at < Math.min(bytes.length, MAX_DUMP_BYTES); at += DUMP_WIDTH) {
    const line = bytes.subarray(at, at + DUMP_WIDTH);
    const hex = line.toString('hex').replace(/../g, '$& ');
    const ascii = line.toString('latin1').replace(/[^ -~]/g, '.');
    lines.push(`${at.toString(16).padStart(4, '0')}  ${hex.padEnd(3 * DUMP_WIDTH)} ${ascii}`);
  }
  return lines.join('\n');
}
