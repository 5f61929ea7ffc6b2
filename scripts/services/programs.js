import { execFile } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, realpathSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, delimiter, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { Workspace, shutdown } from './workspace.js';

/**
 * Where a server's or a browser's programs can be had.
 * @typedef {object} Source
 * @property {string} name The package's name, on conda-forge and in Debian.
 * @property {string} [version] The version to take from conda-forge, if it has the package.
 * @property {boolean} [isExact] No other version will do.
 * @property {string} program A program in the folder that is wanted.
 * @property {string} variable The variable that names a running server, or the program itself.
 * @property {() => string[]} [debianFolders] Where Debian's package puts the program, if not on the PATH.
 * @property {(folder: string) => boolean | Promise<boolean>} [accepts] Whether an installed copy will do.
 * @property {boolean} [dropsRoot] Root runs it as another user, who must be able to reach it.
 */

export const isRoot = process.getuid?.() === 0;

/** Debian starts a service on installing it unless this policy file says no. A machine's own policy is left alone. */
const APT_INSTALL = `
set -e
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  trap 'exit 1' HUP INT TERM
  printf '#!/bin/sh\\nexit 101\\n' > $policy
  chmod 755 $policy
fi
apt-get update -qq
if [ -n "$2" ] && ! LC_ALL=C apt-cache policy "$1" | grep -qF "Candidate: $2-"; then
  echo "It does not offer version $2." >&2
  exit 1
fi
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$1"
`;

/** Package managers take locks of their own, so installs take turns. @type {Promise<unknown>} */
let lastInstall = Promise.resolve();

/**
 * The folder of a server's programs: from the PATH, else from conda-forge, else from Debian.
 * @param {Source} source
 * @returns {Promise<string>}
 */
export async function findPrograms(source) {
  const found = (await installedCopy(source)) ?? cachedCopy(source);
  if (found) return found;
  const installing = lastInstall.then(() => install(source));
  lastInstall = installing.catch(() => {});
  return installing;
}

/** Whether any user may enter the path, as far as it exists. @param {string} path @returns {boolean} */
export function isPublic(path) {
  if (!existsSync(path)) return isPublic(dirname(path));
  const real = realpathSync(path);
  return (statSync(real).mode & 0o001) !== 0 && (real === dirname(real) || isPublic(dirname(real)));
}

/** @param {Source} source */
async function install(source) {
  const failures = [];
  for (const from of [fromCondaForge, fromDebian]) {
    shutdown.throwIfAborted();
    try {
      const folder = await from(source);
      if (folder) return folder;
    } catch (error) {
      failures.push(/** @type {Error} */ (error).message);
    }
  }
  const { name, version, variable } = source;
  const remedy =
    onPath('apt-get') && !isRoot && !source.isExact
      ? `run:\n  sudo apt-get install ${name}`
      : `set it as compose.yaml says after running:\n  docker compose up -d --wait`;
  if (!version) {
    throw new Error(
      [...failures, `Found no ${name}. Install it, or set ${variable} to the program's path.`].join('\n'),
    );
  }
  const problem = `Found no ${name} to run, and could not install ${version} with micromamba or conda.`;
  throw new Error([...failures, `${problem} Point ${variable} at a server, or ${remedy}`].join('\n'));
}

function pathFolders() {
  return (process.env.PATH ?? '').split(delimiter).filter(Boolean);
}

/** @param {string} program */
function onPath(program) {
  return pathFolders()
    .map((folder) => resolve(folder, program))
    .find((file) => existsSync(file));
}

/** @param {Source} source */
async function installedCopy({ program, debianFolders, accepts, dropsRoot }) {
  for (const folder of [...pathFolders(), ...(debianFolders?.() ?? [])]) {
    const file = resolve(folder, program);
    if (!existsSync(file) || (isRoot && dropsRoot && !isPublic(file))) continue;
    if ((await accepts?.(dirname(file))) ?? true) return dirname(file);
  }
  return undefined;
}

/** @param {Source} source */
function cacheEntry({ name, version, dropsRoot }) {
  const own = resolve(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'));
  const cache = isRoot && dropsRoot && !isPublic(own) ? '/var/cache' : own;
  return join(cache, 'nestjs-warren', `${name}-${version}`);
}

/** @param {Source} source */
function cachedCopy(source) {
  const folder = join(cacheEntry(source), 'bin');
  return existsSync(join(folder, source.program)) ? folder : undefined;
}

/**
 * A conda environment cannot be moved, so each install gets a folder of its own, and the cache entry is a link made
 * once it is whole. Of two installs at once the first link wins; one that is interrupted is never linked.
 * @param {Source} source
 */
async function fromCondaForge(source) {
  if (!source.version) return undefined;
  const conda = onPath('micromamba') ?? onPath('conda');
  if (!conda || cachedCopy(source)) return cachedCopy(source);
  const entry = cacheEntry(source);
  console.error(`Installing ${source.name} ${source.version} from conda-forge into ${entry}`);
  mkdirSync(dirname(entry), { recursive: true });
  const workspace = new Workspace(`.${basename(entry)}`, { parent: dirname(entry) });
  const prefix = join(workspace.folder, 'env');
  let keepFolder = false;
  try {
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    await workspace.run(conda, ['create', '-q', '-y', '-p', prefix, ...channel, `${source.name}=${source.version}`]);
    chmodSync(workspace.folder, 0o755);
    if (!existsSync(entry)) rmSync(entry, { force: true }); // a link whose folder was deleted
    symlinkSync(prefix, entry);
    keepFolder = true;
  } catch (error) {
    if (!cachedCopy(source)) throw error;
  } finally {
    await workspace.close({ keepFolder });
  }
  return cachedCopy(source);
}

/** @param {Source} source */
async function fromDebian(source) {
  if (!isRoot || !onPath('apt-get')) return undefined;
  console.error(`Installing ${source.name} with apt-get`);
  // Outside any workspace: killing dpkg halfway would leave the machine's packages broken.
  const args = ['-c', APT_INSTALL, 'install', source.name, (source.isExact && source.version) || ''];
  await promisify(execFile)('/bin/sh', args).catch((error) => {
    throw new Error(`apt-get could not install ${source.name}\n${error.stderr}`.trim());
  });
  return installedCopy(source);
}
