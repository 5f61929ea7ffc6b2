import { open, rm, stat } from 'node:fs/promises';
import { promisify } from 'node:util';
import { amqpDriver } from '../broker/amqp-driver.js';
import { DeadLetters } from '../operate/dead-letters.js';
import { recordOf, toJson } from '../operate/export-format.js';
import type { DeadLetterFilter, DeadLetterWork } from '../operate/options.js';
import { moduleProblems, withModuleDefaults } from '../options/module-options.js';
import { show } from '../common/schema.js';
import { EXIT, Exit } from './exit.js';
import { counted, renderLetters, renderList, renderStatus } from './render.js';
import { assertCanAsk, confirm, withProgress } from './terminal.js';

export interface Flags extends Pick<DeadLetterFilter, 'from' | 'id' | 'reason' | 'routingKey' | 'limit' | 'force'> {
  url?: string;
  json?: boolean;
  olderThan?: number;
  newerThan?: number;
  rate?: number;
  dryRun?: boolean;
  yes?: boolean;
}

const CONNECT_TIMEOUT_MS = 5_000;

/** One run of the command: a method for each subcommand. Results go to stdout, and all else to stderr. */
export class Actions {
  private readonly letters: DeadLetters;
  private readonly host: string;
  private readonly filter: DeadLetterFilter;

  constructor(
    private readonly queue: string,
    private readonly file: string | undefined,
    private readonly flags: Flags,
    private readonly signal: AbortSignal,
  ) {
    const { url, from, id, reason, routingKey, olderThan, newerThan, limit, force } = flags;
    if (!url) throw new Exit(EXIT.usage, 'Name the broker with --url, or set RABBITMQ_URL');
    const [problem] = moduleProblems({ url });
    if (problem) throw new Exit(EXIT.usage, problem.replace(', or a list of them', ''));
    const settings = withModuleDefaults({ url, connectionName: 'warren', startupTimeoutMs: CONNECT_TIMEOUT_MS });
    this.letters = new DeadLetters(amqpDriver, settings);
    const { host, pathname } = new URL(url);
    this.host = host + pathname;
    this.filter = { from, id, reason, routingKey, olderThanMs: olderThan, newerThanMs: newerThan, limit, force };
  }

  async status(): Promise<void> {
    const status = await this.letters.status(this.queue, { from: this.flags.from });
    this.print(status, renderStatus(this.queue, status));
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

    // An earlier export may be the only copy of what was purged. Payloads are for their owner's eyes.
    const output = await open(this.file, 'wx', 0o600).catch((error: NodeJS.ErrnoException) => {
      throw error.code === 'EEXIST' ? new Error(`The file ${show(this.file)} exists; name a new one`) : error;
    });
    try {
      const exported = await exportTo((lines) => output.appendFile(lines));
      await output.sync();
      this.print({ exported }, `Exported ${counted(exported)} to ${show(this.file)}.`);
    } catch (error) {
      // Half an export could be taken for a whole one.
      await rm(this.file);
      throw error;
    } finally {
      await output.close();
    }
  }

  async import(): Promise<void> {
    const { file = '', queue } = this;
    const { from, dryRun, yes } = this.flags;
    if (!dryRun && !yes) assertCanAsk();
    if (!(await stat(file)).isFile()) throw new Exit(EXIT.usage, `${show(file)} is read twice, so it must be a file`);
    const read = (total?: number): Promise<{ read: number; imported: number }> =>
      this.run(total ? 'Importing' : 'Checking', async ({ signal, onProgress }) => {
        const input = await open(file);
        const options = { from, signal, dryRun: !total, onProgress: (done: number) => onProgress?.(done, total) };
        return this.letters.import(queue, input.readLines(), options).finally(() => input.close());
      });
    let result = await read();
    if (!dryRun && result.read > 0) {
      if (!yes) await confirm(`Add ${counted(result.read)} to those of ${show(queue)} at ${this.host}?`, this.signal);
      result = await read(result.read);
    }
    this.report(result, 'import', 'Imported', result.read, result.imported);
  }

  /** Counts and asks. The filter then takes no more than was agreed to, whatever has arrived meanwhile. */
  private async agreedFilter(question: (letters: string) => string): Promise<DeadLetterFilter> {
    if (this.flags.yes || this.flags.dryRun) return this.filter;
    assertCanAsk();
    const countedAt = Date.now();
    const { total } = await this.run('Counting', (work) => this.letters.list(this.queue, { ...this.filter, ...work }));
    this.requireMatch(total);
    await confirm(question(counted(total)), this.signal);
    // Ages count from when the question was put.
    const aged = (ms: number | undefined): number | undefined =>
      ms === undefined ? undefined : ms + Math.max(0, Date.now() - countedAt);
    const { olderThanMs, newerThanMs } = this.filter;
    return { ...this.filter, limit: total, olderThanMs: aged(olderThanMs), newerThanMs: aged(newerThanMs) };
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
    const output = this.flags.json ? toJson(result) : text;
    if (output) console.log(output);
  }
}
