// Where Nest has no public way to do what a transport needs. Each use is checked at start-up. See also MethodBinder.
import type { ModulesContainer } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';
import { MicroservicesModule } from '@nestjs/microservices/microservices-module.js';
import { transformPatternToRoute } from '@nestjs/microservices/utils/transform-pattern.utils.js';
import { SetupError } from '../common/errors.js';

/** The method by which a server gets Nest's `ListenersController`. Registered, for the other build of this package. */
export const ATTACH = Symbol.for('nestjs-warren.attach');

/** Below that of the root module. */
const LAST_DISTANCE = -1;

interface ListenerSetup {
  readonly listenersController: unknown;
  setupListeners: (this: ListenerSetup, container: unknown, server?: { [ATTACH]?(listeners: unknown): void }) => void;
}

export function normalizePattern(pattern: unknown): string {
  return String(transformPatternToRoute(pattern as string));
}

export function unsupportedNest(change: string): SetupError {
  return new SetupError(`This release of Nest ${change}; upgrade nestjs-warren, or pin Nest`);
}

/** Throws unless `root` has a function at each dotted path. */
export function requireMethods(root: unknown, paths: readonly string[]): void {
  const valueAt = (path: string): unknown =>
    path.split('.').reduce((parent, name) => (parent as Record<string, unknown> | undefined)?.[name], root);
  const missing = paths.filter((path) => typeof valueAt(path) !== 'function');
  if (missing.length) throw unsupportedNest(`has no ${missing.join(', ')}`);
}

/**
 * Lets this library's servers register their own handlers. Nest would offer them controllers only, and nothing else
 * tells which global enhancers apply, since a hybrid app may or may not pass its own on. Other servers are untouched.
 */
export function installAttachHook(): void {
  const prototype = MicroservicesModule.prototype as unknown as ListenerSetup;
  requireMethods(prototype, ['setupListeners']);
  const original = prototype.setupListeners;
  if (ATTACH in original) return;
  const setupListeners: ListenerSetup['setupListeners'] = function (container, server) {
    if (server?.[ATTACH]) server[ATTACH](this.listenersController);
    else original.call(this, container, server);
  };
  prototype.setupListeners = Object.assign(setupListeners, { [ATTACH]: true });
}

/** Makes Nest initialise a module after all others, and destroy it before them. */
export function placeLast(module: Module): void {
  if (typeof module.distance !== 'number') throw unsupportedNest('has no Module.distance');
  module.distance = LAST_DISTANCE;
}

/** Nest orders hooks by falling `hooksPriority`, where it has one, and then by falling distance. */
export function assertPlacedLast(module: Module, modules: ModulesContainer): void {
  const priorityOf = (one: Module): number => (one as { hooksPriority?: number }).hooksPriority ?? 0;
  const comesLater = (other: Module): boolean =>
    (priorityOf(other) - priorityOf(module) || other.distance - module.distance) < 0;
  if (module.distance !== LAST_DISTANCE || [...modules.values()].some(comesLater)) {
    throw unsupportedNest('orders lifecycle hooks in a new way, so handlers could run while providers are not ready');
  }
}
