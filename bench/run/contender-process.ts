import { fork } from 'node:child_process';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { buildFirstRelease, ROOTS } from '../../test/upgrade/first-release.js';
import type { Command, Role, Setup } from '../task.js';

const COMPILED = 'build/bench';

/** Copies the compiled benchmark into the first release's package, where `nestjs-warren` means that release. */
export async function installFirstRelease(): Promise<void> {
  await buildFirstRelease();
  cpSync(COMPILED, join(ROOTS.first, COMPILED), { recursive: true });
}

export class ContenderProcess {
  readonly ready: Promise<unknown>;
  private readonly child: ChildProcess;
  private readonly exited: Promise<unknown>;

  constructor(
    setup: Setup,
    readonly role: Role,
  ) {
    const root = setup.isFirstRelease ? ROOTS.first : ROOTS.today;
    this.child = fork(join(root, COMPILED, 'child.js'), [JSON.stringify(setup)], { execArgv: [] });
    this.exited = once(this.child, 'exit');
    this.ready = this.answer();
  }

  ask<Answer>(command: Command): Promise<Answer> {
    // A process that has ended is reported by `answer`.
    this.child.send(command, () => {});
    return this.answer() as Promise<Answer>;
  }

  async end(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.exited;
  }

  private async answer(): Promise<unknown> {
    const failure = this.exited.then(() => Promise.reject(new Error('its process ended; the cause is above')));
    const [answer] = (await Promise.race([once(this.child, 'message'), failure])) as unknown[];
    return answer;
  }
}
