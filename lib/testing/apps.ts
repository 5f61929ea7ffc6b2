import type { INestApplication, INestApplicationContext, INestMicroservice } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { QueueHealth } from '../consume/registry.js';
import { serversIn } from '../nest/lifecycle.module.js';
import type { RmqOutbox } from '../nest/rmq-outbox.js';
import type { RmqServer } from '../nest/rmq-server.js';
import { instancesWithRole, RMQ_DRIVER } from '../nest/tokens.js';
import type { MessageEvent } from '../telemetry/events.js';
import type { MessageTracker } from './message-tracker.js';
import { RESULTS } from './tracked-message.js';

/** What the kit uses of a `TestingModule`, so that it need not import @nestjs/testing. */
export interface CompiledModule extends Pick<INestApplicationContext, 'get' | 'close'> {
  createNestApplication(): INestApplication;
  createNestMicroservice(options: object): INestMicroservice;
}

/** What `Test.createTestingModule` returns. */
export interface ModuleBuilder {
  overrideProvider(token: unknown): { useValue(value: unknown): ModuleBuilder };
  compile(): Promise<CompiledModule>;
}

/** Runs before the app starts: the place for what `main.ts` does, such as `useGlobalPipes`. */
export type Configure<App> = (app: App) => unknown;

type App = Pick<INestApplicationContext, 'get' | 'close'>;

export interface HybridOptions {
  /** As in `connectMicroservice`: global pipes, guards, interceptors and filters reach handlers. Default false. */
  inheritAppConfig?: boolean;
}

/** The apps under test. */
export class Apps {
  private readonly serversByApp = new Map<App, RmqServer[]>();

  constructor(
    private readonly driver: object,
    private readonly tracker: MessageTracker,
  ) {}

  get servers(): RmqServer[] {
    return [...this.serversByApp.values()].flat();
  }

  /** Those that have not begun to shut down. */
  get runningServers(): RmqServer[] {
    return this.servers.filter(({ lifecycle }) => !lifecycle.isClosing);
  }

  /** Those of the running apps. */
  get outboxes(): RmqOutbox[] {
    return this.running.flatMap((app) => [
      ...instancesWithRole<RmqOutbox>(app.get(ModulesContainer), 'outbox').values(),
    ]);
  }

  get queues(): [name: string, health: QueueHealth][] {
    return this.servers.flatMap((server) => Object.entries(server.health().queues));
  }

  async startWorker(builder: ModuleBuilder, configure?: Configure<INestMicroservice>): Promise<INestMicroservice> {
    const module = await this.compile(builder);
    const [strategy, ...others] = this.serversOf(module);
    if (others.length)
      throw new Error('A worker has one server, and this app has several RmqModules; use startHybrid()');
    const app = module.createNestMicroservice({ strategy });
    this.watch(app);
    await configure?.(app);
    await app.listen();
    return app;
  }

  async startHybrid(
    builder: ModuleBuilder,
    configure?: Configure<INestApplication>,
    options?: HybridOptions,
  ): Promise<INestApplication> {
    const app = (await this.compile(builder)).createNestApplication();
    this.watch(app);
    await configure?.(app);
    // Where the app's own bootstrap has connected servers, the kit adds nothing that production would lack.
    const unconnected = app.getMicroservices().length ? [] : this.serversOf(app);
    for (const strategy of unconnected) app.connectMicroservice({ strategy }, options);
    await app.startAllMicroservices();
    return app.init();
  }

  watch(app: App): void {
    if (this.serversByApp.has(app)) return;
    const servers = this.serversOf(app);
    this.serversByApp.set(app, servers);
    for (const server of servers) {
      for (const result of RESULTS)
        server.on(result, (event: MessageEvent) => this.tracker.attempted({ ...event, result }));
    }
  }

  /** One that the test has closed is left alone, as Nest would run its shutdown hooks again. */
  async close(): Promise<void> {
    const { running } = this;
    this.serversByApp.clear();
    await Promise.all(running.map((app) => app.close()));
  }

  private get running(): App[] {
    const isRunning = (servers: RmqServer[]): boolean => servers.every(({ lifecycle }) => !lifecycle.isClosing);
    return [...this.serversByApp].flatMap(([app, servers]) => (isRunning(servers) ? [app] : []));
  }

  private compile(builder: ModuleBuilder): Promise<CompiledModule> {
    if (typeof builder?.overrideProvider !== 'function') {
      throw new TypeError('Pass the result of Test.createTestingModule() to the kit, without calling compile()');
    }
    return builder.overrideProvider(RMQ_DRIVER).useValue(this.driver).compile();
  }

  private serversOf(app: App): RmqServer[] {
    const servers = serversIn(app.get(ModulesContainer));
    if (!servers.length) throw new Error('The app has no RmqModule; import RmqModule.forRoot() in the testing module');
    if (app.get(RMQ_DRIVER) !== this.driver) {
      throw new Error(
        'The app does not use this kit; call overrideProvider(RMQ_DRIVER).useValue(kit) before compile()',
      );
    }
    return servers;
  }
}
