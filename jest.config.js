export default {
  testEnvironment: 'node',
  roots: ['test', 'sample'],
  testMatch: ['**/*.spec.ts'],
  // Run by `npm run test:long`.
  testPathIgnorePatterns: ['/node_modules/', '<rootDir>/test/long/'],
  testTimeout: 60_000,
  // The tests mostly wait for servers, which they share.
  maxWorkers: 2,
  extensionsToTreatAsEsm: ['.ts'],
  moduleNameMapper: {
    // The console's page is only there once it is built.
    '/page-folder\\.cjs$': '<rootDir>/dist/esm/console/page-folder.cjs',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  transform: {
    '\\.ts$': [
      '@swc/jest',
      {
        jsc: {
          target: 'es2024',
          parser: { syntax: 'typescript', decorators: true },
          transform: { legacyDecorator: true, decoratorMetadata: true },
        },
      },
    ],
  },
};
