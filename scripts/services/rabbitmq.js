import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { makeCertificates } from './certificates.js';
import { LOOPBACK, freePort, isListening } from './ports.js';
import { findPrograms } from './programs.js';
import { Workspace } from './workspace.js';

/** @import { Child } from './workspace.js' */

/**
 * @typedef {object} RabbitOptions
 * @property {string} [version] Exactly this version. The default is RABBITMQ_VERSION, else whatever is installed.
 * @property {boolean} [tls] Also listen for TLS, with a certificate for `localhost`.
 * @property {string | Record<string, string | number | boolean>} [config] More of rabbitmq.conf, as text or by key.
 */

/**
 * @typedef {object} RabbitNode
 * @property {string} name The Erlang node's name.
 * @property {string} url
 * @property {number} port
 * @property {string} [tlsUrl]
 * @property {string} [caPem] The authority to trust for `tlsUrl`.
 * @property {(...args: string[]) => Promise<string>} ctl Runs rabbitmqctl on this node and gives its output.
 * @property {() => Promise<void>} saveQueues Writes the node's register of quorum queues to disk. RabbitMQ does so
 *   only a moment after a queue is declared, and a node killed before then restarts with that queue empty.
 * @property {() => Promise<void>} kill Ends the node with SIGKILL. Its data stays, but see `saveQueues`.
 * @property {() => Promise<void>} halt Shuts the node down in good order. Its data stays.
 * @property {() => Promise<void>} start Starts the node again, with the same ports and data. See `awaitLeaders`.
 * @property {() => Promise<void>} awaitLeaders Waits until each quorum queue has a leader and its dead-letter worker
 *   is ready. Call it between a restart and deleting a queue: RabbitMQ 4.2.5 shuts down if a queue with at-least-once
 *   dead-lettering is deleted during its election, as the worker then crashes in a loop.
 * @property {() => Promise<void>} stop Ends the node for good. The last node to stop removes the data.
 */

/** What the nodes of a cluster share. @typedef {{ programs: string, workspace: Workspace, env: NodeJS.ProcessEnv }} Host */

const DEFAULT_VERSION = '4.2.5';

/** For every Erlang VM that is started, rabbitmqctl's too: loopback only, no daemon left behind, no busy-waiting. */
const ERLANG_FLAGS =
  '-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none';

/** `ra:members` is answered by a leader, and `sys:get_state` by a worker that has finished starting. */
const AWAIT_LEADERS = `
  [{ok, _, _} = ra:members(amqqueue:get_pid(Q), 60000) || Q <- rabbit_amqqueue:list_by_type(quorum)],
  [sys:get_state(Worker, 60000) || {_, Worker, _, _} <- supervisor:which_children(rabbit_fifo_dlx_sup)],
  ok.`;

/**
 * Starts a private node on free loopback ports.
 * @param {RabbitOptions} [options]
 * @returns {Promise<RabbitNode>}
 */
export async function startRabbit(options) {
  const { nodes } = await startCluster(1, options);
  return /** @type {RabbitNode} */ (nodes[0]);
}

/**
 * Starts a private cluster on free loopback ports, and resolves once every node has joined.
 * @param {number} size
 * @param {RabbitOptions} [options]
 * @returns {Promise<{ nodes: RabbitNode[], urls: string[], stop: () => Promise<void> }>}
 */
export async function startCluster(size, { version = process.env.RABBITMQ_VERSION || undefined, tls, config } = {}) {
  if (!Number.isInteger(size) || size < 1) throw new Error(`A cluster's size is a whole number from 1, not ${size}.`);
  const programs = await findRabbit(version);
  const workspace = new Workspace('warren-rabbitmq');
  return workspace.orClose(async () => {
    const host = { programs, workspace, env: await startErlang(programs, workspace) };
    const certificates = tls ? await makeCertificates(workspace) : undefined;
    const names = Array.from({ length: size }, (_, index) => `warren${index + 1}@localhost`);
    const shared = [size > 1 ? clusterConfig(names) : '', typeof config === 'string' ? config : configText(config)];
    const unstopped = new Set(names);
    const onStop = async (/** @type {string} */ name) => {
      unstopped.delete(name);
      if (unstopped.size === 0) await workspace.close();
    };
    const nodes = await Promise.all(
      names.map((name) => createNode(host, name, shared.join('\n'), certificates, onStop)),
    );
    await Promise.all(nodes.map((node) => node.start()));
    if (size > 1) await nodes[0]?.ctl('await_online_nodes', String(size), '--timeout', '60');
    return { nodes, urls: nodes.map(({ url }) => url), stop: () => workspace.close() };
  });
}

/** @param {string | undefined} version */
async function findRabbit(version) {
  if (version !== undefined && !/^\d+\.\d+\.\d+$/.test(version)) {
    throw new Error(`A RabbitMQ version looks like ${DEFAULT_VERSION}, not ${JSON.stringify(version)}.`);
  }
  return findPrograms({
    name: 'rabbitmq-server',
    version: version ?? DEFAULT_VERSION,
    isExact: version !== undefined,
    program: 'rabbitmq-server',
    variable: 'RABBITMQ_URL',
    debianFolders: () => ['/usr/lib/rabbitmq/bin'],
    // The copy in /usr/sbin is a wrapper that switches to the system service's user and folders.
    accepts: async (folder) =>
      realpathSync(folder) !== '/usr/sbin' && (!version || version === (await versionIn(folder))),
  });
}

/** @param {string} folder */
function versionIn(folder) {
  return promisify(execFile)(join(folder, 'rabbitmqctl'), ['version']).then(
    ({ stdout }) => stdout.trim(),
    () => undefined,
  );
}

/**
 * Starts a private port mapper, and gives the environment in which Erlang nodes find it and each other.
 * @param {string} programs
 * @param {Workspace} workspace
 */
async function startErlang(programs, workspace) {
  const port = await freePort();
  const env = {
    PATH: `${programs}${delimiter}${process.env.PATH}`,
    HOME: workspace.folder,
    LANG: 'C.UTF-8',
    ERL_AFLAGS: ERLANG_FLAGS,
    ERL_EPMD_ADDRESS: LOOPBACK,
    ERL_EPMD_PORT: String(port),
    ERL_CRASH_DUMP_SECONDS: '0',
    // Files that do not exist, in place of the machine's own.
    RABBITMQ_CONF_ENV_FILE: join(workspace.folder, 'rabbitmq-env.conf'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(workspace.folder, 'advanced.config'),
  };
  writeFileSync(join(workspace.folder, '.erlang.cookie'), randomBytes(20).toString('hex'), { mode: 0o400 });
  await workspace.spawn('epmd', [], { env }).until(() => isListening(port));
  return env;
}

/** @param {Record<string, string | number | boolean>} [settings] */
function configText(settings = {}) {
  return Object.entries(settings)
    .map(([key, value]) => `${key} = ${value}\n`)
    .join('');
}

/** @param {string[]} names */
function clusterConfig(names) {
  return configText({
    'cluster_formation.peer_discovery_backend': 'classic_config',
    ...Object.fromEntries(names.map((name, index) => [`cluster_formation.classic_config.nodes.${index + 1}`, name])),
  });
}

/**
 * @param {Host} host
 * @param {string} name
 * @param {string} config
 * @param {Awaited<ReturnType<typeof makeCertificates>> | undefined} certificates
 * @param {(name: string) => Promise<void>} onStop
 * @returns {Promise<RabbitNode>}
 */
async function createNode({ programs, workspace, env: erlangEnv }, name, config, certificates, onStop) {
  const [port, tlsPort, distributionPort] = await Promise.all([freePort(), freePort(), freePort()]);
  const folder = join(workspace.folder, name);
  const env = {
    ...erlangEnv,
    RABBITMQ_NODENAME: name,
    RABBITMQ_DIST_PORT: String(distributionPort),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'enabled_plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_LOGS: '-',
    RABBITMQ_PID_FILE: join(folder, 'pid'),
    // Unbound, so that several nodes do not crowd onto the same cores.
    RABBITMQ_SCHEDULER_BIND_TYPE: 'u',
    // Makes the start script exec the VM, so that signals and the exit status are the VM's own.
    RABBITMQ_ALLOW_INPUT: 'true',
  };
  const listeners = configText({
    'listeners.tcp.1': `${LOOPBACK}:${port}`,
    ...(certificates && {
      'listeners.ssl.1': `${LOOPBACK}:${tlsPort}`,
      'ssl_options.cacertfile': certificates.caFile,
      'ssl_options.certfile': certificates.certificateFile,
      'ssl_options.keyfile': certificates.keyFile,
    }),
  });
  mkdirSync(folder);
  writeFileSync(env.RABBITMQ_CONFIG_FILE, `${listeners}${config}\n`);
  writeFileSync(env.RABBITMQ_ENABLED_PLUGINS_FILE, '[].\n');

  /** @type {Child | undefined} */
  let server;
  /** @type {RabbitNode['ctl']} */
  const ctl = (...args) => workspace.run(join(programs, 'rabbitmqctl'), ['--node', name, ...args], { env: erlangEnv });
  return {
    name,
    port,
    url: `amqp://guest:guest@${LOOPBACK}:${port}`,
    ...(certificates && { tlsUrl: `amqps://guest:guest@localhost:${tlsPort}`, caPem: certificates.caPem }),
    ctl,
    saveQueues: async () => void (await ctl('eval', '[dets:sync(Table) || Table <- dets:all()].')),
    awaitLeaders: async () => void (await ctl('eval', AWAIT_LEADERS)),
    kill: async () => server?.end('SIGKILL'),
    halt: async () => server?.end('SIGTERM'),
    async start() {
      if (!server || server.outcome) server = workspace.spawn(join(programs, 'rabbitmq-server'), ['-noinput'], { env });
      const booting = server;
      await booting.until(async () => /completed with \d+ plugins/.test(booting.output()) && isListening(port));
    },
    async stop() {
      await server?.end('SIGKILL');
      await onStop(name);
    },
  };
}
