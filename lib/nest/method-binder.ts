import type { ArgumentsHost, Type } from '@nestjs/common';
import type { ApplicationConfig } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import type { MessageHandler } from '@nestjs/microservices';
import { EMPTY } from 'rxjs';
import { normalizePattern, requireMethods, unsupportedNest } from './nest-internals.js';
import type { ApplyPipes, CreatePipesFn, Parameter } from './validation/with-validation.js';

/** Where a method is in Nest's container. */
export interface MethodSite {
  readonly module: Module;
  readonly wrapper: InstanceWrapper;
  readonly type: Type;
  readonly method: string;
  readonly isProvider: boolean;
}

/** What a handler adds to Nest's way of calling its method. */
export interface CallHooks {
  /** Runs in place of the method's body. */
  readonly body?: (...args: never[]) => unknown;
  /** Gets an error as it was thrown, before any filter sees it, with the call's context. */
  onError(error: unknown, context: unknown): void;
  /** Gets every pipe that applies, global ones included. For a request-scoped method that is once for each call. */
  createPipes(create: CreatePipesFn, pipes: readonly unknown[], parameters: readonly Parameter[]): ApplyPipes | null;
}

interface ExceptionsHandler {
  invokeCustomFilters: (error: unknown, host: ArgumentsHost) => unknown;
}

interface FiltersContext {
  readonly config: ApplicationConfig;
  create(...args: unknown[]): ExceptionsHandler;
}

interface ContextCreator {
  readonly exceptionFiltersContext: FiltersContext;
  readonly createPipesFn: CreatePipesFn;
  readonly create: (instance: unknown, callback: unknown, ...rest: unknown[]) => unknown;
}

interface Injector {
  loadPerContext(
    instance: unknown,
    module: Module,
    among: unknown,
    id: unknown,
    wrapper: InstanceWrapper,
  ): Promise<unknown>;
  loadEnhancersPerContext(owner: object, id: unknown, inquirer: InstanceWrapper): Promise<void>;
}

/** The members of Nest's `ListenersController` that are used here. Most are private. */
interface Listeners {
  readonly contextCreator: ContextCreator;
  readonly exceptionFiltersContext: FiltersContext;
  readonly injector: Injector;
  readonly metadataExplorer: { explore(instance: unknown): { methodKey: string }[] };
  insertEntrypointDefinition(...args: unknown[]): void;
  registerPatternHandlers(wrapper: InstanceWrapper, server: object, moduleKey: string): void;
}

/** An object that behaves as `base` does, except for `overrides`. `base` is not changed. */
function derive<T extends object>(base: T, overrides: Partial<T>): T {
  return Object.assign(Object.create(base) as T, overrides);
}

/**
 * Has Nest's own `ListenersController` wrap a method in guards, interceptors, pipes, filters and request scope, whether
 * it is on a controller or on a provider. Each method gets a derived controller, so Nest's objects stay as they are.
 */
export class MethodBinder {
  private readonly listeners: Listeners;

  constructor(listeners: unknown) {
    requireMethods(listeners, [
      'registerPatternHandlers',
      'metadataExplorer.explore',
      'contextCreator.create',
      'contextCreator.createPipesFn',
      'contextCreator.exceptionFiltersContext.create',
      'exceptionFiltersContext.config.getGlobalRequestGuards',
      'injector.loadPerContext',
      'injector.loadEnhancersPerContext',
    ]);
    this.listeners = listeners as Listeners;
    requireMethods(
      this.listeners.exceptionFiltersContext.create({}, () => undefined),
      ['invokeCustomFilters'],
    );
  }

  /** The method's callbacks, by pattern. */
  bind(site: MethodSite, hooks: CallHooks): Map<string, MessageHandler> {
    const { listeners } = this;
    const exceptionFiltersContext = this.filtersFor(hooks);
    const { wrapper, injector } = site.isProvider ? this.asController(site) : { ...site, injector: listeners.injector };
    const own = derive(listeners, {
      exceptionFiltersContext,
      injector,
      contextCreator: this.creatorFor(hooks, exceptionFiltersContext),
      metadataExplorer: {
        explore: (instance) =>
          listeners.metadataExplorer.explore(instance).filter((one) => one.methodKey === site.method),
      },
      // Nest's graph of the app would keep an entry for each subscription that there ever was.
      ...(hooks.body && { insertEntrypointDefinition: () => undefined }),
    });
    const callbacks = new Map<string, MessageHandler>();
    const addHandler = (pattern: unknown, callback: MessageHandler): unknown =>
      callbacks.set(normalizePattern(pattern), callback);
    own.registerPatternHandlers(wrapper, { addHandler }, site.module.token);
    if (!callbacks.size) throw unsupportedNest(`registers no handler for ${site.type.name}.${site.method}`);
    return callbacks;
  }

  /** Nest turns every error into "Internal server error", or into whatever a filter returns, success included. */
  private filtersFor(hooks: CallHooks): FiltersContext {
    const base = this.listeners.exceptionFiltersContext;
    return derive(base, {
      create: (...args) => {
        const handler = base.create(...args);
        const invokeFilters = handler.invokeCustomFilters;
        handler.invokeCustomFilters = (error, host) => {
          hooks.onError(error, host.getArgByIndex(1));
          // Any result keeps Nest's fallback from logging each failure a second time, unthrottled.
          return invokeFilters.call(handler, error, host) ?? EMPTY;
        };
        return handler;
      },
    });
  }

  private creatorFor(hooks: CallHooks, exceptionFiltersContext: FiltersContext): ContextCreator {
    const base = this.listeners.contextCreator;
    const createPipesFn = base.createPipesFn.bind(base);
    return derive(base, {
      exceptionFiltersContext,
      createPipesFn: (pipes, parameters) => hooks.createPipes(createPipesFn, pipes, parameters),
      create(this: ContextCreator, instance, callback, ...rest) {
        return base.create.call(this, instance, hooks.body ?? callback, ...rest);
      },
    });
  }

  /**
   * Nest looks for a request-scoped handler among the controllers, and ties global enhancers with a scope to controllers
   * alone. Here they are made for each message, while the provider keeps its own scope for those that inject it.
   */
  private asController({ wrapper }: MethodSite): { wrapper: InstanceWrapper; injector: Injector } {
    const { injector, exceptionFiltersContext } = this.listeners;
    const { config } = exceptionFiltersContext;
    const scoped = [
      ...config.getGlobalRequestGuards(),
      ...config.getGlobalRequestInterceptors(),
      ...config.getGlobalRequestPipes(),
      ...config.getGlobalRequestFilters(),
    ];
    const isStatic = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
    const enhancers = [...(isStatic ? (wrapper.getEnhancersMetadata() ?? []) : []), ...scoped];
    const asHandler = derive(wrapper, { isDependencyTreeStatic: () => isStatic && !scoped.length });
    return {
      wrapper: asHandler,
      injector: derive(injector, {
        loadPerContext: async (instance, module, _controllers, id) => {
          const loaded = isStatic
            ? instance
            : await injector.loadPerContext(instance, module, module.providers, id, wrapper);
          await injector.loadEnhancersPerContext({ getEnhancersMetadata: () => enhancers }, id, asHandler);
          return loaded;
        },
      }),
    };
  }
}
