import { Inject } from '@nestjs/common';
import type { InjectionToken, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';

/** The broker behind every `RmqModule` of an app. The test kit overrides this provider. */
export const RMQ_DRIVER = Symbol.for('nestjs-warren.driver');

/** Keeps `@RmqHandler` methods off the app's other transports. */
export const RMQ_TRANSPORT = Symbol.for('nestjs-warren.transport');

const ROLE = Symbol.for('nestjs-warren.role');
const COPIES = Symbol.for('nestjs-warren.copies');

const copies = ((globalThis as { [COPIES]?: Map<string, Type[]> })[COPIES] ??= new Map<string, Type[]>());

/** The token that holds a role for one module. It is the same string in both builds of this package. */
export function roleToken(role: string, broker: string | undefined): string {
  return `nestjs-warren:${role}:${broker ?? ''}`;
}

/** What holds a role in each `RmqModule` of an app, by the module's name. */
export function instancesWithRole<T>(modules: ModulesContainer, role: string): Map<string | undefined, T> {
  const prefix = roleToken(role, undefined);
  const providers = [...modules.values()].flatMap((module) => [...module.providers]);
  return new Map(
    providers.flatMap(([token, { instance }]) =>
      typeof token === 'string' && token.startsWith(prefix)
        ? [[token.slice(prefix.length) || undefined, instance as T]]
        : [],
    ),
  );
}

/** Makes a class injectable by its own name, from whichever build of this package it was imported. */
export function Role(role: string): (type: Type) => void {
  return (type) => {
    Object.defineProperty(type, ROLE, { value: role });
    copies.set(role, [...(copies.get(role) ?? []), type]);
  };
}

export function classesWithRole(role: string): Type[] {
  return copies.get(role) ?? [];
}

/** The token of a named module's `RmqServer`, `RmqPublisher`, `RmqClient`, `RmqOutbox` or `RmqDeadLetters`. */
export function getRmqToken<T>(type: Type<T>, broker?: string): InjectionToken<T> {
  return roleToken(String(Reflect.get(type, ROLE)), broker);
}

export function InjectRmq(type: Type, broker?: string): PropertyDecorator & ParameterDecorator {
  return Inject(getRmqToken(type, broker));
}
