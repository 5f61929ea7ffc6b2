import { performance } from 'node:perf_hooks';
import { EventEmitter } from 'node:events';
import { SetupError } from '../common/errors.js';
import type { ModuleSettings } from '../options/module-options.js';
import { reasonOf } from '../common/reason.js';
import type { Connection, Driver } from './driver.js';
import { backoffMs, sleep, until } from '../common/timing.js';

export type LinkSettings = Pick<
  ModuleSettings,
  'url' | 'connectionName' | 'heartbeatSeconds' | 'tls' | 'startupTimeoutMs'
>;

interface LinkEvents {
  connect: [];
  disconnect: [error: Error];
  /** One attempt to connect has failed; more follow. */
  failure: [error: unknown];
  blocked: [reason: string];
  unblocked: [];
}

/** One connection that comes back by itself. amqplib's own recovery knows only one URL, so it is not used. */
export class Link extends EventEmitter<LinkEvents> {
  /** Undefined while the broker is away. */
  connection: Connection | undefined;
  /** The broker's reason, during a resource alarm. */
  blockedBy: string | undefined;
  /** The address in use, or the last one tried. */
  address: URL;

  private readonly urls: readonly string[];
  private readonly closing = new AbortController();
  private attempt: AbortController | undefined;
  private started: Promise<void> | undefined;
  private lastError: unknown;

  constructor(
    private readonly driver: Driver,
    private readonly settings: LinkSettings,
    readonly purpose: 'consume' | 'publish',
  ) {
    super();
    this.setMaxListeners(0);
    this.urls = [settings.url].flat();
    this.address = new URL(this.urls[0] ?? '');
  }

  get isClosed(): boolean {
    return this.closing.signal.aborted;
  }

  /** Resolves at the first connection. If there is none in time, or the login is refused, it closes and rejects. */
  start(): Promise<void> {
    return (this.started ??= this.connectFirst());
  }

  async close(): Promise<void> {
    this.closing.abort();
    this.attempt?.abort();
    await this.connection?.close();
  }

  private async connectFirst(): Promise<void> {
    const { startupTimeoutMs } = this.settings;
    void this.keepConnected();
    await until(() => !!this.connection || this.isClosed || this.lastError instanceof SetupError, startupTimeoutMs);
    if (this.connection) return;
    const { lastError, isClosed } = this;
    await this.close();
    if (lastError instanceof SetupError) throw lastError;
    if (isClosed) throw new SetupError('The app was closed before it had reached RabbitMQ');
    const hosts = this.urls.map((url) => new URL(url).host).join(', ');
    throw new SetupError(
      `RabbitMQ at ${hosts} could not be reached in ${startupTimeoutMs} ms (${reasonOf(lastError ?? 'no answer')}); ` +
        'check that it runs and that the URL is right, or raise startupTimeoutMs',
    );
  }

  private async keepConnected(): Promise<void> {
    let failures = 0;
    for (let turn = 0; !this.isClosed; turn++) {
      const since = performance.now();
      try {
        await this.connectAndHold(this.urls[turn % this.urls.length] ?? '');
        // A connection that drops at once is a failure too, or this loop would spin.
        failures = performance.now() - since > 1_000 ? 0 : failures + 1;
      } catch (error) {
        this.lastError = error;
        if (!this.isClosed) this.emit('failure', error);
        if (++failures % this.urls.length !== 0) continue;
      }
      await sleep(backoffMs(Math.floor(failures / this.urls.length)), this.closing.signal);
    }
  }

  /** Resolves when the connection has ended. */
  private async connectAndHold(url: string): Promise<void> {
    const { connectionName, heartbeatSeconds, tls } = this.settings;
    let onClose!: (error: Error | undefined) => void;
    const ended = new Promise<Error | undefined>((resolve) => (onClose = resolve));
    this.address = new URL(url);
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
    this.emit('connect');
    const error = await ended;
    if (!this.isClosed) this.emit('disconnect', error ?? new Error('the connection was closed'));
  }
}
