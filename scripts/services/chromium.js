import { join } from 'node:path';
import { findPrograms } from './programs.js';

/**
 * The path of a browser for the console's tests: CHROMIUM_PATH, which may also name Chrome or Edge, else Chromium from
 * the PATH or from Debian.
 * @returns {Promise<string>}
 */
export async function findChromium() {
  if (process.env.CHROMIUM_PATH) return process.env.CHROMIUM_PATH;
  return join(await findPrograms({ name: 'chromium', program: 'chromium', variable: 'CHROMIUM_PATH' }), 'chromium');
}
