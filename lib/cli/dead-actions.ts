import { createReadStream } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { promisify } from 'node:util';
import { show } from '../common/schema.js';
import type { DeadLetters } from '../operate/dead-letters.js';
import { recordOf } from '../operate/export-format.js';
import type { ImportResult } from '../operate/import.js';
import type { DeadLetterFilter, DeadLetterWork } from '../operate/options.js';
import { EXIT, Exit } from './exit.js';
import { brokerFor } from './flags.js';
import type { Flags } from './flags.js';
import { writeNewFile } from './new-file.js';
import { counted, renderLetters, renderList } from './render.js';
import { assertCanAsk, confirm, print, withProgress } from './terminal.js';

/** One run of `warren dead`: a method for each subcommand. Results go to stdout, and all else to stderr. */
export class DeadActions {
  private readonly letters: DeadLetters;
  private readonly host: string;
  private readonly filter: DeadLetterFilter;

  constructor(
    private readonly queue: string,
    private readonly file: string | undefined,
    private readonly flags: Flags,
    private readonly signal: AbortSignal,
  ) {
    const { from, id, reason, text, routingKey, olderThan, newerThan, limit, force } = flags;
    ({ letters: this.letters, host: this.host } = brokerFor(flags));
    this.filter = { from, id, reason, text, routingKey, olderThanMs: olderThan, newerThanMs: newerThan, limit, force };
  }

  async list(): Promise<void> {
    const list = await this.run('Reading', (work) => this.letters.list(this.queue, { ...this.filter, ...work }));
    this.print(list, renderList(this.queue, list));
  }

  async show(): Promise<void> {
    const { total, messages } = await this.run('Reading', (work) =>
      this.letters.show(this.queue, { ...this.filter, ...work }),
    );
    this.print({ total, messages: messages.map(recordOf) }, renderLetters(messages, total));
    this.requireMatch(total);
  }

  async replay(): Promise<void> {
    const { rate, dryRun } = this.flags;
    const filter = await this.agreedFilter((letters) => `Replay ${letters} to ${show(this.queue)} at ${this.host}?`);
    const result = await this.run(dryRun ? 'Counting' : 'Replaying', (work) =>
      this.letters.replay(this.queue, { ...filter, ...work, rate, dryRun }),
    );
    this.report(result, 'replay', 'Replayed', result.matched, result.replayed);
    if (result.problems.length) throw new Exit(EXIT.failed, result.problems.join('. '));
  }

  async mend(): Promise<void> {
    const { file = '', queue } = this;
    const { from, force, yes } = this.flags;
    if (!yes) assertCanAsk();
    const payload = await readFile(file);
    const [fingerprint = '', ...others] = await this.fingerprints();
    if (others.length > 0) {
      throw new Exit(EXIT.usage, `${counted(others.length + 1)} match; choose one with --id or another filter`);
    }
    const question = `Replay 1 dead letter to ${show(queue)} at ${this.host}, with ${show(file)} as its payload?`;
    if (!yes) await confirm(question, this.signal);
    await this.run('Mending', (work) => this.letters.mend(queue, fingerprint, payload, { from, force, ...work }));
    this.print({ mended: 1 }, 'Replayed 1 dead letter with the new payload.');
  }

  async purge(): Promise<void> {
    const { dryRun } = this.flags;
    const filter = await this.agreedFilter(
      (letters) => `Delete ${letters} of ${show(this.queue)} at ${this.host} for good?`,
    );
    const result = await this.run(dryRun ? 'Counting' : 'Purging', (work) =>
      this.letters.purge(this.queue, { ...filter, ...work, dryRun }),
    );
    this.report(result, 'purge', 'Purged', result.matched, result.purged);
  }

  async export(): Promise<void> {
    const exportTo = async (write: (lines: string) => unknown): Promise<number> => {
      const { exported } = await this.run('Exporting', (work) =>
        this.letters.export(this.queue, write, { ...this.filter, ...work }),
      );
      this.requireMatch(exported);
      return exported;
    };
    if (this.file === undefined) return void (await exportTo(promisify(process.stdout.write.bind(process.stdout))));
    const exported = await writeNewFile(this.file, exportTo);
    this.print({ exported }, `Exported ${counted(exported)} to ${show(this.file)}.`);
  }

  async import(): Promise<void> {
    const { file = '', queue } = this;
    const { from, dryRun, yes } = this.flags;
    if (!dryRun && !yes) assertCanAsk();
    if (!(await stat(file)).isFile()) throw new Exit(EXIT.usage, `${show(file)} is read twice, so it must be a file`);
    const read = (total?: number): Promise<ImportResult> =>
      this.run(total ? 'Importing' : 'Checking', ({ signal, onProgress }) => {
        const options = { from, signal, dryRun: !total, onProgress: (done: number) => onProgress?.(done, total) };
        return this.letters.import(queue, piecesOf(file), options);
      });
    let result = await read();
    if (!dryRun && result.read > 0) {
      if (!yes) await confirm(`Add ${counted(result.read)} to those of ${show(queue)} at ${this.host}?`, this.signal);
      result = await read(result.read);
    }
    this.report(result, 'import', 'Imported', result.read, result.imported);
  }

  /** Counts and asks. The filter then takes just those that were counted, whatever has come or gone meanwhile. */
  private async agreedFilter(question: (letters: string) => string): Promise<DeadLetterFilter> {
    const { yes, dryRun, from, force } = this.flags;
    if (yes || dryRun) return this.filter;
    assertCanAsk();
    const fingerprints = await this.fingerprints();
    await confirm(question(counted(fingerprints.length)), this.signal);
    return { from, force, fingerprints };
  }

  private async fingerprints(): Promise<string[]> {
    const found: string[] = [];
    await this.run('Counting', (work) =>
      this.letters.scan(this.queue, (letters) => found.push(...letters.map(({ fingerprint }) => fingerprint)), {
        ...this.filter,
        ...work,
      }),
    );
    this.requireMatch(found.length);
    return found;
  }

  private run<T>(label: string, operation: (work: DeadLetterWork) => Promise<T>): Promise<T> {
    return withProgress(label, (onProgress) => operation({ onProgress, signal: this.signal }));
  }

  private report(result: object, verb: string, past: string, matched: number, done: number): void {
    const share = done === matched ? counted(done) : `${done} of ${counted(matched)}`;
    const line = this.flags.dryRun ? `Would ${verb} ${counted(matched)}.` : `${past} ${share}.`;
    this.print(result, matched ? line : '');
    this.requireMatch(matched);
  }

  private requireMatch(count: number): void {
    if (count === 0) throw new Exit(EXIT.noMatch, `Found no such dead letters for ${show(this.queue)}`);
  }

  private print(result: object, text: string): void {
    print(this.flags, result, text);
  }
}

/** Opens the file only when it is read, so that a failure to open it has a listener. */
async function* piecesOf(file: string): AsyncGenerator<Buffer> {
  yield* createReadStream(file);
}
