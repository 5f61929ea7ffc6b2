import { fork } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { openSync } from 'node:fs';
import { join } from 'node:path';
import { Journal } from './journal.js';
import { KILLER_EXIT_CODE } from './plan.js';
import type { WorkerSettings } from './work.js';

/** Well past the library's own deadlines of 30 seconds to start and 25 to stop. */
const PATIENCE_MS = 60_000;

/** One worker process at a time, under a supervisor that starts it again. */
export class Replica {
  readonly journal: Journal;
  /** Exits that nobody asked for, and starts and stops that hung. */
  readonly incidents: string[] = [];

  private readonly log: number;
  private child: ChildProcess | undefined;
  private starting: Promise<void> | undefined;

  constructor(
    private readonly program: URL,
    private readonly settings: WorkerSettings,
  ) {
    this.journal = new Journal(settings.folder, settings.name);
    this.log = openSync(join(settings.folder, `${settings.name}.log`), 'a');
  }

  get name(): string {
    return this.settings.name;
  }

  /** Resolves once a process consumes. */
  start(): Promise<void> {
    return (this.starting ??= this.launch());
  }

  async stop(signal: 'SIGKILL' | 'SIGTERM'): Promise<void> {
    // A killer message may end the process meanwhile, and another start is then under way.
    for (let awaited; awaited !== this.starting; await awaited) awaited = this.starting;
    const { child } = this;
    this.child = this.starting = undefined;
    if (!child) return;
    const deadline = this.killIfLate(child, 'stop');
    child.kill(signal);
    const [code] = (await once(child, 'exit')) as [number | null];
    clearTimeout(deadline);
    if (code && code !== KILLER_EXIT_CODE)
      this.incidents.push(`${this.name} exited with code ${code} while it was stopping`);
  }

  private async launch(): Promise<void> {
    for (let tries = 0; tries < 3; tries += this.child?.exitCode === KILLER_EXIT_CODE ? 0 : 1) {
      const child = fork(this.program, {
        env: { ...process.env, CHAOS_WORKER: JSON.stringify(this.settings) },
        execArgv: ['--expose-gc'],
        stdio: ['ignore', this.log, this.log, 'ipc'],
      });
      this.child = child;
      const deadline = this.killIfLate(child, 'start');
      let isReady = false;
      await new Promise((resolve) => {
        child.once('message', () => resolve((isReady = true)));
        child.once('exit', (code, signal) => {
          if (this.child !== child) return;
          if (code !== KILLER_EXIT_CODE)
            this.incidents.push(`${this.name} ended by itself (${signal ?? `code ${code}`})`);
          if (isReady) this.starting = this.launch();
          resolve(undefined);
        });
      });
      clearTimeout(deadline);
      if (isReady) return;
    }
    throw new Error(`${this.name} cannot start; see its log in ${this.settings.folder}`);
  }

  private killIfLate(child: ChildProcess, task: string): NodeJS.Timeout {
    return setTimeout(() => {
      this.incidents.push(`${this.name} did not ${task} within ${PATIENCE_MS / 1_000} s`);
      child.kill('SIGKILL');
    }, PATIENCE_MS);
  }
}
