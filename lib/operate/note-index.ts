import { decodeNotes, encodeNotes, NOTES_PER_MESSAGE } from '../notes/note.js';
import type { Note } from '../notes/note.js';
import { notesName } from '../wire/format.js';
import { unlessForbidden } from './operation-error.js';
import { QueueReader } from './queue-reader.js';
import type { Receipt } from './queue-reader.js';
import type { Session } from './session.js';

/** The broker's time of death is in whole seconds, by another clock. */
const SAME_TIME_MS = 3_000;
/** A note of this age without a dead letter will never get one. */
const ORPHAN_AGE_MS = 3_600_000;
/** Well under the broker's consumer time-out. */
const MAX_HOLD_MS = 600_000;

/**
 * Joins notes to dead letters. Both come in much the same order, so notes are read only as far as is needed, and the
 * first dead letters do not wait for the last notes.
 */
export class NoteIndex {
  private readonly unclaimed = new Map<string, Note[]>();
  private readonly messages: { readonly receipt: Receipt; readonly notes: readonly Note[] }[] = [];
  private readonly discarded = new Set<Note>();
  /** One string for all notes with the same frames. */
  private readonly frames = new Map<string | undefined, string | undefined>();

  private constructor(
    private readonly session: Session,
    private reader: QueueReader | undefined,
  ) {}

  /** Without a notes queue, or without access to it, the index is empty. */
  static async open(session: Session): Promise<NoteIndex> {
    const { broker, queue } = session;
    const counts = await broker.counts(notesName(queue)).catch(unlessForbidden);
    const reader = counts && (await QueueReader.open(broker.connection, notesName(queue)));
    return new NoteIndex(session, reader);
  }

  get isEmpty(): boolean {
    return this.unclaimed.size === 0 && !this.hasMore;
  }

  /** A slow replay outlasts the time for which the broker lets notes be held, and goes on with a new index. */
  get isStale(): boolean {
    return this.reader !== undefined && (!this.reader.isOpen || this.reader.heldForMs > MAX_HOLD_MS);
  }

  private get hasMore(): boolean {
    return this.reader !== undefined && this.reader.seen < this.reader.total;
  }

  /** Each note is given once. Equal messages share a key, and get the note that is nearest in time. */
  async claim(key: string, deadAt: Date | undefined): Promise<Note | undefined> {
    const distance = ({ at }: Note): number => (deadAt ? Math.abs(at - deadAt.getTime()) : 0);
    for (;;) {
      const notes = this.unclaimed.get(key) ?? [];
      const note =
        notes.find((candidate) => distance(candidate) <= SAME_TIME_MS) ??
        (this.hasMore || notes.length === 0 ? undefined : notes.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
      if (note) notes.splice(notes.indexOf(note), 1);
      if (note && notes.length === 0) this.unclaimed.delete(key);
      if (note || !this.hasMore) return note;
      await this.readMore();
    }
  }

  /** Call it when the note's dead letter has left the queue. `close` then deletes the note. */
  discard(note: Note | undefined): void {
    if (note) this.discarded.add(note);
  }

  /** Call it once every dead letter has claimed its note. The rest speak of messages that were removed by other means. */
  async discardOrphans(): Promise<void> {
    while (this.hasMore) await this.readMore();
    const limit = Date.now() - ORPHAN_AGE_MS;
    for (const notes of this.unclaimed.values()) for (const note of notes) if (note.at < limit) this.discard(note);
  }

  /** Deletes the discarded notes, and puts back the rest. Never rejects: a note that stays does no harm. */
  async close(): Promise<void> {
    await this.deleteDiscarded().catch(() => undefined);
    await this.reader?.close();
  }

  /** Notes that share a message with a discarded one are written again first. */
  private async deleteDiscarded(): Promise<void> {
    const { reader, discarded } = this;
    if (!reader?.isOpen || discarded.size === 0) return;
    const touched = this.messages.filter(({ notes }) => notes.some((note) => discarded.has(note)));
    const rest = touched.flatMap(({ notes }) => notes.filter((note) => !discarded.has(note)));
    const isRewritten = await this.write(rest).then(
      () => true,
      () => false,
    );
    const gone = touched.filter(({ notes }) => isRewritten || notes.every((note) => discarded.has(note)));
    await reader.remove(gone.map(({ receipt }) => receipt));
  }

  private async write(notes: Note[]): Promise<void> {
    while (notes.length > 0) {
      const sender = await this.session.sender();
      if (sender.link.blockedBy !== undefined) throw new Error('The broker takes no messages now');
      await sender.send(encodeNotes(this.session.queue, notes.splice(0, NOTES_PER_MESSAGE)), { exempt: true });
    }
  }

  private async readMore(): Promise<void> {
    this.session.signal.throwIfAborted();
    const page = await this.reader?.nextPage().catch(unlessForbidden);
    if (!page) this.reader = undefined;
    for (const { message, receipt } of page ?? []) {
      const notes = (decodeNotes(message) ?? []).map((note) => ({ ...note, frames: this.shared(note.frames) }));
      this.messages.push({ receipt, notes });
      for (const note of notes) {
        const sameKey = this.unclaimed.get(note.key);
        if (sameKey) sameKey.push(note);
        else this.unclaimed.set(note.key, [note]);
      }
    }
  }

  private shared(frames: string | undefined): string | undefined {
    if (!this.frames.has(frames)) this.frames.set(frames, frames);
    return this.frames.get(frames);
  }
}
