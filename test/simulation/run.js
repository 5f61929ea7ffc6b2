// Compiles the library and the simulation, and runs them in this process. See main.ts for the arguments.
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compile } from './compile.js';

const root = fileURLToPath(new URL('../..', import.meta.url));
mkdirSync(join(root, 'build'), { recursive: true });
// A folder for each run, so that several can run at once.
const outdir = mkdtempSync(join(root, 'build/simulation-'));
try {
  await compile(root, outdir, ['test/simulation/*.ts']);
  createRequire(import.meta.url)(join(outdir, 'test/simulation/main.js'));
} finally {
  rmSync(outdir, { recursive: true });
}
