import { Controller, Get, Inject, Module, Post, Req, Res, VERSION_NEUTRAL } from '@nestjs/common';
import type { DynamicModule, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { checkConsoleOptions, checkPath, DEFAULT_PATH } from './console-options.js';
import type { RmqConsoleOptions } from './console-options.js';
import { MountedConsole } from './mounted-console.js';
import type { FrameworkRequest, FrameworkResponse } from './mounted-console.js';

interface Mounting {
  /** Below the app's global prefix. Default `warren`. */
  path?: string;
  /** For the console's controller, such as `UseGuards(SessionGuard)` or the app's own `Public()`. */
  decorators?: readonly ClassDecorator[];
}

export interface RmqConsoleAsyncOptions
  extends
    Mounting,
    Pick<ModuleMetadata, 'imports'>,
    Pick<FactoryProvider<RmqConsoleOptions>, 'inject' | 'useFactory'> {}

type Routed = FrameworkRequest & { params: { name?: string } };

const OPTIONS = Symbol('options');

/** Serves the console from the app's own HTTP server, for the queues of all its `RmqModule`s. */
@Module({})
export class RmqConsoleModule {
  static forRoot(options: RmqConsoleOptions & Mounting): DynamicModule {
    const { path, decorators, ...rest } = { ...options };
    return RmqConsoleModule.forRootAsync({ path, decorators, useFactory: () => rest });
  }

  static forRootAsync({
    path = DEFAULT_PATH,
    decorators = [],
    imports,
    inject,
    useFactory,
  }: RmqConsoleAsyncOptions): DynamicModule {
    checkPath(path);
    return {
      module: RmqConsoleModule,
      imports,
      controllers: [controllerAt(path, decorators)],
      providers: [
        { provide: OPTIONS, inject, useFactory },
        {
          provide: MountedConsole,
          inject: [OPTIONS, ModulesContainer],
          useFactory: (options: RmqConsoleOptions | undefined, modules: ModulesContainer) =>
            new MountedConsole(checkConsoleOptions(options), modules),
        },
      ],
    };
  }
}

/** A controller, so that the app's prefix, middleware and guards apply. Its routes need no wildcard. */
function controllerAt(path: string, decorators: readonly ClassDecorator[]): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  class RmqConsoleController {
    constructor(@Inject(MountedConsole) private readonly mounted: MountedConsole) {}

    @Get(['', ':name'])
    file(@Req() request: Routed, @Res() response: FrameworkResponse): Promise<void> {
      return this.mounted.handle(request, response, request.params.name ?? '');
    }

    @Get('api/:name')
    read(@Req() request: Routed, @Res() response: FrameworkResponse): Promise<void> {
      return this.mounted.handle(request, response, `api/${request.params.name}`);
    }

    @Post('api/:name')
    command(@Req() request: Routed, @Res() response: FrameworkResponse): Promise<void> {
      return this.read(request, response);
    }
  }
  for (const decorate of decorators) decorate(RmqConsoleController);
  return RmqConsoleController;
}
