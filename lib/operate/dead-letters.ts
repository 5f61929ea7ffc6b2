import type { Driver } from '../broker/driver.js';
import type { Rule } from '../common/schema.js';
import type { DeadLetter } from './dead-letter.js';
import { lineOf } from './export-format.js';
import { importLines } from './import.js';
import type { ImportResult, ImportSource } from './import.js';
import { OperationError, withDoneCount } from './operation-error.js';
import { checkOptions, filterSchema, importSchema, mendSchema, purgeSchema, replaySchema } from './options.js';
import type { DeadLetterFilter, DeadLetterWork, ImportOptions, MendOptions } from './options.js';
import type { PurgeOptions, ReplayOptions, StatusOptions } from './options.js';
import { withPayload } from './payload.js';
import { ReasonGroups } from './reason-groups.js';
import type { DeadLetterGroup } from './reason-groups.js';
import { Replay } from './replay.js';
import type { ReplayResult } from './replay.js';
import { Selection } from './selection.js';
import { Session } from './session.js';
import type { SessionSettings } from './session.js';
import { StatusMonitor } from './status.js';
import type { QueueStatus } from './status.js';

export type { QueueStatus };

export interface ScanResult {
  /** Dead letters that met the filter, up to its limit. */
  readonly total: number;
  /** Messages in the same dead-letter queue that did not fail in this queue. */
  readonly others: number;
}

export interface DeadLetterList extends ScanResult {
  /** The largest first. */
  readonly groups: readonly DeadLetterGroup[];
  /** How many of `total` have no known last error, on the message or in a note. */
  readonly unannotated: number;
}

const DEFAULT_SHOWN = 10;
const WRITE_LENGTH = 256 * 1024;

/**
 * What an operator does with dead letters. `queue` is always the queue that they failed in. Wrong options are a
 * `TypeError`, and any other failure is an `OperationError`.
 */
export class DeadLetters {
  private readonly running = new Map<Session, Promise<unknown>>();

  constructor(
    private readonly driver: Driver,
    private readonly settings: SessionSettings,
  ) {}

  status(queue: string, options: StatusOptions = {}): Promise<QueueStatus> {
    const monitor = this.monitor();
    return monitor.status(queue, options).finally(() => monitor.close());
  }

  /** For many calls of `status` on one connection. Close it when done. */
  monitor(): StatusMonitor {
    return new StatusMonitor(this.driver, this.settings);
  }

  /** Gives `onLetters` the matches as they are read, and waits for it. Leaves them in the queue. */
  scan(
    queue: string,
    onLetters: (letters: DeadLetter[]) => unknown,
    filter: DeadLetterFilter = {},
  ): Promise<ScanResult> {
    return this.operate(queue, filter, filterSchema, async (session) => {
      const selection = await Selection.open(session, filter);
      for await (const letters of selection.look()) await onLetters(letters);
      return { total: selection.matched, others: selection.others };
    });
  }

  /** Groups them by reason. */
  async list(queue: string, filter: DeadLetterFilter = {}): Promise<DeadLetterList> {
    const groups = new ReasonGroups();
    let unannotated = 0;
    const add = (letter: DeadLetter): void => {
      groups.add(letter);
      if (!letter.explained) unannotated++;
    };
    const { total, others } = await this.scan(queue, (letters) => letters.forEach(add), filter);
    return { total, groups: groups.largestFirst(), unannotated, others };
  }

  /** The first `limit` that match, by default 10, and how many match in all. */
  show(queue: string, filter: DeadLetterFilter = {}): Promise<{ total: number; messages: DeadLetter[] }> {
    return this.operate(queue, filter, filterSchema, async (session) => {
      const selection = await Selection.open(session, { ...filter, limit: filter.limit ?? DEFAULT_SHOWN });
      const messages: DeadLetter[] = [];
      for await (const letters of selection.look()) messages.push(...letters);
      return { total: selection.matched + selection.beyondLimit, messages };
    });
  }

  /** Sends them to `queue` alone, with a fresh retry budget. Those that fail again meanwhile are not taken twice. */
  replay(queue: string, options: ReplayOptions = {}): Promise<ReplayResult> {
    return this.operate(queue, options, replaySchema, async (session) => {
      await session.requireQueue();
      const selection = await Selection.open(session, options);
      if (options.dryRun) return { matched: await selection.count(), replayed: 0, problems: [] };
      const replay = new Replay(session, selection, await session.sender(), options);
      return withDoneCount(replay.run(), 'replayed', () => selection.removed);
    });
  }

  /** Replays one dead letter with another payload. The original goes only once the broker has confirmed the new one. */
  async mend(queue: string, fingerprint: string, payload: string | Buffer, options: MendOptions = {}): Promise<void> {
    if (typeof payload !== 'string' && !Buffer.isBuffer(payload)) {
      throw new TypeError('payload must be a string or a Buffer; pass an object through JSON.stringify');
    }
    const { matched, problems } = await this.operate(queue, options, mendSchema, async (session) => {
      await session.requireQueue();
      const filter = { ...options, fingerprints: [fingerprint] };
      const selection = await Selection.open(session, filter);
      const mend = (letter: DeadLetter): DeadLetter => ({ ...letter, ...withPayload(letter.properties, payload) });
      // Once it has been moved, a failure to read on to the end must not pass for a failure to mend.
      return new Replay(session, selection, await session.sender(), filter, mend).run().catch((error: unknown) => {
        if (selection.removed === 0) throw error;
        return { matched: 1, problems: [] };
      });
    });
    if (matched === 0) throw new OperationError('no-match', 'That dead letter is no longer in the queue');
    if (problems.length > 0) throw new OperationError('invalid', problems.join('. '));
  }

  /** Deletes them for good. */
  purge(queue: string, options: PurgeOptions = {}): Promise<{ matched: number; purged: number }> {
    return this.operate(queue, options, purgeSchema, async (session) => {
      const selection = await Selection.open(session, options);
      if (options.dryRun) return { matched: await selection.count(), purged: 0 };
      const removeAll = async (): Promise<void> => {
        for await (const matches of selection.take()) {
          await selection.remove(matches);
          options.onPurged?.(selection.removed);
        }
      };
      await withDoneCount(removeAll(), 'purged', () => selection.removed);
      return { matched: selection.matched, purged: selection.removed };
    });
  }

  /** Gives `write` JSON Lines, several at a time, and waits for it. They are whole only if this resolves. */
  async export(
    queue: string,
    write: (lines: string) => unknown,
    filter: DeadLetterFilter = {},
  ): Promise<{ exported: number }> {
    const writeAll = async (letters: DeadLetter[]): Promise<void> => {
      let lines = '';
      for (const [at, letter] of letters.entries()) {
        lines += lineOf(letter);
        if (lines.length < WRITE_LENGTH && at < letters.length - 1) continue;
        await write(lines);
        lines = '';
      }
    };
    return { exported: (await this.scan(queue, writeAll, filter)).total };
  }

  /** Adds an export to the dead letters. It stops at a bad line, so check them all with `dryRun` first. */
  import(queue: string, source: ImportSource, options: ImportOptions = {}): Promise<ImportResult> {
    // Taken at once, since `readline` drops the lines that come before it is iterated.
    const iterator =
      Symbol.asyncIterator in Object(source) && (source as AsyncIterable<string>)[Symbol.asyncIterator]();
    const pieces = iterator ? { [Symbol.asyncIterator]: () => iterator } : source;
    return this.operate(queue, options, importSchema, (session) => importLines(session, pieces, options));
  }

  /** Interrupts what is running, and waits until it has put back what it holds. */
  protected async interrupt(): Promise<void> {
    for (const session of this.running.keys()) session.stop();
    await Promise.allSettled(this.running.values());
  }

  private async operate<T>(
    queue: string,
    options: DeadLetterWork,
    schema: Readonly<Record<string, Rule>>,
    work: (session: Session) => Promise<T>,
  ): Promise<T> {
    checkOptions(queue, options, schema);
    const session = new Session(this.driver, this.settings, queue, options);
    const result = session.run(work).finally(() => this.running.delete(session));
    this.running.set(session, result);
    return result;
  }
}
