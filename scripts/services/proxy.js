import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { LOOPBACK, freePort } from './ports.js';

/** @import { Socket } from 'node:net' */

/**
 * @typedef {object} FaultProxy
 * @property {string} url The target's URL, leading through the proxy.
 * @property {number} connections How many are open.
 * @property {() => void} cut Destroys the open connections and keeps listening.
 * @property {() => void} refuse Cuts, and resets each new connection until `accept`.
 * @property {() => void} accept
 * @property {() => void} freeze Holds bytes and closes, both ways and on new connections too, until `thaw`.
 * @property {() => void} thaw
 * @property {(ms: number) => void} setDelay Delays bytes by this much each way, in order.
 * @property {(listener: (connectionId: number, chunk: Buffer) => void) => void} onClientData Sees what clients send,
 *   as the proxy reads it and before any delay.
 * @property {() => Promise<void>} stop
 */

/** @typedef {{ frozen: boolean, delayMs: number }} Conditions */

/** @type {Record<string, number>} */
const DEFAULT_PORTS = { 'amqp:': 5672, 'amqps:': 5671, 'redis:': 6379, 'postgres:': 5432, 'postgresql:': 5432 };

/** Past this much held data the sender is made to wait, as by a full network buffer. */
const MAX_HELD_BYTES = 16 * 1024 * 1024;

/** One direction of a connection. */
class Lane {
  /** A null chunk is the sender's close. @type {{ chunk: Buffer | null, dueAt: number }[]} */
  #held = [];
  #heldBytes = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #from;
  #to;
  #conditions;

  /**
   * @param {Socket} from
   * @param {Socket} to
   * @param {Conditions} conditions
   */
  constructor(from, to, conditions) {
    this.#from = from;
    this.#to = to;
    this.#conditions = conditions;
    from.on('data', (/** @type {Buffer} */ chunk) => this.#hold(chunk));
    from.on('error', () => {}); // 'close' follows
    from.on('close', () => this.#hold(null));
    to.on('drain', () => this.flush());
    to.on('close', () => this.flush());
  }

  flush() {
    clearTimeout(this.#timer);
    while (this.#held[0] && (this.#to.destroyed || !this.#conditions.frozen)) {
      const { chunk, dueAt } = this.#held[0];
      const waitMs = dueAt - performance.now();
      if (waitMs > 0 && !this.#to.destroyed) {
        this.#timer = setTimeout(() => this.flush(), waitMs);
        break;
      }
      this.#held.shift();
      this.#heldBytes -= chunk?.length ?? 0;
      if (!chunk) this.#to.destroySoon();
      else if (this.#to.writable) this.#to.write(chunk);
    }
    if (this.#heldBytes > MAX_HELD_BYTES || this.#to.writableNeedDrain) this.#from.pause();
    else this.#from.resume();
  }

  /** @param {Buffer | null} chunk */
  #hold(chunk) {
    this.#held.push({ chunk, dueAt: performance.now() + this.#conditions.delayMs });
    this.#heldBytes += chunk?.length ?? 0;
    this.flush();
  }
}

/**
 * Starts a loopback TCP proxy that breaks connections on request.
 * @param {string} targetUrl
 * @param {{ delayMs?: number }} [options]
 * @returns {Promise<FaultProxy>}
 */
export async function startProxy(targetUrl, { delayMs = 0 } = {}) {
  const url = new URL(targetUrl);
  const target = {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port) || DEFAULT_PORTS[url.protocol] || 0,
  };
  if (!target.port) throw new Error(`The proxy's target needs a port: ${url.protocol} has no default.`);
  const conditions = { frozen: false, delayMs };
  /** @type {Set<{ sockets: Socket[], lanes: Lane[] }>} */
  const links = new Set();
  /** @type {((connectionId: number, chunk: Buffer) => void)[]} */
  const listeners = [];
  let refusing = false;
  let lastId = 0;

  const server = createServer({ noDelay: true }, (client) => {
    if (refusing) return void client.on('error', () => {}).resetAndDestroy();
    const id = ++lastId;
    const upstream = connect({ ...target, noDelay: true });
    const sockets = [client, upstream];
    client.on('data', (/** @type {Buffer} */ chunk) => listeners.forEach((listener) => listener(id, chunk)));
    const link = { sockets, lanes: [new Lane(client, upstream, conditions), new Lane(upstream, client, conditions)] };
    links.add(link);
    for (const socket of sockets) {
      socket.on('close', () => sockets.every(({ destroyed }) => destroyed) && links.delete(link));
    }
  });
  url.port = String(await freePort());
  // A certificate for localhost stays valid through the proxy.
  if (url.hostname !== 'localhost') url.hostname = LOOPBACK;
  await once(server.listen(Number(url.port), LOOPBACK), 'listening');

  function cut() {
    for (const { sockets } of links) sockets.forEach((socket) => socket.destroy());
    links.clear();
  }

  return {
    url: url.href,
    get connections() {
      return links.size;
    },
    cut,
    refuse() {
      refusing = true;
      cut();
    },
    accept: () => void (refusing = false),
    freeze: () => void (conditions.frozen = true),
    thaw() {
      conditions.frozen = false;
      for (const { lanes } of links) lanes.forEach((lane) => lane.flush());
    },
    setDelay: (ms) => void (conditions.delayMs = ms),
    onClientData: (listener) => void listeners.push(listener),
    stop() {
      cut();
      return new Promise((resolve) => server.close(() => resolve()));
    },
  };
}
