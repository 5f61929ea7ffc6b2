import type { Type } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA, GUARDS_METADATA } from '@nestjs/common/constants.js';
import { INTERCEPTORS_METADATA, PIPES_METADATA } from '@nestjs/common/constants.js';
import { MetadataScanner } from '@nestjs/core';
import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { Transport } from '@nestjs/microservices';
import { PARAM_ARGS_METADATA, PATTERN_HANDLER_METADATA } from '@nestjs/microservices/constants.js';
import { PATTERN_METADATA, TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { PatternHandler } from '@nestjs/microservices/enums/pattern-handler.enum.js';
import { isRecord, show } from '../common/schema.js';
import type { RmqHandlerOptions } from '../options/handler-options.js';
import type { ModuleOptions } from '../options/module-options.js';
import type { DeclaredHandler } from '../options/resolve-options.js';
import type { MethodSite } from './method-binder.js';
import { normalizePattern } from './nest-internals.js';
import { HANDLER_OPTIONS } from './rmq-handler.decorator.js';
import { RMQ_TRANSPORT, roleToken } from './tokens.js';

export interface DiscoveredHandler extends DeclaredHandler {
  readonly site: MethodSite;
}

export interface Discovery {
  readonly handlers: DiscoveredHandler[];
  readonly problems: string[];
}

type Parameters = Record<string, { index: number; pipes?: unknown[] }>;

const ENHANCERS = [GUARDS_METADATA, INTERCEPTORS_METADATA, PIPES_METADATA, EXCEPTION_FILTERS_METADATA];
const scanner = new MetadataScanner();

/** Finds the handlers that the module called `broker` serves. It runs before the app's providers are made. */
export function discover(modules: ModulesContainer, broker: string | undefined, options: ModuleOptions): Discovery {
  const handlers: DiscoveredHandler[] = [];
  const problems: string[] = [];
  for (const method of methodsIn(modules, declaredClassOf)) {
    const own = read<RmqHandlerOptions>(method, HANDLER_OPTIONS);
    const handler = own || !method.isProvider ? handlerOf(method, own ?? {}) : undefined;
    if (!handler) continue;
    if (own ? own.broker === broker : adopts(options, broker, handler.name)) handlers.push(handler);
    const found = [...(handler.patterns ? [] : unfilledParameters(method)), ...skippedEnhancers(method)];
    if (own && ![...modules.values()].some(({ providers }) => providers.has(roleToken('server', own.broker)))) {
      found.push(`broker is ${show(own.broker)}; set it to the name of an imported RmqModule`);
    }
    problems.push(...found.map((problem) => `${handler.name}: ${problem}`));
  }
  return { handlers, problems };
}

/** Handlers on what factories have returned by now, which `discover` could not see. */
export function undiscovered(modules: ModulesContainer): string[] {
  const known = new Set(methodsIn(modules, declaredClassOf).map(({ type }) => type));
  return methodsIn(modules, ({ instance }) => classOf(instance))
    .filter((method) => !known.has(method.type) && read(method, HANDLER_OPTIONS))
    .map(
      ({ type, method }) =>
        `${type.name}.${method}: its provider comes from a factory, whose class is not known in time; ` +
        `list ${type.name} itself in providers, or call RmqServer.subscribe`,
    );
}

/** Controllers come first, in the order in which Nest registers them. A class that is provided twice counts once. */
function methodsIn(modules: ModulesContainer, typeOf: (wrapper: InstanceWrapper) => Type | undefined): MethodSite[] {
  const seen = new Set<Type>();
  const methodsOf = (module: Module, wrapper: InstanceWrapper, isProvider: boolean): MethodSite[] => {
    const type = typeOf(wrapper);
    if (!type?.prototype || (isProvider && seen.has(type))) return [];
    seen.add(type);
    const names = scanner.getAllMethodNames(type.prototype as object);
    return names.map((method) => ({ module, wrapper, isProvider, type, method }));
  };
  return (['controllers', 'providers'] as const).flatMap((kind) =>
    [...modules.values()].flatMap((module) =>
      [...module[kind].values()].flatMap((wrapper) => methodsOf(module, wrapper, kind === 'providers')),
    ),
  );
}

function declaredClassOf({ inject, metatype, instance }: InstanceWrapper): Type | undefined {
  return inject ? undefined : ((metatype as Type | null) ?? classOf(instance));
}

function classOf(instance: unknown): Type | undefined {
  return isRecord(instance)
    ? (Object.getPrototypeOf(instance) as { constructor?: Type } | null)?.constructor
    : undefined;
}

function functionOf({ type, method }: MethodSite): (...args: unknown[]) => unknown {
  return Reflect.get(type.prototype as object, method) as (...args: unknown[]) => unknown;
}

function read<T>(method: MethodSite, metadata: string): T | undefined {
  return Reflect.getMetadata(metadata, functionOf(method)) as T | undefined;
}

function parametersOf({ type, method }: MethodSite): Parameters[string][] | undefined {
  const given = Reflect.getMetadata(PARAM_ARGS_METADATA, type, method) as Parameters | undefined;
  return given && Object.values(given);
}

/** A method with only Nest's decorators may be meant for another transport, so it needs a queue to be taken. */
function adopts({ defaults, handlers }: ModuleOptions, broker: string | undefined, name: string): boolean {
  return handlers?.[name] !== undefined || (broker === undefined && isRecord(defaults) && 'queue' in defaults);
}

function handlerOf(site: MethodSite, options: RmqHandlerOptions): DiscoveredHandler | undefined {
  const kind = read<PatternHandler>(site, PATTERN_HANDLER_METADATA);
  const transport = read<unknown>(site, TRANSPORT_METADATA);
  if (kind === undefined || ![undefined, Transport.RMQ, RMQ_TRANSPORT].includes(transport as undefined))
    return undefined;
  const patterns = {
    kind: kind === PatternHandler.EVENT ? ('event' as const) : ('message' as const),
    keys: (read<unknown[]>(site, PATTERN_METADATA) ?? []).map(normalizePattern),
  };
  const name = options.name ?? `${site.type.name}.${site.method}`;
  return { name, options, patterns: transport === RMQ_TRANSPORT ? undefined : patterns, site };
}

function unfilledParameters(method: MethodSite): string[] {
  // With no decorators at all, Nest passes the payload first.
  const filled = parametersOf(method)?.map(({ index }) => index) ?? [0];
  return Array.from({ length: functionOf(method).length }, (_, at) => at)
    .filter((at) => !filled.includes(at))
    .map((at) => `parameter ${at + 1} would be undefined; give it @Payload() or @Ctx()`);
}

/** Nest makes the enhancers of a provider only if it scans its class, and silently leaves out those it has not made. */
function skippedEnhancers(method: MethodSite): string[] {
  if (!method.isProvider) return [];
  const { type, module } = method;
  const enhancers = [
    ...ENHANCERS.flatMap((key) => [Reflect.getMetadata(key, type) as unknown, read(method, key)].flat()),
    ...(parametersOf(method) ?? []).flatMap(({ pipes }) => pipes ?? []),
  ];
  return enhancers
    .filter((enhancer): enhancer is Type => typeof enhancer === 'function' && !module.injectables.has(enhancer))
    .map(({ name }) => `Nest would skip ${name} on this kind of provider; list ${type.name} itself in providers`);
}
