import { createHash, randomUUID } from 'node:crypto';
import type { DeadLetter } from '../operate/dead-letter.js';
import { ReasonGroups } from '../operate/reason-groups.js';
import { LetterStore } from './letter-store.js';
import { timeSlicer } from './time-slicer.js';
import type { Problem, ScanState } from './protocol.js';
import { refusalFor } from './refusal.js';

export interface CauseName {
  /** The same in every scan, so that an address can name it. */
  readonly id: string;
  reason: string;
}

/** What is needed of every dead letter to count, group and select it. The rest is in the store. */
export interface Entry {
  readonly fingerprint: string;
  readonly cause: CauseName;
  readonly deadAt: number | undefined;
  /** It has been replayed or purged since the scan. */
  isGone: boolean;
}

export type ReadQueue = (
  onLetters: (letters: DeadLetter[]) => unknown,
  onProgress: (seen: number, total: number | undefined) => void,
) => Promise<unknown>;

export const MAX_SCAN_BYTES = 64 * 1024 * 1024;
/** About what an entry takes on the heap. */
const ENTRY_BYTES = 128;

/** One reading of a queue's dead letters, which can be looked at while it grows. */
export class Scan {
  readonly id = randomUUID();
  readonly startedAt = Date.now();
  readonly entries: Entry[] = [];
  readonly store: LetterStore;
  /** Never rejects. */
  readonly finished: Promise<void>;
  state: ScanState['state'] = 'reading';

  private readonly groups = new ReasonGroups();
  private readonly causes = new Map<string, CauseName>();
  private seen = 0;
  private total = 0;
  private gone = 0;
  private unlisted = 0;
  private problem: Problem | undefined;

  /** Past half of `maxBytes` it keeps no more bodies. Past all of it, dead letters are only counted. */
  constructor(
    read: ReadQueue,
    private readonly maxBytes = MAX_SCAN_BYTES,
  ) {
    this.store = new LetterStore(maxBytes / 2);
    const onProgress = (seen: number, total = 0): void => {
      this.seen = seen;
      this.total = total;
    };
    this.finished = read((letters) => this.add(letters), onProgress).then(
      () => void (this.state = 'done'),
      (error) => {
        this.state = 'failed';
        this.problem = refusalFor(error).problem;
      },
    );
  }

  get bytes(): number {
    return this.store.bytes + this.entries.length * ENTRY_BYTES;
  }

  describe(): Omit<ScanState, 'isCountComparable'> {
    const { id, state, seen, total, gone, unlisted, problem } = this;
    const listed = this.entries.length - gone;
    return {
      id,
      state,
      seen,
      total,
      listed,
      unlisted,
      problem,
      expected: total - gone,
      ageMs: Date.now() - this.startedAt,
    };
  }

  rowOf(fingerprint: string): number {
    return this.entries.findIndex((entry) => entry.fingerprint === fingerprint && !entry.isGone);
  }

  remove(rows: readonly number[]): void {
    for (const row of rows) this.entries[row]!.isGone = true;
    this.gone += rows.length;
  }

  private async add(letters: readonly DeadLetter[]): Promise<void> {
    const yieldIfDue = timeSlicer();
    let at = 0;
    while (at < letters.length && this.bytes < this.maxBytes) {
      for (const end = at + this.store.addBlock(letters, at); at < end; at++) {
        const letter = letters[at]!;
        const { fingerprint, deadAt } = letter;
        this.entries.push({ fingerprint, cause: this.causeOf(letter), deadAt: deadAt?.getTime(), isGone: false });
      }
      await yieldIfDue();
    }
    this.unlisted += letters.length - at;
  }

  private causeOf(letter: DeadLetter): CauseName {
    const { key, group } = this.groups.add(letter);
    const cause = this.causes.get(key) ?? {
      id: createHash('sha256').update(key).digest('hex').slice(0, 12),
      reason: '',
    };
    this.causes.set(key, cause);
    cause.reason = group.reason;
    return cause;
  }
}
