// Compiles lib/ and the simulation to build/simulation, file by file, and runs that. See main.ts for the arguments.
import { readdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const root = fileURLToPath(new URL('../..', import.meta.url));
const outdir = join(root, 'build/simulation');
const folders = readdirSync(join(root, 'lib')).filter((name) => !/^(cli|console|index.ts)$/.test(name));

await build({
  absWorkingDir: root,
  entryPoints: [...folders.map((folder) => `lib/${folder}/**/*.ts`), 'test/simulation/*.ts'],
  outdir,
  format: 'cjs',
  platform: 'node',
  target: 'node20',
  logLevel: 'error',
});
writeFileSync(join(outdir, 'package.json'), '{ "type": "commonjs" }\n');
createRequire(import.meta.url)(join(outdir, 'test/simulation/main.js'));
