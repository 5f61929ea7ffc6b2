import { TextDecoder } from 'node:util';
import { reasonOf } from '../common/reason.js';
import { encodeNotes, NOTES_PER_MESSAGE } from '../notes/note.js';
import type { Note } from '../notes/note.js';
import { notesQueue, sendToSideQueue } from '../notes/side-queues.js';
import type { Sender } from '../publish/sender.js';
import { parseLine } from './export-format.js';
import { OperationError, withDoneCount } from './operation-error.js';
import type { ImportOptions } from './options.js';
import type { Session } from './session.js';

/** The lines of an export, or its bytes in pieces of any size, as a file's read stream gives them. */
export type ImportSource = Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

export interface ImportResult {
  readonly read: number;
  readonly imported: number;
}

type Entry = ReturnType<typeof parseLine>;

const STEP_BYTES = 16 * 1024 * 1024;
const UTF8 = new TextDecoder('utf-8', { fatal: true });

export async function importLines(
  session: Session,
  source: ImportSource,
  options: ImportOptions,
): Promise<ImportResult> {
  const counts = { read: 0, imported: 0 };
  const forEachStep = async (send?: (step: Entry[]) => Promise<void>): Promise<void> => {
    for await (const step of stepsOf(source, session.deadQueue)) {
      session.signal.throwIfAborted();
      counts.read += step.length;
      await send?.(step);
      options.onProgress?.(counts.read, undefined);
    }
  };
  if (options.dryRun) {
    await session.requireDeadQueue();
    await forEachStep();
    return counts;
  }
  await session.lock('writer');
  const sender = await session.sender();
  const sendStep = async (step: Entry[]): Promise<void> => {
    const sends = step.map(({ message }) => sender.send(message, { exempt: true }));
    const outcomes = await Promise.allSettled(sends);
    const arrived = step.filter((_, at) => outcomes[at]?.status === 'fulfilled');
    const notes = arrived.flatMap(({ note }) => note ?? []);
    counts.imported += arrived.length;
    // An account that may not use the notes queue loses only the notes.
    if (notes.length > 0) await sendNotes(session, sender, notes).catch(() => undefined);
    await Promise.all(sends);
  };
  await withDoneCount(forEachStep(sendStep), 'imported', () => counts.imported);
  return counts;
}

function sendNotes({ queue, broker }: Session, sender: Sender, notes: readonly Note[]): Promise<void> {
  return sendToSideQueue(sender, encodeNotes(queue, notes), notesQueue(queue), broker.declarer);
}

async function* stepsOf(source: ImportSource, deadQueue: string): AsyncGenerator<Entry[]> {
  let step: Entry[] = [];
  let bytes = 0;
  let number = 0;
  for await (const line of linesOf(source)) {
    number++;
    try {
      const json = textOf(line);
      if (json !== '') step.push(parseLine(json, deadQueue));
    } catch (cause) {
      const problem = reasonOf((cause as Error).message);
      const hint = cause instanceof SyntaxError ? '; each line must be one whole JSON object' : '';
      throw new OperationError('invalid', `Line ${number} cannot be imported: ${problem}${hint}`, { cause });
    }
    bytes += line.length;
    if (step.length < NOTES_PER_MESSAGE && bytes < STEP_BYTES) continue;
    yield step;
    [step, bytes] = [[], 0];
  }
  yield step;
}

async function* linesOf(source: ImportSource): AsyncGenerator<string | Buffer> {
  // Latin-1 keeps each byte as it is.
  let rest = '';
  let endedWithReturn = false;
  for await (const piece of source) {
    if (typeof piece === 'string') {
      yield piece;
      continue;
    }
    const text = Buffer.from(piece).toString('latin1');
    const parts = text.slice(endedWithReturn && text.startsWith('\n') ? 1 : 0).split(/\r\n?|\n/);
    endedWithReturn = text.endsWith('\r');
    parts[0] = rest + parts[0];
    rest = parts.pop() ?? '';
    for (const part of parts) yield Buffer.from(part, 'latin1');
  }
  yield Buffer.from(rest, 'latin1');
}

function textOf(line: string | Buffer): string {
  try {
    // `trim` also drops a byte-order mark.
    const text = (typeof line === 'string' ? line : UTF8.decode(line)).trim();
    // JSON has no NUL, and UTF-16 has one in each ASCII character.
    if (!text.includes('\0')) return text;
  } catch {
    // Said below.
  }
  throw new TypeError('it is not UTF-8; save the file as UTF-8');
}
