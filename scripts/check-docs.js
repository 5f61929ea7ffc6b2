// Type-checks the docs' ts blocks against dist/, and checks their relative links. Build first.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, posix } from 'node:path';
import { fileURLToPath } from 'node:url';
import GithubSlugger from 'github-slugger';
import { marked } from 'marked';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

const OUT = 'build/docs';
const MANUAL = readdirSync('docs').filter((name) => name.endsWith('.md'));
const PAGES = [
  'README.md',
  'CHANGELOG.md',
  'CONTRIBUTING.md',
  'sample/README.md',
  ...MANUAL.map((name) => `docs/${name}`),
];
/** The blocks of these pages may import the sample's files, as if they stood in its folder. */
const ABOUT_THE_SAMPLE = ['docs/testing.md', 'sample/README.md'];
const SAMPLE = readdirSync('sample', { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.ts'))
  .map((name) => join('sample', name));
const RUNNER_GLOBALS = ['afterEach', 'beforeEach', 'expect', 'it'];

/** Every token of a page, nested ones too. @param {string} page */
function tokensOf(page) {
  /** @type {import('marked').Token[]} */
  const tokens = [];
  void marked.walkTokens(marked.lexer(readFileSync(page, 'utf8')), (token) => void tokens.push(token));
  return tokens;
}

/** @param {string} page */
function anchorsOf(page) {
  const slugger = new GithubSlugger();
  return tokensOf(page).flatMap((token) => (token.type === 'heading' ? [slugger.slug(token.text)] : []));
}

/** @param {string} page */
function brokenLinks(page) {
  return tokensOf(page).flatMap((token) => {
    if ((token.type !== 'link' && token.type !== 'image') || URL.canParse(token.href)) return [];
    const [path, anchor] = decodeURI(token.href).split('#');
    const target = path ? join(dirname(page), path) : page;
    if (!existsSync(target)) return [`${page}: the link to ${token.href} leads to no file`];
    const isMissing = anchor && target.endsWith('.md') && !anchorsOf(target).includes(anchor);
    return isMissing ? [`${page}: the link to ${token.href} leads to no heading`] : [];
  });
}

/** @param {string} file @param {string} text */
function write(file, text) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, text, { flag: 'wx' });
}

/** The sample's file that a block quotes, indentation aside. That file is compiled in its place. @param {string} code */
function quotedFile(code) {
  const unindent = (/** @type {string} */ text) => text.replace(/^ +/gm, '');
  return SAMPLE.find((file) => unindent(readFileSync(file, 'utf8')).includes(unindent(code)));
}

/**
 * Writes a page's blocks to its own folder. A first line of `// path.ts` names the file. Where a later block replaces
 * that file, the earlier one is compiled beside it.
 * @param {string} page
 */
function extractBlocks(page) {
  const blocks = tokensOf(page).flatMap((token) => (token.type === 'code' && token.lang === 'ts' ? [token.text] : []));
  const names = blocks.map((code) => /^\/\/ ((?:[\w-]+\/)*[\w.-]+)\.ts\n/.exec(code)?.[1] ?? 'block');
  return blocks.map((code, index) => {
    const quoted = quotedFile(code);
    if (quoted) return `../../${quoted}`;
    const isReplaced = names.findLastIndex((name) => name === names[index]) > index;
    const name = `${names[index]}${isReplaced ? `-${index + 1}` : ''}.ts`;
    write(posix.join(OUT, page, name), `${code}\n`);
    return posix.join(page, name);
  });
}

/** Prints the compiler's errors. @param {string[]} files */
function compiles(files) {
  const globals = RUNNER_GLOBALS.map((name) => `declare const ${name}: typeof import('@jest/globals').${name};\n`);
  write(join(OUT, 'runner.d.ts'), globals.join(''));
  const compilerOptions = {
    noEmit: true,
    declaration: false,
    rootDir: '../..',
    rootDirs: [...ABOUT_THE_SAMPLE, '../../sample'],
  };
  const project = { extends: '../../tsconfig.json', compilerOptions, include: [], files: ['runner.d.ts', ...files] };
  write(join(OUT, 'tsconfig.json'), JSON.stringify(project, null, 2));
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  return spawnSync(process.execPath, [tsc, '-p', OUT], { stdio: 'inherit' }).status === 0;
}

rmSync(OUT, { recursive: true, force: true });
const broken = PAGES.flatMap(brokenLinks);
for (const problem of broken) console.error(problem);
const files = PAGES.flatMap(extractBlocks);
if (compiles(files) && broken.length === 0) {
  console.log(`${PAGES.length} pages: ${files.length} blocks compile, and every relative link resolves`);
} else {
  process.exitCode = 1;
}
