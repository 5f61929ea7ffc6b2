import { MetadataScanner } from '@nestjs/core';
import type { ModulesContainer } from '@nestjs/core';
import { Transport } from '@nestjs/microservices';
import { PATTERN_EXTRAS_METADATA, PATTERN_HANDLER_METADATA } from '@nestjs/microservices/constants.js';
import { PARAM_ARGS_METADATA, PATTERN_METADATA, TRANSPORT_METADATA } from '@nestjs/microservices/constants.js';
import { PatternHandler } from '@nestjs/microservices/enums/pattern-handler.enum.js';
import type { RmqHandlerOptions } from '../options/handler-options.js';
import type { ModuleOptions } from '../options/module-options.js';
import type { DeclaredHandler } from '../options/resolve-options.js';
import { isRecord, show } from '../common/schema.js';
import { normalizePattern } from './nest-internals.js';
import { HANDLER_OPTIONS } from './rmq-handler.decorator.js';
import { RMQ_TRANSPORT, roleToken } from './tokens.js';

export interface DiscoveredHandler extends DeclaredHandler {
  /** Nest passes this very object along with the method's callback, which is how the two are matched. */
  readonly extras: unknown;
}

export interface Discovery {
  readonly handlers: DiscoveredHandler[];
  readonly problems: string[];
}

interface Method {
  readonly path: string;
  /** The first required parameter that Nest would leave undefined, from 0. */
  readonly unfilled: () => number | undefined;
  readonly read: <T>(metadata: string) => T | undefined;
}

/** Finds the handlers that the module called `broker` serves, in the order in which Nest registers them. */
export function discover(modules: ModulesContainer, broker: string | undefined, options: ModuleOptions): Discovery {
  const all = [...modules.values()];
  const handlers: DiscoveredHandler[] = [];
  const problems = methodsOf(all.flatMap(({ providers }) => [...providers.values()]))
    .filter(({ read }) => read(HANDLER_OPTIONS))
    .map(({ path }) => `${path}: @RmqHandler is on a provider, where Nest never calls it; move it to a controller`);

  for (const method of methodsOf(all.flatMap(({ controllers }) => [...controllers.values()]))) {
    const own = method.read<RmqHandlerOptions>(HANDLER_OPTIONS);
    const handler = handlerOf(method, own ?? {});
    if (!handler) continue;
    if (own ? own.broker === broker : adopts(options, broker, handler.name)) handlers.push(handler);
    const unfilled = handler.patterns ? undefined : method.unfilled();
    if (unfilled !== undefined) {
      problems.push(`${handler.name}: parameter ${unfilled + 1} would be undefined; give it @Payload() or @Ctx()`);
    }
    if (own && !all.some(({ providers }) => providers.has(roleToken('server', own.broker)))) {
      problems.push(`${handler.name}: broker is ${show(own.broker)}; set it to the name of an imported RmqModule`);
    }
  }
  return { handlers, problems };
}

/** A method with only Nest's decorators may be meant for another transport, so it needs a queue to be taken. */
function adopts({ defaults, handlers }: ModuleOptions, broker: string | undefined, name: string): boolean {
  return handlers?.[name] !== undefined || (broker === undefined && isRecord(defaults) && 'queue' in defaults);
}

function handlerOf({ path, read }: Method, options: RmqHandlerOptions): DiscoveredHandler | undefined {
  const kind = read<PatternHandler>(PATTERN_HANDLER_METADATA);
  const transport = read<unknown>(TRANSPORT_METADATA);
  if (kind === undefined || ![undefined, Transport.RMQ, RMQ_TRANSPORT].includes(transport as undefined))
    return undefined;
  const patterns = {
    kind: kind === PatternHandler.EVENT ? ('event' as const) : ('message' as const),
    keys: (read<unknown[]>(PATTERN_METADATA) ?? []).map(normalizePattern),
  };
  return {
    name: options.name ?? path,
    options,
    patterns: transport === RMQ_TRANSPORT ? undefined : patterns,
    extras: read(PATTERN_EXTRAS_METADATA),
  };
}

function methodsOf(wrappers: readonly { metatype?: unknown }[]): Method[] {
  const scanner = new MetadataScanner();
  return wrappers.flatMap(({ metatype }) => {
    const { name, prototype } = (metatype ?? {}) as { name?: string; prototype?: Record<string, () => unknown> };
    if (!prototype) return [];
    return scanner.getAllMethodNames(prototype).map((method) => ({
      path: `${name}.${method}`,
      unfilled: () => {
        // With no decorators at all, Nest passes the payload first.
        const given = Reflect.getMetadata(PARAM_ARGS_METADATA, metatype as object, method) as
          Record<string, { index: number }> | undefined;
        const filled = given ? Object.values(given).map(({ index }) => index) : [0];
        return Array.from({ length: prototype[method]?.length ?? 0 }, (_, at) => at).find((at) => !filled.includes(at));
      },
      read: <T>(metadata: string) => Reflect.getMetadata(metadata, prototype[method] as object) as T | undefined,
    }));
  });
}
