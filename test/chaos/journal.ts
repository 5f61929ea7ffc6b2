// A worker's record is a file of JSON lines. Each is handed to the kernel before the worker goes on, so SIGKILL
// loses none.
import { appendFileSync, openSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';

export interface RunEntry {
  readonly kind: 'succeeded' | 'failed' | 'killed';
  /** Milliseconds on the machine's monotonic clock. */
  readonly at: number;
  readonly queue: string;
  /** As the handler got it. */
  readonly body: unknown;
}

export interface MemoryEntry {
  readonly kind: 'memory';
  /** The heap and buffers, after a full collection. */
  readonly liveBytes: number;
  readonly residentBytes: number;
}

/** The steady queue held messages, and started and ended none, for this long. */
export interface StallEntry {
  readonly kind: 'stall';
  readonly ms: number;
  /** The part of it in which the process stood still for a trial. */
  readonly trialMs: number;
}

export type Entry = RunEntry | MemoryEntry | StallEntry;

/** Runs and samples have a file each, so that the size of the first shows progress. */
export class Journal {
  private readonly runs: number;
  private readonly samples: number;

  constructor(
    private readonly folder: string,
    private readonly worker: string,
  ) {
    this.runs = openSync(this.path('runs'), 'a');
    this.samples = openSync(this.path('samples'), 'a');
  }

  get progress(): number {
    return statSync(this.path('runs')).size;
  }

  write(entry: Entry): void {
    appendFileSync(
      entry.kind === 'memory' || entry.kind === 'stall' ? this.samples : this.runs,
      `${JSON.stringify(entry)}\n`,
    );
  }

  readRuns(): RunEntry[] {
    return this.read('runs');
  }

  readMemory(): MemoryEntry[] {
    return this.read<Entry>('samples').filter((entry) => entry.kind === 'memory');
  }

  readStalls(): StallEntry[] {
    return this.read<Entry>('samples').filter((entry) => entry.kind === 'stall');
  }

  /** Counts a failed run of a message, for all workers, unless it has had its share. */
  takeStumble(number: number, share: number): boolean {
    const tally = join(this.folder, `stumbles-${number}`);
    if ((statSync(tally, { throwIfNoEntry: false })?.size ?? 0) >= share) return false;
    appendFileSync(tally, '.');
    return true;
  }

  private read<T>(part: string): T[] {
    const lines = readFileSync(this.path(part), 'utf8').split('\n').slice(0, -1);
    return lines.map((line) => JSON.parse(line) as T);
  }

  private path(part: string): string {
    return join(this.folder, `${this.worker}.${part}.jsonl`);
  }
}
