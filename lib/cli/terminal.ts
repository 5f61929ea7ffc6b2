import { createInterface } from 'node:readline/promises';
import { Presets, SingleBar } from 'cli-progress';
import { toJson } from '../operate/export-format.js';
import { EXIT, Exit } from './exit.js';
import type { Flags } from './flags.js';

type OnProgress = (done: number, total: number | undefined) => void;

export function print({ json }: Flags, result: object, text: string): void {
  const output = json ? toJson(result) : text;
  if (output) console.log(output);
}

/** Draws a bar on stderr while `work` runs, if that is a terminal. */
export async function withProgress<T>(label: string, work: (onProgress: OnProgress) => Promise<T>): Promise<T> {
  const format = `${label} {bar} {value}/{total}  {duration_formatted}`;
  const bar = new SingleBar({ format, clearOnComplete: true, linewrap: true, barsize: 30 }, Presets.shades_classic);
  const shownFrom = performance.now() + 300;
  try {
    return await work((done, total) => {
      if (total === undefined || performance.now() < shownFrom) return;
      if (!bar.isActive) bar.start(total, done);
      bar.update(done);
    });
  } finally {
    bar.stop();
  }
}

export function assertCanAsk(): void {
  if (!process.stdin.isTTY) {
    throw new Exit(EXIT.usage, 'This changes a queue, and there is no terminal to ask on; add --yes, or --dry-run');
  }
}

/** Returns only on a yes. */
export async function confirm(question: string, signal: AbortSignal): Promise<void> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr, signal });
  const answer = await new Promise<string>((resolve) => {
    // Ctrl-C and Ctrl-D close it.
    terminal.once('close', () => resolve(''));
    terminal.question(`${question} [y/N] `).then(resolve, () => resolve(''));
  });
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Exit(EXIT.declined, 'Nothing was changed');
}
