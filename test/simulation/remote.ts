import type { Actor } from './event-loop.js';
import type { Network } from './network.js';

/** A store as `caller` sees it over the network: each call takes time, and a dead process makes none. */
export function remote<T>(target: T, caller: Actor, network: Network): T {
  if (Array.isArray(target)) return target.map((item) => remote(item, caller, network)) as T;
  if (typeof target !== 'object' || target === null) return target;
  const { loop } = network;
  const call = (method: () => unknown): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const answer = (settle: () => void): unknown => loop.at(loop.now + network.latencyMs(), caller, settle);
      if (!caller.isAlive) return;
      loop.at(loop.localNow + network.latencyMs(), loop.outside, () => {
        Promise.resolve(method()).then(
          (result) => answer(() => resolve(remote(result, caller, network))),
          (error) => answer(() => reject(error)),
        );
      });
    });
  return new Proxy(target, {
    get: (object, name) => {
      const member = Reflect.get(object, name);
      return typeof member === 'function' ? (...args: unknown[]) => call(() => member.apply(object, args)) : member;
    },
  });
}
