import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { chownSync, existsSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { LOOPBACK, freePort } from './ports.js';
import { findPrograms, isPublic, isRoot } from './programs.js';
import { Workspace } from './workspace.js';

const DEBIAN_ROOT = '/usr/lib/postgresql';

/**
 * Starts a private PostgreSQL on a free loopback port. Its data is thrown away, so by default it does not wait for the
 * disk. `kill` ends it with no checkpoint, as a crash does, and `start` brings it back on the same port.
 * @param {{ fsync?: boolean }} [options]
 * @returns {Promise<{ url: string } & Record<'stop' | 'kill' | 'start', () => Promise<void>>>}
 */
export async function startPostgres({ fsync = false } = {}) {
  const found = await findPrograms({
    name: 'postgresql',
    version: '18',
    program: 'postgres',
    variable: 'POSTGRES_URL',
    debianFolders,
    dropsRoot: true,
  });
  // The PATH may hold a link to the server alone; initdb is beside the real file.
  const programs = dirname(realpathSync(join(found, 'postgres')));
  const workspace = new Workspace('warren-postgres', {
    parent: isRoot && !isPublic(tmpdir()) ? '/tmp' : tmpdir(),
    // An immediate shutdown. SIGKILL would leave its shared memory behind.
    signal: 'SIGQUIT',
  });
  return workspace.orClose(async () => {
    const port = await freePort();
    const password = randomBytes(16).toString('hex');
    // PostgreSQL refuses to run as root.
    const user = isRoot ? { uid: idOfNobody('-u'), gid: idOfNobody('-g') } : undefined;
    const options = { ...user, env: { PATH: process.env.PATH, LC_ALL: 'C' } };
    const passwordFile = join(workspace.folder, 'password');
    writeFileSync(passwordFile, password);
    if (user) for (const path of [passwordFile, workspace.folder]) chownSync(path, user.uid, user.gid);

    const account = ['--username=postgres', `--pwfile=${passwordFile}`, '--auth=scram-sha-256'];
    await workspace.run(join(programs, 'initdb'), ['-D', 'data', '--encoding=UTF8', '--no-sync', ...account], options);
    const settings = [
      `--listen_addresses=${LOOPBACK}`,
      `--port=${port}`,
      '--unix_socket_directories=',
      `--fsync=${fsync}`,
    ];
    const launch = async () => {
      const child = workspace.spawn(join(programs, 'postgres'), ['-D', 'data', ...settings], options);
      await child.until(() => child.output().includes('ready to accept connections'));
      return child;
    };
    let server = await launch();
    return {
      url: `postgres://postgres:${password}@${LOOPBACK}:${port}/postgres`,
      stop: () => workspace.close(),
      kill: () => server.end('SIGQUIT'),
      start: async () => void (server = await launch()),
    };
  });
}

/** Newest first. */
function debianFolders() {
  const versions = existsSync(DEBIAN_ROOT) ? readdirSync(DEBIAN_ROOT) : [];
  return versions.sort((a, b) => Number(b) - Number(a)).map((version) => join(DEBIAN_ROOT, version, 'bin'));
}

/** @param {'-u' | '-g'} which */
function idOfNobody(which) {
  return Number(execFileSync('id', [which, 'nobody'], { encoding: 'utf8' }));
}
