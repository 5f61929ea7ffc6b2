// Results as text for a person. Whatever comes from a message passes through `printable`.
import Table from 'cli-table3';
import ms from 'ms';
import type { DeadLetter } from '../operate/dead-letter.js';
import type { DeadLetterList, QueueStatus } from '../operate/dead-letters.js';
import { toJson } from '../operate/export-format.js';
import { payloadOf } from '../operate/payload.js';
import { printable } from '../common/reason.js';
import { show } from '../common/schema.js';
import { HEADER } from '../wire/format.js';

const LABEL_WIDTH = 11;
const MAX_GROUPS_SHOWN = 100;
const MAX_TEXT_SHOWN = 4_000;
const MAX_BYTES_SHOWN = 64;
/** Shown in other words, or of no use to the reader. */
const BOOKKEEPING = /^x-(warren-|death$|(first|last)-death-|(delivery|acquired)-count$)/;
const SOME_UNEXPLAINED =
  "Some have no recorded error: the broker alone dead-lettered them, or their note is missing. The app's log may have " +
  'it under the message id.';

export function counted(count: number): string {
  return `${count.toLocaleString('en-US')} dead letter${count === 1 ? '' : 's'}`;
}

export function renderStatus(rows: readonly (QueueStatus & { queue: string })[]): string {
  const table = tableOf(['Queue', 'Ready', 'Waiting', 'Suspect', 'Dead', 'Consuming']);
  for (const { queue, ready, waiting, suspect, dead, busy, consumers } of rows) {
    const deadText = busy ? `${dead} + some being read` : (dead ?? 'no queue');
    // The broker counts AMQP consumers, and a process may have any number of those.
    table.push([printable(queue), ready, waiting, suspect ?? 'no queue', deadText, consumers > 0 ? 'yes' : 'no']);
  }
  return table.toString();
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
    unannotated > 0 && SOME_UNEXPLAINED,
  ]
    .filter(Boolean)
    .join('\n\n');
}

export function renderLetters(letters: readonly DeadLetter[], total: number): string {
  return [
    ...letters.map(renderLetter),
    total > letters.length && `These are the first ${letters.length} of ${counted(total)}; raise --limit for more.`,
    letters.some(({ explained }) => !explained) && SOME_UNEXPLAINED,
  ]
    .filter(Boolean)
    .join('\n\n');
}

function renderLetter(letter: DeadLetter): string {
  const { id, exchange, routingKey, deadAt, explained, attempts, handler, reason, stack, properties } = letter;
  const headers = Object.entries(properties.headers ?? {}).filter(
    ([name]) => name === HEADER.shed || !BOOKKEEPING.test(name),
  );
  const facts: Record<string, string | false | undefined> = {
    Id: id ?? '(none)',
    Published: `to ${exchange === '' ? 'the default exchange' : exchange} with key ${routingKey}`,
    Died: deadAt && `${deadAt.toISOString()} (${ageOf(deadAt)})`,
    Handler: handler,
    Attempts: attempts > 0 && (explained ? String(attempts) : `at least ${attempts}`),
    Reason: reason,
    Headers: headers.length > 0 && toJson(Object.fromEntries(headers)),
    Type: [properties.contentType, properties.contentEncoding].filter(Boolean).join(', '),
    Payload: renderPayload(letter),
  };
  const lines = Object.entries(facts).flatMap(([label, value]) =>
    value ? `${label.padEnd(LABEL_WIDTH)}${clipped(value)}` : [],
  );
  // Its first line is the reason.
  const frames = stack?.split('\n').slice(1) ?? [];
  const labelled = frames.map((frame, at) => (at === 0 ? 'Stack' : '').padEnd(LABEL_WIDTH) + clipped(frame.trim()));
  return [...lines, ...labelled].join('\n');
}

function renderPayload(letter: DeadLetter): string {
  const { text, bytes, problem } = payloadOf(letter);
  if (text !== undefined) return text || '(empty)';
  const hex = bytes.toString('hex', 0, MAX_BYTES_SHOWN) + (bytes.length > MAX_BYTES_SHOWN ? '…' : '');
  return `${bytes.length} bytes: ${hex}${problem ? ` (${problem})` : ''}`;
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
