import type { Driver } from '../broker/driver.js';
import { reasonOf } from '../common/reason.js';
import type { Rule } from '../common/schema.js';
import { suspectName } from '../wire/format.js';
import type { Outgoing } from '../wire/message.js';
import type { DeadLetter } from './dead-letter.js';
import { messageFrom, recordOf, toJson } from './export-format.js';
import { checkOptions, filterSchema, importSchema, purgeSchema, replaySchema, sourceSchema } from './options.js';
import type { DeadLetterFilter, DeadLetterSource, DeadLetterWork } from './options.js';
import type { ImportOptions, PurgeOptions, ReplayOptions } from './options.js';
import { ReasonGroups } from './reason-groups.js';
import type { DeadLetterGroup } from './reason-groups.js';
import { Replay } from './replay.js';
import type { ReplayResult } from './replay.js';
import { Selection } from './selection.js';
import { Visit } from './visit.js';
import type { VisitSettings } from './visit.js';

export interface DeadLetterList {
  readonly total: number;
  /** The largest first. */
  readonly groups: readonly DeadLetterGroup[];
  /** How many of `total` do not carry their last error. */
  readonly unannotated: number;
  /** Messages in the same dead-letter queue that did not fail in this queue. */
  readonly others: number;
}

/** Counts of messages that are ready. AMQP does not tell how many a consumer holds. */
export interface QueueStatus {
  readonly ready: number;
  readonly consumers: number;
  /** Null where there is no such queue. For an ordered queue, the one record of its trials counts here. */
  readonly suspect: number | null;
  readonly dead: number | null;
}

const DEFAULT_SHOWN = 10;
const IMPORT_STEP = 500;
const IMPORT_STEP_BYTES = 16 * 1024 * 1024;

/** What an operator does with dead letters. `queue` is always the queue that they failed in. */
export class DeadLetters {
  private readonly running = new Map<Visit, Promise<unknown>>();

  constructor(
    private readonly driver: Driver,
    private readonly settings: VisitSettings,
  ) {}

  status(queue: string, source: DeadLetterSource = {}): Promise<QueueStatus> {
    return this.operate(queue, source, sourceSchema, async (visit) => {
      const { messageCount, consumerCount } = await visit.require(queue);
      // Not read to tell a suspect from a record: that would count as an interruption of the suspect.
      const suspect = (await visit.counts(suspectName(queue)))?.messageCount ?? null;
      const dead = (await visit.counts(visit.deadQueue))?.messageCount ?? null;
      return { ready: messageCount, consumers: consumerCount, suspect, dead };
    });
  }

  /** Groups them by reason, and leaves them as they are. */
  list(queue: string, filter: DeadLetterFilter = {}): Promise<DeadLetterList> {
    return this.operate(queue, filter, filterSchema, async (visit) => {
      const selection = await Selection.open(visit, filter);
      const groups = new ReasonGroups();
      let unannotated = 0;
      for await (const matches of selection.pages()) {
        for (const { letter } of matches) {
          groups.add(letter);
          if (!letter.annotated) unannotated++;
        }
      }
      return { total: selection.matched, groups: groups.largestFirst(), unannotated, others: selection.others };
    });
  }

  /** The first `limit` that match, by default 10, and how many match in all. Leaves them as they are. */
  show(queue: string, filter: DeadLetterFilter = {}): Promise<{ total: number; messages: DeadLetter[] }> {
    return this.operate(queue, filter, filterSchema, async (visit) => {
      const selection = await Selection.open(visit, { ...filter, limit: filter.limit ?? DEFAULT_SHOWN });
      const messages: DeadLetter[] = [];
      for await (const matches of selection.pages()) messages.push(...matches.map(({ letter }) => letter));
      return { total: selection.matched + selection.beyondLimit, messages };
    });
  }

  /** Sends them to `queue` alone, with a fresh retry budget. Those that fail again meanwhile are not taken twice. */
  replay(queue: string, options: ReplayOptions = {}): Promise<ReplayResult> {
    return this.operate(queue, options, replaySchema, async (visit) => {
      await visit.require(queue);
      const sender = options.dryRun ? undefined : await visit.openSender();
      const selection = await Selection.open(visit, options);
      if (sender) {
        const replay = new Replay(visit, selection, sender, options.rate);
        return withTally(replay.run(), () => `${replay.replayed} replayed`);
      }
      return { matched: await selection.count(), replayed: 0, problems: [] };
    });
  }

  /** Deletes them for good. */
  purge(queue: string, options: PurgeOptions = {}): Promise<{ matched: number; purged: number }> {
    return this.operate(queue, options, purgeSchema, async (visit) => {
      const selection = await Selection.open(visit, options);
      if (options.dryRun) return { matched: await selection.count(), purged: 0 };
      let purged = 0;
      const removeAll = async (): Promise<void> => {
        for await (const matches of selection.pages()) {
          selection.pass.remove(matches.map(({ tag }) => tag));
          purged += matches.length;
        }
      };
      await withTally(removeAll(), () => `${purged} purged`);
      return { matched: selection.matched, purged };
    });
  }

  /** Gives `write` JSON Lines, several at a time, and waits for it. Leaves the dead letters as they are. */
  export(
    queue: string,
    write: (lines: string) => unknown,
    filter: DeadLetterFilter = {},
  ): Promise<{ exported: number }> {
    return this.operate(queue, filter, filterSchema, async (visit) => {
      const selection = await Selection.open(visit, filter);
      for await (const matches of selection.pages()) {
        await write(matches.map(({ letter }) => `${toJson(recordOf(letter))}\n`).join(''));
      }
      return { exported: selection.matched };
    });
  }

  /** Adds exported lines to the dead letters. It stops at a bad line, so check them all with `dryRun` first. */
  import(
    queue: string,
    lines: Iterable<string> | AsyncIterable<string>,
    options: ImportOptions = {},
  ): Promise<{ read: number; imported: number }> {
    // Taken at once, since `readline` drops the lines that come before it is iterated.
    const iterator = Symbol.asyncIterator in Object(lines) && (lines as AsyncIterable<string>)[Symbol.asyncIterator]();
    const source = iterator ? { [Symbol.asyncIterator]: () => iterator } : lines;
    return this.operate(queue, options, importSchema, async (visit) => {
      await visit.require(visit.deadQueue);
      const sender = options.dryRun ? undefined : await visit.openSender();
      const counts = { read: 0, imported: 0 };
      const sendAll = async (): Promise<void> => {
        for await (const step of stepsOf(source, visit.deadQueue)) {
          visit.signal.throwIfAborted();
          counts.read += step.length;
          const sends = step.map(async (message) => {
            await sender?.send(message, { exempt: true });
            if (sender) counts.imported++;
          });
          await Promise.allSettled(sends);
          await Promise.all(sends);
          options.onProgress?.(counts.read, undefined);
        }
      };
      await withTally(sendAll(), () => `${counts.imported} imported`);
      return counts;
    });
  }

  /** Interrupts what is running, and waits until it has put back what it holds. */
  protected async interrupt(): Promise<void> {
    for (const visit of this.running.keys()) visit.stop();
    await Promise.allSettled(this.running.values());
  }

  private async operate<T>(
    queue: string,
    options: DeadLetterWork,
    schema: Readonly<Record<string, Rule>>,
    work: (visit: Visit) => Promise<T>,
  ): Promise<T> {
    checkOptions(queue, options, schema);
    const visit = new Visit(this.driver, this.settings, queue, options);
    const result = work(visit).finally(async () => {
      await visit.close();
      this.running.delete(visit);
    });
    this.running.set(visit, result);
    return result;
  }
}

/** A failure says how far the work had got. */
async function withTally<T>(work: Promise<T>, tally: () => string): Promise<T> {
  try {
    return await work;
  } catch (cause) {
    throw new Error(`Stopped with ${tally()}. ${(cause as Error).message}`, { cause });
  }
}

async function* stepsOf(lines: Iterable<string> | AsyncIterable<string>, queue: string): AsyncGenerator<Outgoing[]> {
  let step: Outgoing[] = [];
  let bytes = 0;
  let number = 0;
  for await (const line of lines) {
    number++;
    // Also drops the byte-order mark that an editor may have added.
    const json = line.trim();
    if (json === '') continue;
    try {
      step.push(messageFrom(json, queue));
    } catch (error) {
      throw new Error(`Line ${number} cannot be imported: ${reasonOf((error as Error).message)}`, { cause: error });
    }
    bytes += json.length;
    if (step.length < IMPORT_STEP && bytes < IMPORT_STEP_BYTES) continue;
    yield step;
    [step, bytes] = [[], 0];
  }
  yield step;
}
