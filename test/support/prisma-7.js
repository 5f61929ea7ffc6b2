import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';

const require = createRequire(resolve('package.json'));
const SCHEMA = `
generator client {
  provider = "prisma-client-js"
  output   = "./client"
}
datasource db {
  provider = "postgresql"
}
model Effect {
  id String @id
  @@map("effects")
}`;

/** A `PrismaClient` class with the model `effect`. It is generated under build/ once for each version of Prisma. */
export function loadPrismaClient() {
  const folder = resolve('build', `prisma-${require('@prisma/client/package.json').version}`);
  if (!existsSync(folder)) {
    mkdirSync('build', { recursive: true });
    const draft = mkdtempSync(`${folder}-`);
    writeFileSync(join(draft, 'schema.prisma'), SCHEMA);
    // Generating needs no schema engine, but would download one unless it is told of some program.
    const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
    const command = [require.resolve('prisma/build/index.js'), 'generate', '--schema', join(draft, 'schema.prisma')];
    execFileSync(process.execPath, command, { env, stdio: 'pipe' });
    if (existsSync(folder)) rmSync(draft, { recursive: true });
    else renameSync(draft, folder);
  }
  return require(join(folder, 'client')).PrismaClient;
}
