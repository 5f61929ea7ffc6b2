import type { Handler } from '../consume/attempt/attempt.js';
import type { Registry } from '../consume/registry.js';
import { SetupError } from '../common/errors.js';
import type { QueueSettings } from '../options/handler-options.js';
import { undiscovered } from './discovery.js';
import type { HandlerSet } from './handler-set.js';
import { unsupportedNest } from './nest-internals.js';
import type { Runtime } from './runtime.js';

const MAX_NAMED = 20;

/**
 * Takes a server through start-up and shutdown, in whichever order Nest's calls come. Queues are declared before the
 * app's own modules start, and consumed once Nest has called `listen` and every module is initialised.
 */
export class ServerLifecycle {
  private isListening = false;
  private isAppReady = false;
  private isMainOver = false;
  private preparing: Promise<void> | undefined;
  private closing: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly registry: Registry,
    private readonly handlers: HandlerSet,
    private readonly disconnect: () => Promise<void>,
  ) {}

  get isClosing(): boolean {
    return this.closing !== undefined;
  }

  /** Before the app's own modules start, so that they can publish to these queues. */
  beforeAppInit(): Promise<void> {
    return this.closeOnFailure(async () => {
      const { modules, settings } = this.runtime;
      const missed = undiscovered(modules);
      if (missed.length) throw SetupError.listing('nestjs-warren cannot run these handlers:', missed);
      await (this.handlers.isAttached || !settings.consume ? this.startWhatIsReady() : this.runtime.start());
    });
  }

  /** After every `onModuleInit`. */
  async afterAppInit(): Promise<void> {
    this.isAppReady = true;
    if (this.isListening) await this.closeOnFailure(() => this.startWhatIsReady());
    await this.runtime.relay?.start();
  }

  listen(): Promise<void> {
    this.isListening = true;
    return this.closeOnFailure(async () => {
      if (!this.handlers.isAttached) throw unsupportedNest('did not attach RmqServer before it called listen');
      await this.startWhatIsReady();
    });
  }

  /** Adds a queue at any time, and resolves to a function that drains and removes it. */
  async open(queue: QueueSettings, handlers: readonly Handler[]): Promise<() => Promise<void>> {
    if (!this.isClosing) await this.runtime.start();
    const close = await this.registry.open(queue, handlers);
    if (this.isMainOver && !this.isListening) this.warnOfMissingSetup();
    return close;
  }

  /** Shortly after start-up, when the app's `main` has had time to connect the server. */
  afterMain(): void {
    this.isMainOver = true;
    this.warnOfMissingSetup();
  }

  close(): Promise<void> {
    return (this.closing ??= this.drain());
  }

  /** Before any `onModuleDestroy`, while the app's database is open. Handlers may write to the outbox to the last. */
  async beforeAppDestroy(): Promise<void> {
    await this.close();
    await this.runtime.relay?.close();
  }

  /** Nest runs no shutdown hooks after a failed start, and an open connection would keep the process alive. */
  async closeOnFailure(step: () => unknown): Promise<void> {
    try {
      await step();
    } catch (error) {
      await this.close();
      await this.runtime.close();
      throw error;
    }
  }

  private async startWhatIsReady(): Promise<void> {
    await (this.preparing ??= this.prepare());
    if (!this.isListening || !this.isAppReady) return;
    const queues = this.registry.enabledQueues.map(({ name }) => name).join(', ');
    await this.awaitBroker(async () => {
      await this.registry.start();
      if (queues && !this.isClosing) this.runtime.reporter.once('log', `Consuming from ${queues}`);
    });
  }

  private async prepare(): Promise<void> {
    const { runtime, registry } = this;
    for (const { name, batch, validate, message } of runtime.queues.flatMap(({ handlers }) => handlers)) {
      if (!batch || batch.type || message || validate !== true) continue;
      runtime.reporter.say(
        'warn',
        `${name} gets its batches unvalidated; set batch.type to the DTO, or validate: false`,
      );
    }
    if (!runtime.settings.waitForBroker) runtime.producer.topology.holdUntil(registry.answered());
    await runtime.start();
    await this.awaitBroker(() => registry.prepare());
  }

  /** With `waitForBroker: false` the step goes on in the background, where it can fail only as the app closes. */
  private async awaitBroker(step: () => Promise<void>): Promise<void> {
    if (this.runtime.settings.waitForBroker) await step();
    else step().catch(() => undefined);
  }

  private warnOfMissingSetup(): void {
    const line = !this.isClosing && this.missingSetup();
    if (line) this.runtime.reporter.say('warn', line);
  }

  private missingSetup(): string | undefined {
    const { queues, enabledQueues } = this.registry;
    if (!this.runtime.settings.consume) return undefined;
    if (!this.isListening) {
      const names = new Set(enabledQueues.flatMap(({ handlers }) => handlers.map(({ name }) => name)));
      return names.size
        ? `No server is running, so these handlers get no messages: ${[...names].slice(0, MAX_NAMED).join(', ')}. Call ` +
            'app.connectMicroservice({ strategy: app.get(RmqServer) }) and app.startAllMicroservices(), ' +
            'or set consume: false if this process only publishes'
        : undefined;
    }
    if (!queues.length) {
      return 'RmqServer has no handlers yet. Use @RmqHandler or subscribe(), or set defaults.queue for @EventPattern methods';
    }
    return process.listenerCount('SIGTERM') === 0
      ? 'Shutdown hooks are off, so SIGTERM cuts running handlers short. Call app.enableShutdownHooks()'
      : undefined;
  }

  private async drain(): Promise<void> {
    const held = Object.values(this.registry.health()).reduce((sum, queue) => sum + queue.held, 0);
    if (held) this.runtime.reporter.say('log', `Shutting down; messages still to finish or hand back: ${held}`);
    await this.registry.stop();
    await this.disconnect();
  }
}
