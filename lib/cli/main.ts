#!/usr/bin/env node
import { CommanderError } from 'commander';
import { printable } from '../common/reason.js';
import { EXIT, Exit } from './exit.js';
import { buildProgram } from './program.js';

const interruption = new AbortController();
// Once only: a second signal ends the process at once, which loses nothing either.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => interruption.abort());
// A reader such as `head` may leave early.
process.stdout.on('error', () => interruption.abort());

try {
  await buildProgram(interruption.signal).parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
  } else {
    console.error(`warren: ${printable((error as Error).message)}`);
    const failure = interruption.signal.aborted ? EXIT.interrupted : EXIT.failed;
    process.exitCode = error instanceof Exit ? error.code : failure;
  }
}
