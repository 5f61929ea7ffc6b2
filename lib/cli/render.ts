// Results as text for a person. Whatever comes from a message passes through `printable`.
import { isUtf8 } from 'node:buffer';
import Table from 'cli-table3';
import ms from 'ms';
import type { DeadLetter } from '../operate/dead-letter.js';
import type { DeadLetterList, QueueStatus } from '../operate/dead-letters.js';
import { toJson } from '../operate/export-format.js';
import { printable } from '../common/reason.js';
import { show } from '../common/schema.js';
import { HEADER } from '../wire/format.js';

const MAX_GROUPS_SHOWN = 30;
const MAX_TEXT_SHOWN = 4_000;
const MAX_BYTES_SHOWN = 64;
/** Shown in other words, or of no use to the reader. */
const BOOKKEEPING = /^x-(warren-|death$|(first|last)-death-|(delivery|acquired)-count$)/;
const HOW_TO_GET_MORE =
  "The broker does not record a handler's error. Search the app's log by message id or time, or set annotate: true " +
  'on the handler to keep the error on each dead letter.';

export function counted(count: number): string {
  return `${count.toLocaleString('en-US')} dead letter${count === 1 ? '' : 's'}`;
}

export function renderStatus(queue: string, { ready, suspect, dead, consumers }: QueueStatus): string {
  const table = tableOf(['Queue', 'Ready', 'Suspect', 'Dead', 'Consumers']);
  table.push([printable(queue), ready, suspect ?? 'no queue', dead ?? 'no queue', consumers]);
  const note = suspect === 1 ? "\nWith orderBy, one suspect is the queue's record of trials, not a message." : '';
  return table.toString() + note;
}

export function renderList(queue: string, { total, groups, unannotated, others }: DeadLetterList): string {
  const table = tableOf(['Count', 'Oldest', 'Newest']);
  const shown = groups.slice(0, MAX_GROUPS_SHOWN);
  for (const { count, oldest, newest } of shown) table.push([count, ageOf(oldest), ageOf(newest)]);
  // The reason stays outside the table, so that a long one wraps, pads no other row, and can be copied.
  const reasons = ['Reason', ...shown.map(({ reason }) => clipped(reason))];
  const rows = table.toString().split('\n');
  return [
    `${counted(total)} of ${show(queue)}`,
    total > 0 && rows.map((row, at) => row + reasons[at]).join('\n'),
    groups.length > shown.length && `${groups.length - shown.length} rarer reasons are listed with --json.`,
    others > 0 && `Not counted: ${counted(others)} in the same place that did not fail in this queue.`,
    unannotated > 0 && HOW_TO_GET_MORE,
  ]
    .filter(Boolean)
    .join('\n\n');
}

export function renderLetters(letters: readonly DeadLetter[], total: number): string {
  return [
    ...letters.map(renderLetter),
    total > letters.length && `These are the first ${letters.length} of ${counted(total)}; raise --limit for more.`,
    letters.some(({ annotated }) => !annotated) && HOW_TO_GET_MORE,
  ]
    .filter(Boolean)
    .join('\n\n');
}

function renderLetter(letter: DeadLetter): string {
  const { id, exchange, routingKey, deadAt, annotated, attempts, handler, reason, properties } = letter;
  const headers = Object.entries(properties.headers ?? {}).filter(
    ([name]) => name === HEADER.shed || !BOOKKEEPING.test(name),
  );
  const facts: Record<string, string | false | undefined> = {
    Id: id ?? '(none)',
    Published: `to ${exchange === '' ? 'the default exchange' : exchange} with key ${routingKey}`,
    Died: deadAt && `${deadAt.toISOString()} (${ageOf(deadAt)})`,
    Handler: handler,
    Attempts: attempts > 0 && (annotated ? String(attempts) : `at least ${attempts}`),
    Reason: reason,
    Headers: headers.length > 0 && toJson(Object.fromEntries(headers)),
    Type: [properties.contentType, properties.contentEncoding].filter(Boolean).join(', '),
    Payload: payloadOf(letter.body),
  };
  return Object.entries(facts)
    .flatMap(([label, value]) => (value ? `${label.padEnd(10)} ${clipped(value)}` : []))
    .join('\n');
}

function payloadOf(body: Buffer): string {
  if (isUtf8(body)) return body.toString() || '(empty)';
  return `${body.length} bytes: ${body.toString('hex', 0, MAX_BYTES_SHOWN)}${body.length > MAX_BYTES_SHOWN ? '…' : ''}`;
}

function clipped(text: string): string {
  // Masked before the final cut, which could otherwise leave half a password.
  const line = printable(text.slice(0, 2 * MAX_TEXT_SHOWN));
  return line.length > MAX_TEXT_SHOWN ? `${line.slice(0, MAX_TEXT_SHOWN)}… (--json gives all of it)` : line;
}

function ageOf(date: Date | undefined): string {
  return date ? `${ms(Math.max(1_000, Date.now() - date.getTime()))} ago` : 'unknown';
}

function tableOf(head: string[]): Table.Table {
  const edges = ['top', 'bottom'].flatMap((edge) => ['', '-mid', '-left', '-right'].map((part) => edge + part));
  const borders = [...edges, 'left', 'left-mid', 'mid', 'mid-mid', 'right', 'right-mid', 'middle'];
  return new Table({
    head,
    chars: Object.fromEntries(borders.map((border) => [border, ''])),
    style: { head: [], border: [], 'padding-left': 0, 'padding-right': 2 },
  });
}
