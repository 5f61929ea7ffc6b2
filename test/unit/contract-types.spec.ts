import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import ts from 'typescript';

const FILE = 'test/unit/contracts/typed-use.ts';
const lines = readFileSync(FILE, 'utf8').split('\n');
let program: ts.Program | undefined;

it.each([
  ['strict options', { strict: true }],
  ["the options of Nest 11's new projects", { strict: false, strictNullChecks: true }],
])('a misuse of a contract is a compile error that names the cause, under %s', (_name, strictness) => {
  const { config } = ts.readConfigFile('tsconfig.json', ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, '.');
  program = ts.createProgram(
    [FILE],
    { ...options, ...strictness, rootDir: '.', declaration: false },
    undefined,
    program,
  );
  const source = program.getSourceFile(FILE)!;

  const errors: Record<number, string> = {};
  for (const { start = 0, messageText } of program.getSemanticDiagnostics(source)) {
    errors[source.getLineAndCharacterOfPosition(start).line + 1] = ts.flattenDiagnosticMessageText(messageText, '\n');
  }
  const expected = lines.flatMap((line, at) => {
    const text = /^\s*\/\/ error: (.*)/.exec(line)?.[1];
    return text ? [[at + 2, expect.stringMatching(text)]] : [];
  });
  expect(errors).toEqual(Object.fromEntries(expected));
});
