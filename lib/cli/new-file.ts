import { existsSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { show } from '../common/schema.js';

/** The file gets its name only once `fill` has ended well, so that not even a kill leaves half of one. */
export async function writeNewFile<T>(
  file: string,
  fill: (write: (text: string) => unknown) => Promise<T>,
): Promise<T> {
  // An earlier export may be the only copy of what was purged.
  const assertNew = (): void => {
    if (existsSync(file)) throw new Error(`The file ${show(file)} exists; name a new one`);
  };
  assertNew();
  const partial = `${file}.${process.pid}.partial`;
  // Payloads may hold personal data, so only the owner may read the file.
  const output = await open(partial, 'wx', 0o600);
  try {
    const result = await fill((text) => output.appendFile(text));
    await output.sync();
    await output.close();
    assertNew();
    await rename(partial, file);
    return result;
  } finally {
    await output.close();
    await rm(partial, { force: true });
  }
}
