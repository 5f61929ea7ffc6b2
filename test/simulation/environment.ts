// Replaces this process's time and randomness. Timers belong to the actor that set them, and die with it.
import crypto from 'node:crypto';
import timers from 'node:timers';
import timerPromises from 'node:timers/promises';
import { EventLoop } from './event-loop.js';
import type { Turn } from './event-loop.js';
import { Random } from './random.js';

export const EPOCH_MS = Date.UTC(2030, 0, 1);

/** Each schedule puts its own here. */
export const environment = { loop: new EventLoop(), random: new Random(0) };

type Callback = (...args: unknown[]) => void;

class Timer {
  private turn: Turn | undefined;

  constructor(
    private readonly callback: () => void,
    private readonly ms: number,
    private readonly repeats = false,
  ) {
    this.refresh();
  }

  refresh(): this {
    const { loop } = environment;
    this.clear();
    this.turn = loop.at(loop.localNow + this.ms, loop.current, () => {
      if (this.repeats) this.refresh();
      this.callback();
    });
    return this;
  }

  clear(): void {
    if (this.turn) this.turn.run = undefined;
  }

  ref(): this {
    return this;
  }

  unref(): this {
    return this;
  }
}

/** As Node reads a delay. */
const delayOf = (ms = 1): number => (ms >= 1 && ms < 2 ** 31 ? Math.trunc(ms) : 1);
const clear = (timer?: Timer): void => timer?.clear();

function wait(ms: number, value: unknown, { signal }: { signal?: AbortSignal } = {}): Promise<unknown> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) return reject(signal.reason);
    const abort = (): void => {
      timer.clear();
      reject(signal?.reason);
    };
    const timer = new Timer(() => {
      signal?.removeEventListener('abort', abort);
      resolve(value);
    }, ms);
    signal?.addEventListener('abort', abort);
  });
}

export function installEnvironment(): void {
  const callbacks = {
    setTimeout: (run: Callback, ms?: number, ...args: unknown[]) => new Timer(() => run(...args), delayOf(ms)),
    setInterval: (run: Callback, ms?: number, ...args: unknown[]) => new Timer(() => run(...args), delayOf(ms), true),
    setImmediate: (run: Callback, ...args: unknown[]) => new Timer(() => run(...args), 0),
    clearTimeout: clear,
    clearInterval: clear,
    clearImmediate: clear,
  };
  Object.assign(globalThis, callbacks);
  Object.assign(timers, callbacks);
  Object.assign(timerPromises, {
    setTimeout: (ms?: number, value?: unknown, options?: object) => wait(delayOf(ms), value, options),
    setImmediate: (value?: unknown, options?: object) => wait(0, value, options),
  });
  performance.now = () => environment.loop.localNow;
  Date.now = () => EPOCH_MS + Math.floor(environment.loop.localNow);
  globalThis.Date = new Proxy(Date, {
    construct: (type, args) => Reflect.construct(type, args.length ? args : [Date.now()]),
  });
  Math.random = () => environment.random.next();
  Object.assign(crypto, {
    randomBytes: (length: number) => environment.random.bytes(length),
    randomUUID: () =>
      environment.random
        .bytes(16)
        .toString('hex')
        .replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'),
  });
}
