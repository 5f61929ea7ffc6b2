import { show } from '../common/schema.js';
import { noteKeyOf } from '../notes/note.js';
import type { Note } from '../notes/note.js';
import { deadLetterOf, failureOf } from './dead-letter.js';
import type { DeadLetter } from './dead-letter.js';
import { matcherFor } from './filter.js';
import { LimitGuard } from './limit-guard.js';
import { isProbe } from './limit-probe.js';
import { NoteIndex } from './note-index.js';
import { OperationError } from './operation-error.js';
import type { DeadLetterFilter } from './options.js';
import { QueueReader } from './queue-reader.js';
import type { Delivery } from './queue-reader.js';
import type { Session } from './session.js';

export interface Match extends Delivery {
  readonly letter: DeadLetter;
  readonly note: Note | undefined;
}

/** The dead letters of one queue that meet a filter, with their notes. It can be gone through once. */
export class Selection {
  /** So far, and no more than the limit. */
  matched = 0;
  /** Matches past the limit. */
  beyondLimit = 0;
  /** Messages that did not fail in this queue, where several share one dead-letter queue. */
  others = 0;
  removed = 0;

  /** Read, but not yet removed or passed to `LimitGuard.keep`. */
  private readonly undecided = new Set<Delivery>();
  private readonly isWanted: (letter: DeadLetter) => boolean;

  private constructor(
    readonly reader: QueueReader,
    private readonly guard: LimitGuard | undefined,
    private notes: NoteIndex,
    private readonly session: Session,
    private readonly filter: DeadLetterFilter,
  ) {
    this.isWanted = matcherFor(filter);
  }

  static async open(session: Session, filter: DeadLetterFilter): Promise<Selection> {
    await session.lock('reader');
    const reader = await QueueReader.open(session.broker.connection, session.deadQueue);
    const guard = reader.total > 0 ? await LimitGuard.open(session, filter.force ?? false) : undefined;
    const notes = await NoteIndex.open(session);
    const selection = new Selection(reader, guard, notes, session, filter);
    session.onClose(() => selection.notes.close());
    session.onClose(() => reader.close());
    session.onClose(() => selection.keepTheRest());
    return selection;
  }

  /** Holding a message puts it at risk, so a slow operation should wait between pages, not within one. */
  get isCopying(): boolean {
    return this.guard?.isCopying ?? false;
  }

  /** Yields the matches of each page, and leaves them in the queue. */
  async *look(): AsyncGenerator<DeadLetter[]> {
    for await (const matches of this.pages(true, () => undefined)) yield matches.map(({ letter }) => letter);
  }

  /** Yields the matches of each page. Those that have not been removed by the next page stay in the queue. */
  take(pageSize: () => number | undefined = () => undefined): AsyncGenerator<Match[]> {
    return this.pages(false, pageSize);
  }

  async count(): Promise<number> {
    let count = 0;
    for await (const letters of this.look()) count += letters.length;
    return count;
  }

  /** Deletes them and their notes. */
  async remove(matches: readonly Match[]): Promise<void> {
    await this.reader.remove(matches.map(({ receipt }) => receipt));
    this.removed += matches.length;
    for (const match of matches) {
      this.undecided.delete(match);
      this.notes.discard(match.note);
    }
  }

  /** It reads on past the limit, since only a whole pass through a quorum queue keeps its order. */
  private async *pages(isReadOnly: boolean, pageSize: () => number | undefined): AsyncGenerator<Match[]> {
    const { reader, guard, session } = this;
    for (;;) {
      session.signal.throwIfAborted();
      this.filter.onProgress?.(reader.seen, reader.total);
      if (this.notes.isStale && reader.isOpen)
        this.notes = await this.notes.close().then(() => NoteIndex.open(session));
      const page = await this.nextPage(Math.min(pageSize() ?? Infinity, guard?.window ?? Infinity));
      if (!page) break;
      if (isReadOnly) await this.keep(page);
      const matches = await this.matchesIn(page);
      if (!isReadOnly) await this.keepAllBut(matches);
      if (matches.length > 0) yield matches;
      await this.keep([...this.undecided]);
    }
    if (reader.fellShort) {
      const problem = `Some messages of ${show(session.deadQueue)} expired or went to another reader meanwhile`;
      throw new OperationError('busy', `${problem}, so the result is not whole; try again`);
    }
    if (this.removed > 0) await this.notes.discardOrphans();
    await guard?.finish(reader);
  }

  /** Undefined at the end. */
  private async nextPage(atMost?: number): Promise<Delivery[] | undefined> {
    const deliveries = await this.reader.nextPage(atMost);
    const page = deliveries.filter(({ message }) => !isProbe(message));
    for (const delivery of page) this.undecided.add(delivery);
    await this.reader.remove(deliveries.flatMap(({ message, receipt }) => (isProbe(message) ? receipt : [])));
    return deliveries.length > 0 ? page : undefined;
  }

  private async matchesIn(page: readonly Delivery[]): Promise<Match[]> {
    const { queue } = this.session;
    const { limit = Infinity, from } = this.filter;
    // A message that names no queue counts as this queue's, unless the dead-letter queue may be shared.
    const defaultQueue = from === undefined ? queue : undefined;
    const matches: Match[] = [];
    for (const delivery of page) {
      const { message } = delivery;
      const failure = failureOf(message, queue);
      if ((failure.queue ?? defaultQueue) !== queue) {
        this.others++;
        continue;
      }
      const key = noteKeyOf(message);
      const note = failure.mayHaveNote && !this.notes.isEmpty ? await this.notes.claim(key, failure.deadAt) : undefined;
      const letter = deadLetterOf(message, key, failure, note);
      if (!this.isWanted(letter)) continue;
      if (this.matched + matches.length >= limit) this.beyondLimit++;
      else matches.push(Object.assign(delivery, { letter, note }));
    }
    this.matched += matches.length;
    return matches;
  }

  private keepAllBut(matches: readonly Delivery[]): Promise<void> {
    const taken = new Set(matches);
    return this.keep([...this.undecided].filter((delivery) => !taken.has(delivery)));
  }

  private async keep(deliveries: readonly Delivery[]): Promise<void> {
    for (const delivery of deliveries) this.undecided.delete(delivery);
    await this.guard?.keep(this.reader, deliveries);
  }

  /** For an operation that ends early. */
  private async keepTheRest(): Promise<void> {
    await this.keep([...this.undecided]);
    while (this.isCopying && this.reader.hasBacklog) await this.keep((await this.nextPage()) ?? []);
  }
}
