import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { environment } from './environment.js';

export type Library = typeof import('../../lib/broker/link.js') &
  typeof import('../../lib/common/errors.js') &
  typeof import('../../lib/consume/queue-consumer.js') &
  typeof import('../../lib/delay/delay-queue.js') &
  typeof import('../../lib/publish/producer.js') &
  typeof import('../../lib/rate-limit/memory-store.js') &
  typeof import('../../lib/dedupe/memory-store.js') &
  typeof import('../../lib/options/module-options.js') &
  typeof import('../../lib/options/resolve-options.js') &
  typeof import('../../lib/publish/sender.js') &
  typeof import('../../lib/telemetry/reporter.js');

/** Each module's place today, and in the first release where that differs. */
const MODULES = [
  ['broker/link'],
  ['common/errors', 'policy/errors'],
  ['consume/queue-consumer'],
  ['dedupe/memory-store'],
  ['options/module-options', 'policy/module-options'],
  ['options/resolve-options', 'policy/resolve-options'],
  ['publish/sender'],
  ['telemetry/reporter'],
];

/** The first release lacks these. */
const LATER_MODULES = ['delay/delay-queue', 'publish/producer', 'rate-limit/memory-store'];

/** Loads the code under test from a CommonJS build, such as dist/cjs. */
export function loadLibrary(folder: string): Library {
  const load = createRequire(join(folder, 'index.js'));
  const find = (places: string[]): string | undefined =>
    places.map((place) => join(folder, `${place}.js`)).find((path) => existsSync(path));
  const replace = (place: string, replacement: (exports: any) => object): void => {
    const path = find([place]);
    if (!path) return;
    const exports = replacement(load(path));
    load.cache[load.resolve(path)]!.exports = exports;
  };

  // It draws ids ahead, which would carry over from one schedule to the next.
  replace('wire/message-id', () => ({ newMessageId: () => environment.random.bytes(15).toString('hex') }));
  // The first release keeps one gate for the whole process.
  replace('consume/gate', (exports) => {
    const gates = new WeakMap<object, unknown>();
    if (!exports.gate) return exports;
    return {
      get gate() {
        const { current } = environment.loop;
        if (!gates.has(current)) gates.set(current, new exports.gate.constructor());
        return gates.get(current);
      },
    };
  });
  const modules = [...MODULES, ...LATER_MODULES.map((place) => [place]).filter(find)];
  return Object.assign({}, ...modules.map((places) => load(find(places) ?? `./${places[0]}.js`)));
}
