// Compiles lib/ to dist/esm and dist/cjs, and bundles console-page/ into dist/console-page.
// Types are checked by `npm run typecheck`.
import { execFile } from 'node:child_process';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { promisify } from 'node:util';
import { build } from 'esbuild';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

/** @param {string} project */
const compile = (project) => promisify(execFile)(process.execPath, [tsc, '-p', project, '--noCheck']);

const bundlePage = () =>
  build({
    entryPoints: ['console-page/main.tsx', 'console-page/main.css', 'console-page/icon.svg'],
    outdir: 'dist/console-page',
    bundle: true,
    format: 'esm',
    minify: true,
    loader: { '.svg': 'copy' },
    banner: { js: `/*! Includes Preact.\n\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` },
  });

if (process.argv.includes('--clean')) rmSync('dist', { recursive: true, force: true });
await Promise.all([compile('tsconfig.json'), compile('tsconfig.cjs.json'), bundlePage()]);
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
