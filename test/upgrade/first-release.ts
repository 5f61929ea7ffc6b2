import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync, truncateSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';

const COMMIT = 'd949ee0';
const WORKER = 'test/upgrade/worker.js';

/** The root of each release's package. A file under it that imports `nestjs-warren` gets that release. */
export const ROOTS = { first: resolve(`build/release-${COMMIT}`), today: resolve('.') };

export const workerOf = (release: keyof typeof ROOTS) => join(ROOTS[release], WORKER);

/** Resolves to what the program printed. A failure has that in its message. */
export async function run(program: string, args: string[], cwd = '.') {
  try {
    return (await promisify(execFile)(program, args, { cwd })).stdout;
  } catch (error) {
    const { message, stdout } = error as Error & { stdout: string };
    throw new Error(`${message}\n${stdout}`, { cause: error });
  }
}

async function checkOut(folder: string) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const archive = join(folder, 'source.tar');
  await run('git', ['archive', '--output', archive, COMMIT]).catch((cause) => {
    throw new Error(`This clone does not have the first release, ${COMMIT}; run git fetch --unshallow`, { cause });
  });
  await run('tar', ['-xf', archive], folder);
}

/** Compiles it once. It runs on the packages that are installed today. */
export async function buildFirstRelease() {
  if (!existsSync(ROOTS.first)) {
    const unfinished = `${ROOTS.first}.unfinished`;
    await checkOut(unfinished);
    await run(process.execPath, ['node_modules/typescript/bin/tsc', '-p', unfinished, '--noCheck']);
    renameSync(unfinished, ROOTS.first);
  }
  cpSync(WORKER, workerOf('first'));
}

/** The first release's docs, sample and scripts, around today's package in the place of its own. */
export async function firstDocsOnTodaysBuild() {
  const folder = resolve('build/first-docs');
  await checkOut(folder);
  // The docs link to these files, and must not be able to compile against them.
  for (const name of readdirSync(join(folder, 'lib'), { recursive: true, encoding: 'utf8' })) {
    if (name.endsWith('.ts')) truncateSync(join(folder, 'lib', name));
  }
  for (const name of ['package.json', 'dist']) cpSync(name, join(folder, name), { recursive: true });
  return folder;
}
