import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

/** Compiles the library under `root`, and the files that match `more`, to CommonJS. It checks no types. */
export async function compile(root, outdir, more = []) {
  const folders = readdirSync(join(root, 'lib')).filter((name) => !/^(cli|console|index.ts)$/.test(name));
  await build({
    absWorkingDir: root,
    entryPoints: [...folders.map((folder) => `lib/${folder}/**/*.ts`), ...more],
    outbase: root,
    outdir,
    format: 'cjs',
    platform: 'node',
    target: 'node26',
    logLevel: 'error',
  });
  writeFileSync(join(outdir, 'package.json'), '{ "type": "commonjs" }\n');
}
