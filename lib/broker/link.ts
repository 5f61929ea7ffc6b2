import { performance } from 'node:perf_hooks';
import { EventEmitter, once, setMaxListeners } from 'node:events';
import { SetupError } from '../common/errors.js';
import { urlsRule } from '../options/module-options.js';
import type { ModuleSettings, Urls } from '../options/module-options.js';
import { reasonOf } from '../common/reason.js';
import type { Connection, Driver } from './driver.js';
import { atMost, backoffMs, sleep } from '../common/timing.js';

export type LinkSettings = Pick<
  ModuleSettings,
  'url' | 'connectionName' | 'heartbeatSeconds' | 'tls' | 'startupTimeoutMs'
>;

const URL_TIMEOUT_MS = 10_000;
/** Stands in until a `url` function has answered. */
const UNKNOWN_ADDRESS = 'amqp://unknown';

interface LinkEvents {
  connect: [];
  disconnect: [error: Error];
  /** One attempt to connect has failed; more follow. */
  failure: [error: unknown];
  blocked: [reason: string];
  unblocked: [];
  close: [];
}

/** One connection that comes back by itself. amqplib's own recovery knows only one URL, so it is not used. */
export class Link extends EventEmitter<LinkEvents> {
  /** Undefined while the broker is away. */
  connection: Connection | undefined;
  /** The broker's reason, during a resource alarm. */
  blockedBy: string | undefined;
  /** The address in use, or the last one tried, without its credentials. */
  address: URL;
  /** Why there is no connection. */
  lastError: unknown;
  isClosed = false;

  private urls: readonly string[];
  private readonly closing = new AbortController();
  private attempt: AbortController | undefined;
  private started: Promise<void> | undefined;
  private keeping: Promise<void> | undefined;

  constructor(
    private readonly driver: Driver,
    private readonly settings: LinkSettings,
    readonly purpose: 'consume' | 'publish',
  ) {
    super();
    setMaxListeners(0, this, this.signal);
    this.urls = [typeof settings.url === 'function' ? UNKNOWN_ADDRESS : settings.url].flat();
    this.address = addressOf(this.urls[0] ?? '');
  }

  /** Aborts when the link is closed. */
  get signal(): AbortSignal {
    return this.closing.signal;
  }

  /** Connected, and not blocked by a resource alarm. */
  get isWritable(): boolean {
    return !this.isClosed && this.connection !== undefined && this.blockedBy === undefined;
  }

  /** Resolves at the first connection. If there is none in time, or the login is refused, it closes and rejects. */
  start(): Promise<void> {
    return (this.started ??= this.connectFirst());
  }

  /** Resolves once there is a connection, however long that takes. Rejects only when the link is closed. */
  async whenConnected(): Promise<void> {
    this.keeping ??= this.keepConnected();
    while (!this.connection && !this.isClosed)
      await once(this, 'connect', { signal: this.signal }).catch(() => undefined);
    if (this.isClosed) throw new SetupError('The app was closed before it had reached RabbitMQ');
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.closing.abort();
    this.attempt?.abort();
    this.emit('close');
    await this.connection?.close();
  }

  private async connectFirst(): Promise<void> {
    const { startupTimeoutMs } = this.settings;
    const refused = new Promise<void>((resolve) =>
      this.on('failure', (error) => error instanceof SetupError && resolve()),
    );
    const connected = this.whenConnected();
    await atMost(startupTimeoutMs, Promise.race([connected, refused]));
    if (this.connection || this.isClosed) return connected;
    const { lastError } = this;
    await this.close();
    if (lastError instanceof SetupError) throw lastError;
    const hosts = this.urls.map((url) => new URL(url).host).join(', ');
    throw new SetupError(
      `RabbitMQ at ${hosts} could not be reached in ${startupTimeoutMs} ms (${reasonOf(lastError ?? 'no answer')}); ` +
        'check that it runs and that the URL is right, or raise startupTimeoutMs',
    );
  }

  private async keepConnected(): Promise<void> {
    const { url } = this.settings;
    let failures = 0;
    for (let turn = 0; !this.isClosed; turn++) {
      try {
        if (typeof url === 'function') this.urls = await this.askForUrls(url);
        if (this.isClosed) return;
        const since = performance.now();
        await this.connectAndHold(this.urls[turn % this.urls.length] ?? '');
        // A connection that drops at once is a failure too, or this loop would spin.
        failures = performance.now() - since > 1_000 ? 0 : failures + 1;
      } catch (error) {
        this.lastError = error;
        if (!this.isClosed) this.emit('failure', error);
        if (++failures % this.urls.length !== 0) continue;
      }
      await sleep(backoffMs(Math.floor(failures / this.urls.length)), this.signal);
    }
  }

  /** The answer holds a password, so no error quotes it. */
  private async askForUrls(ask: () => Urls | Promise<Urls>): Promise<readonly string[]> {
    const { signal } = (this.attempt = new AbortController());
    const timeOut = async (): Promise<never> => {
      await sleep(URL_TIMEOUT_MS, signal);
      throw new Error(`no answer in ${URL_TIMEOUT_MS} ms`);
    };
    let urls: string[];
    try {
      urls = [await Promise.race([ask(), timeOut()])].flat();
    } catch (cause) {
      throw new Error('the url function failed', { cause });
    } finally {
      this.attempt.abort();
    }
    if (urlsRule.accepts(urls)) return urls;
    throw new SetupError(`The url function gave no valid URL; return ${urlsRule.expected}`);
  }

  /** Resolves when the connection has ended. */
  private async connectAndHold(url: string): Promise<void> {
    const { connectionName, heartbeatSeconds, tls } = this.settings;
    const { promise: ended, resolve: onClose } = Promise.withResolvers<Error | undefined>();
    this.address = addressOf(url);
    this.attempt = new AbortController();
    const connection = await this.driver.connect(url, {
      name: `${connectionName} (${this.purpose})`,
      heartbeatSeconds,
      tls,
      signal: this.attempt.signal,
      onClose: (error) => {
        this.connection = this.blockedBy = undefined;
        onClose(error);
      },
      onBlocked: (reason) => {
        this.blockedBy = reason;
        if (reason === undefined) this.emit('unblocked');
        else this.emit('blocked', reason);
      },
    });
    this.attempt = undefined;
    if (this.isClosed) return connection.close();
    this.connection = connection;
    this.lastError = undefined;
    this.emit('connect');
    const error = (await ended) ?? new Error('the connection was closed');
    this.lastError = error;
    if (!this.isClosed) this.emit('disconnect', error);
  }
}

function addressOf(url: string): URL {
  return Object.assign(new URL(url), { username: '', password: '' });
}
