import { Inject, Module } from '@nestjs/common';
import type { DynamicModule, FactoryProvider, ModuleMetadata, OnApplicationShutdown } from '@nestjs/common';
import type { OnModuleInit, Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { amqpDriver } from '../broker/amqp-driver.js';
import type { Driver } from '../broker/driver.js';
import { RmqLifecycleModule } from './lifecycle.module.js';
import { RmqClient } from './rmq-client.js';
import { RmqDeadLetters } from './rmq-dead-letters.js';
import { RmqOutbox } from './rmq-outbox.js';
import { RmqPublisher } from './rmq-publisher.js';
import { RmqServer } from './rmq-server.js';
import { Runtime } from './runtime.js';
import type { RmqModuleOptions } from './runtime.js';
import { Subscriber } from './subscription.js';
import { classesWithRole, RMQ_DRIVER, roleToken } from './tokens.js';

interface Named {
  /** Needed only with several brokers or virtual hosts. Handlers choose it with `broker`. */
  name?: string;
}

export interface RmqModuleAsyncOptions
  extends Named, Pick<ModuleMetadata, 'imports'>, Pick<FactoryProvider<RmqModuleOptions>, 'inject' | 'useFactory'> {}

const OPTIONS = Symbol('options');
const RUNTIME = Symbol('runtime');
const SERVER = Symbol('server');

/** What the module exports, by role. */
const SERVICES: Record<string, (runtime: Runtime) => unknown> = {
  server: (runtime) => new RmqServer(runtime),
  publisher: (runtime) => new RmqPublisher(runtime),
  client: (runtime) => new RmqClient(runtime, runtime.settings.client),
  outbox: (runtime) => new RmqOutbox(runtime),
  'dead-letters': (runtime) => new RmqDeadLetters(runtime),
};

/** Global, so it is initialised before the app's own modules and shut down after them. */
@Module({})
export class RmqModule implements OnModuleInit, OnApplicationShutdown {
  static forRoot({ name, ...options }: RmqModuleOptions & Named): DynamicModule {
    return RmqModule.forRootAsync({ name, useFactory: () => options });
  }

  static forRootAsync({ name, imports = [], inject, useFactory }: RmqModuleAsyncOptions): DynamicModule {
    const services = Object.entries(SERVICES).flatMap(([role, create]): (Provider & { provide: unknown })[] => [
      { provide: roleToken(role, name), inject: [RUNTIME], useFactory: create },
      ...(name === undefined ? classesWithRole(role) : []).map((provide) => ({
        provide,
        useExisting: roleToken(role, name),
      })),
    ]);
    return {
      module: RmqModule,
      global: true,
      imports: [...imports, RmqLifecycleModule],
      providers: [
        { provide: RMQ_DRIVER, useValue: amqpDriver },
        { provide: OPTIONS, inject, useFactory },
        {
          provide: RUNTIME,
          inject: [OPTIONS, ModulesContainer, RMQ_DRIVER],
          useFactory: (given: RmqModuleOptions | undefined, modules: ModulesContainer, driver: Driver) => {
            const options = given ?? ({} as RmqModuleOptions);
            return new Runtime(name, options, modules, driver);
          },
        },
        { provide: SERVER, useExisting: roleToken('server', name) },
        Subscriber,
        ...services,
      ],
      exports: services,
    };
  }

  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(SERVER) private readonly server: RmqServer,
  ) {}

  onModuleInit(): Promise<void> {
    return this.server.lifecycle.beforeAppInit();
  }

  async onApplicationShutdown(): Promise<void> {
    await this.server.close();
    await this.runtime.close();
  }
}
