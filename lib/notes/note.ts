// A note says why a message was dead-lettered. See docs/stored-format.md.
import { createHash } from 'node:crypto';
import { causesOf } from '../common/causes.js';
import { printable } from '../common/reason.js';
import { isRecord } from '../common/schema.js';
import { notesName } from '../wire/format.js';
import { stringifyJson } from '../wire/json.js';
import { NO_HEADERS, PERSISTENT } from '../wire/message.js';
import type { Message, Outgoing } from '../wire/message.js';

export interface Note {
  /** See `noteKeyOf`. */
  readonly key: string;
  readonly reason: string;
  /** The `at` lines of the error's stack. The reason holds the rest. */
  readonly frames: string | undefined;
  readonly handler: string | undefined;
  readonly attempts: number;
  /** Milliseconds since 1970. */
  readonly at: number;
}

export const NOTES_PER_MESSAGE = 200;

const NOTES_TYPE = 'warren.notes';
const MAX_CAUSES = 3;
const MAX_FRAMES = 12;
const MAX_FRAME_LENGTH = 300;
/** What the broker and this library add, change or strip on a message's way to the dead letters. */
const VOLATILE_HEADER = /^(B?CC|timestamp_in_ms|x-(warren-.*|death|(first|last)-death-.*|(delivery|acquired)-count))$/;

/** The same for a delivery and for the dead letter that it becomes, whether by a reject or by a copy. */
export function noteKeyOf({ content, properties }: Pick<Message, 'content' | 'properties'>): string {
  const { messageId, correlationId, type, headers = NO_HEADERS } = properties;
  const names = Object.keys(headers).filter((name) => !VOLATILE_HEADER.test(name));
  const identity = [messageId, correlationId, type, names.sort().map((name) => [name, headers[name]])];
  return createHash('sha256').update(stringifyJson(identity)).update(content).digest('base64url').slice(0, 22);
}

/** Where an error and its causes were thrown, printable and of bounded length. */
export function framesOf(error: unknown): string | undefined {
  const stacks = causesOf(error)
    .slice(0, MAX_CAUSES)
    .map((cause) => (cause as { stack?: unknown } | null | undefined)?.stack)
    .map((stack) => (typeof stack === 'string' && stack.match(/^ {4}at .*/gm)) || [])
    .filter((frames) => frames.length > 0)
    .map((frames) => frames.slice(0, MAX_FRAMES).map((frame) => printable(frame).slice(0, MAX_FRAME_LENGTH)));
  return stacks.map((frames) => frames.join('\n')).join('\n  caused by an error thrown\n') || undefined;
}

/** One message for the notes queue of `queue`. Notes with the same frames share them. */
export function encodeNotes(queue: string, notes: readonly Note[]): Outgoing {
  const stacks = [...new Set(notes.flatMap(({ frames }) => frames ?? []))];
  const entries = notes.map(({ frames, ...note }) => ({ ...note, stack: frames && stacks.indexOf(frames) }));
  return {
    exchange: '',
    routingKey: notesName(queue),
    type: NOTES_TYPE,
    contentType: 'application/json',
    deliveryMode: PERSISTENT,
    mandatory: true,
    body: Buffer.from(JSON.stringify({ stacks, notes: entries })),
  };
}

/** Undefined for a message that `encodeNotes` did not make. */
export function decodeNotes({ content, properties }: Pick<Message, 'content' | 'properties'>): Note[] | undefined {
  if (properties.type !== NOTES_TYPE) return undefined;
  try {
    const { stacks, notes } = JSON.parse(content.toString()) as { stacks: unknown[]; notes: unknown[] };
    return notes
      .filter(isRecord)
      .map(({ key, reason, stack, handler, attempts, at }) => ({
        key,
        reason,
        frames: stacks[Number(stack)],
        handler,
        attempts,
        at,
      }))
      .filter(isNote);
  } catch {
    return undefined;
  }
}

export function isNote(note: Record<keyof Note, unknown>): note is Note {
  const { key, reason, frames = '', handler = '', attempts, at } = note;
  return (
    [key, reason, frames, handler].every((text) => typeof text === 'string') &&
    [attempts, at].every(Number.isSafeInteger)
  );
}
