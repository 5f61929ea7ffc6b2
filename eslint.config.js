import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

/** The folders of lib/, top first. A folder imports only from rows below its own. */
const layers = [
  ['cli'],
  ['console', 'testing'],
  ['nest', 'postgres', 'redis'],
  ['asyncapi', 'consume', 'operate', 'outbox'],
  ['delay', 'notes'],
  ['publish'],
  ['dedupe', 'rate-limit', 'telemetry'],
  ['broker', 'sql'],
  ['topology'],
  ['options'],
  ['contract', 'policy', 'wire'],
  ['collections', 'common'],
];
const packageOwners = { amqplib: ['broker'], '@nestjs/*': ['console', 'nest', 'testing'] };

const importRules = layers.flatMap((layer, row) =>
  layer.map((folder) => {
    const barred = layers.slice(0, row + 1).flat();
    const patterns = [
      {
        regex: `^(\\.\\./)+(${barred.filter((other) => other !== folder).join('|')}|index\\.js)(/|$)`,
        message: 'Imports point down the list of layers in docs/architecture.md.',
      },
      ...Object.entries(packageOwners)
        .filter(([, owners]) => !owners.includes(folder))
        .map(([name, owners]) => ({ group: [name], message: `Only lib/${owners.join(' and lib/')} may import it.` })),
    ];
    return { files: [`lib/${folder}/**/*.ts`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
  }),
);

export default defineConfig(
  { ignores: ['**/dist/', 'build/'] },
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }] },
  },
  {
    files: ['lib/**/*.ts', 'console-page/**/*.{ts,tsx}'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
      // What a handler throws is passed on as it is, whether or not it is an Error.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
    },
  },
  { files: ['**/*.cts'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  {
    files: ['test/**'],
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      'no-restricted-syntax': [
        'error',
        {
          selector: 'ExpressionStatement > CallExpression[callee.object.name="fc"][callee.property.name="assert"]',
          message: 'Await fc.assert, or its failure cannot fail the test.',
        },
      ],
    },
  },
  importRules,
);
