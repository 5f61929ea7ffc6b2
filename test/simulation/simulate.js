import { execFile } from 'node:child_process';

/** Runs the simulation in a process of its own, as it replaces the clock. Resolves to what it printed. */
export function simulate(...args) {
  return new Promise((resolve) => {
    const command = ['test/simulation/run.js', ...args];
    execFile(process.execPath, command, { maxBuffer: 2 ** 28 }, (_error, stdout, stderr) => resolve(stdout + stderr));
  });
}
