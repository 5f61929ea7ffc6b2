import type { DeadLetter } from '../operate/dead-letter.js';
import type { Backend, WatchedQueue } from './backend.js';
import type { StoredLetter } from './letter-store.js';
import { detailView, rowView } from './letter-view.js';
import { causesOf, rowsMatching } from './listing.js';
import type { Filter, LetterDetail, LetterRow, Listing, Reads, Selection } from './protocol.js';
import { Refusal } from './refusal.js';
import { Scan } from './scan.js';
import { Search } from './search.js';

const PAGE_SIZE = 50;
const MAX_SHOWN_ROWS = 1_000;
const MAX_SEARCHES = 16;
/** Longer than a count takes to get from the broker to a page. */
const COUNT_LAG_MS = 5_000;

/** The latest scan of one queue's dead letters, which all viewers share. Listing it never touches the queue. */
export class QueueView {
  /** When it was last looked at. */
  usedAt = Date.now();

  private scan: Scan | undefined;
  private searches = new Map<string, Search>();
  private shown: { scan?: Scan; rows: Map<number, LetterRow> } = { rows: new Map() };
  private holders = 0;
  private releasedAt = 0;
  private lastWork: Promise<unknown> = Promise.resolve();

  constructor(
    readonly backend: Backend,
    readonly queue: WatchedQueue,
    private readonly closing: AbortSignal,
    private readonly maxBytes?: number,
  ) {}

  get bytes(): number {
    return this.scan?.bytes ?? 0;
  }

  /** This console is reading or changing the queue, so the broker's count leaves out what it holds. */
  get isHolding(): boolean {
    return this.holders > 0;
  }

  get isScanning(): boolean {
    return this.scan?.state === 'reading';
  }

  get expected(): number {
    return this.scan?.describe().expected ?? 0;
  }

  /** Whether a viewer that wants any scan, or a newer one than `replaces`, needs one started. */
  needsScan(replaces: string | undefined): boolean {
    const { id, state, listed } = this.scan?.describe() ?? {};
    return !this.isHolding && (!listed || state === 'failed' || id === replaces);
  }

  rescan(): void {
    if (this.closing.aborted) return;
    this.searches = new Map();
    this.scan = new Scan((onLetters, onProgress) => this.read(onLetters, { onProgress }), this.maxBytes);
  }

  /** Runs work on the dead-letter queue after any that this console began earlier. */
  hold<T>(work: () => Promise<T>): Promise<T> {
    this.holders++;
    const result = this.lastWork.then(work).finally(() => {
      this.holders--;
      this.releasedAt = Date.now();
    });
    this.lastWork = result.catch(() => undefined);
    return result;
  }

  async list({ filter = {}, page = 1, newestFirst }: Reads['letters'][0]): Promise<Listing> {
    const scan = this.require();
    // Taken first: a scan that ends during the search must not pass its partial result off as whole.
    const state = {
      ...scan.describe(),
      isCountComparable: !this.isHolding && Date.now() - this.releasedAt > COUNT_LAG_MS,
    };
    const search = await this.search(filter);
    const causes = causesOf(scan, rowsMatching(scan, { age: filter.age }, search), filter.cause);
    const matching = rowsMatching(scan, filter, search);
    matching.sort((a, b) => (scan.entries[a]!.deadAt ?? 0) - (scan.entries[b]!.deadAt ?? 0));
    if (newestFirst) matching.reverse();

    const shown = Math.max(1, Math.min(page, Math.ceil(matching.length / PAGE_SIZE)));
    const rows = await this.rowsOf(scan, matching.slice((shown - 1) * PAGE_SIZE, shown * PAGE_SIZE));
    const unsearched = search?.unsearched ?? 0;
    return { scan: state, ...causes, matched: matching.length, unsearched, page: shown, pageSize: PAGE_SIZE, rows };
  }

  async show(fingerprint: string): Promise<LetterDetail> {
    const scan = this.require();
    if (scan.rowOf(fingerprint) < 0) await scan.finished;
    const row = scan.rowOf(fingerprint);
    const stored = await this.stored(scan, row);
    if (!stored.omittedBytes) return detailView(scan.id, row, stored);
    let whole: DeadLetter | undefined;
    await this.read(([found]) => (whole ??= found), { fingerprints: [fingerprint] });
    if (!whole) throw noSuchLetter();
    return detailView(scan.id, row, whole);
  }

  async searchQueue(filter: Filter): Promise<void> {
    await this.require().finished;
    const search = await this.search(filter);
    if (search?.unsearched) await search.complete((onLetters) => this.read(onLetters, {}));
  }

  /** The rows that a selection names, provided that they are the ones that the user saw. */
  async resolve({ scan: id, rows: given, filter = {}, count }: Selection): Promise<{ scan: Scan; rows: number[] }> {
    const scan = this.require(id);
    const search = await this.search(filter);
    const rows = given
      ? [...new Set(given)].filter((row) => scan.entries[row]?.isGone === false)
      : rowsMatching(scan, filter, search);
    if (scan !== this.scan || scan.state !== 'done' || rows.length !== count) throw listChanged();
    return { scan, rows };
  }

  async stored(scan: Scan, row: number): Promise<StoredLetter> {
    if (scan.entries[row]?.isGone === false) for await (const [, letter] of scan.store.read([row])) return letter;
    throw noSuchLetter();
  }

  /** The latest scan, which must be `id` if that is given. */
  require(id?: string): Scan {
    if (!this.scan) throw new Refusal(409, 'This list has expired', 'Try again to read the queue anew.');
    if (id !== undefined && id !== this.scan.id) throw listChanged();
    return this.scan;
  }

  /** Remembered, since a page asks for the same rows at every poll, and a preview may mean inflating a body. */
  private async rowsOf(scan: Scan, wanted: readonly number[]): Promise<LetterRow[]> {
    if (this.shown.scan !== scan || this.shown.rows.size > MAX_SHOWN_ROWS) this.shown = { scan, rows: new Map() };
    const { rows } = this.shown;
    for await (const [row, letter] of scan.store.read(wanted.filter((row) => !rows.has(row)))) {
      rows.set(row, rowView(row, letter));
    }
    return wanted.map((row) => rows.get(row)!);
  }

  private read(
    onLetters: (letters: DeadLetter[]) => unknown,
    options: Parameters<Backend['deadLetters']['scan']>[2],
  ): Promise<unknown> {
    if (this.isHolding) {
      throw new Refusal(409, 'The queue is busy', 'This needs the queue itself, which the console is working on.');
    }
    const { name, from } = this.queue;
    return this.hold(() => this.backend.deadLetters.scan(name, onLetters, { ...options, from, signal: this.closing }));
  }

  private async search(filter: Filter): Promise<Search | undefined> {
    if (!filter.search && !filter.routingKey) return undefined;
    const key = JSON.stringify([filter.search, filter.routingKey]);
    const search = this.searches.get(key) ?? new Search(this.require(), filter);
    this.searches.delete(key);
    this.searches.set(key, search);
    if (this.searches.size > MAX_SEARCHES) this.searches.delete(this.searches.keys().next().value!);
    await search.catchUp();
    return search;
  }
}

export function listChanged(): Refusal {
  return new Refusal(409, 'The list has changed since you saw it', 'Nothing was touched. Look it over, and try again.');
}

function noSuchLetter(): Refusal {
  const detail = 'It has been replayed or purged, or it failed after the queue was last read.';
  return new Refusal(404, 'This message is not among the dead letters', detail);
}
