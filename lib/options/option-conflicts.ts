import { isReservedArgument } from '../wire/format.js';
import { MAX_HOLD_MS, stepAfter } from '../policy/decide.js';
import { DEFAULTS } from './handler-options.js';
import type { MessageContract } from '../contract/define-message.js';
import type { HandlerSettings, QueueSettings, RmqHandlerOptions } from './handler-options.js';
import type { ModuleOptions } from './module-options.js';
import { show } from '../common/schema.js';

type Check = readonly [failed: unknown, problem: string];

const failing = (checks: readonly Check[]): string[] => checks.filter(([failed]) => failed).map(([, text]) => text);

const runs = (handler: HandlerSettings, module: ModuleOptions): boolean => handler.enabled && module.consume !== false;

/** Options of one handler that are each valid, but cannot work together. */
export function handlerConflicts(handler: HandlerSettings, module: ModuleOptions): string[] {
  const { exchange, routingKeys, matchHeaders, batch, dedupe, orderBy, rateLimit } = handler;
  const type = exchange && (exchange.type ?? 'topic');
  return failing([
    [
      dedupe && !module.dedupeStore && runs(handler, module),
      'dedupe is on, but the module has no dedupeStore; pass a RedisDedupeStore or a PostgresDedupeStore',
    ],
    [
      rateLimit && !module.rateLimitStore && runs(handler, module),
      'rateLimit is set, but the module has no rateLimitStore; pass a RedisRateLimitStore, ' +
        'or a MemoryRateLimitStore where only one process runs',
    ],
    [type === 'direct' && !routingKeys.length, 'routingKey is undefined; a direct exchange needs one to bind with'],
    [type === 'headers' && !matchHeaders, 'matchHeaders is undefined; a headers exchange needs it to bind with'],
    [
      matchHeaders && type !== 'headers',
      `matchHeaders is ${show(matchHeaders)}, which only a headers exchange uses; set exchange: { name, type: 'headers' }`,
    ],
    [batch && orderBy, 'batch cannot be used with orderBy, as a failed batch is taken apart; remove one'],
    [batch && rateLimit, 'batch cannot be used with rateLimit, which starts one message at a time; remove one'],
    [
      batch && (handler.rpc || handler.patternKind === 'message'),
      'batch cannot be used on a handler that answers requests; remove one',
    ],
    [
      orderBy && waitsTooLongInPlace(handler),
      `backoffMs is ${show(handler.backoffMs)} with maxRetries ${handler.maxRetries}, but with orderBy a message waits ` +
        "in the process, within the broker's consumer time-out; keep each step to 5 minutes and the sum to 25",
    ],
  ]);
}

/** What a queue that ends with its process cannot offer, and why. The module's `defaults` for these are passed over. */
export const NOT_FOR_BROADCAST = {
  queue: 'each replica has a queue of its own',
  queueType: 'its queue is always a classic one',
  dlx: 'it keeps no dead letters',
  annotate: 'it keeps no dead letters',
  dedupe: 'one replica would make the others skip the message',
  rateLimit: 'the replicas have no queue in common to share a limit on',
  brake: 'its retries stay in the process',
  rpc: 'every replica would answer',
} as const;

export function broadcastConflicts(handler: HandlerSettings, own: RmqHandlerOptions, module: ModuleOptions): string[] {
  return failing([
    [!handler.exchange, 'broadcast needs an exchange to bind the queue of each replica to; set exchange or message'],
    ...Object.entries(NOT_FOR_BROADCAST).map(([option, why]): Check => {
      return [own[option as keyof RmqHandlerOptions], `broadcast cannot be used with ${option}, as ${why}; remove one`];
    }),
    [
      !own.rpc && (handler.rpc || handler.patternKind === 'message'),
      `broadcast cannot be used on a handler that answers requests, as ${NOT_FOR_BROADCAST.rpc}; remove one`,
    ],
    [
      runs(handler, module) && module.declare === false,
      'broadcast cannot be used with declare: false, as each replica declares its own queue; ' +
        'serve it from a second, named RmqModule whose account may configure "warren.broadcast.*"',
    ],
  ]);
}

export function contractConflicts(message: MessageContract, own: RmqHandlerOptions): string[] {
  return failing([
    ...(['exchange', 'routingKey'] as const).map((option): Check => {
      return [own[option] !== undefined, `${option} is ${show(own[option])}, but message sets it too; remove one`];
    }),
    [
      message.exchange === '' && own.queue !== undefined && own.queue !== message.routingKey,
      `queue is ${show(own.queue)}, but message is sent straight to the queue ${show(message.routingKey)}; leave queue out`,
    ],
  ]);
}

export function queueConflicts(queue: QueueSettings, module: ModuleOptions): string[] {
  const { name, handlers, prefetch, concurrency, dlx } = queue;
  const disabled = handlers.filter(({ enabled }) => !enabled).map((handler) => handler.name);
  const problems = failing([
    [name.startsWith('amq.'), `queue is ${show(name)}, but the broker reserves "amq."; choose another name`],
    [
      typeof prefetch === 'number' && concurrency > prefetch,
      `concurrency is ${concurrency}, but prefetch ${prefetch} never holds that many; raise prefetch or lower concurrency`,
    ],
    [name === module.delayQueue, `queue is ${show(name)}, which is also the module's delayQueue; rename one`],
    [
      disabled.length && disabled.length < handlers.length,
      `enabled is false for ${disabled.join(', ')}, but the others on ${show(name)} would still take every message ` +
        'from that queue; disable them all, or give each a queue of its own',
    ],
    [queue.ordered && queue.brake, 'brake cannot be used with orderBy, as probes change the order; remove one'],
    [
      dlx && (dlx.queue === name || handlers.some(({ exchange }) => exchange?.name === dlx.exchange)),
      `dlx is ${show(dlx)}, which can lead dead letters back into the queue; give it names of its own`,
    ],
    ...handlers.map(({ batch }): Check => {
      const tooSmall = batch && typeof prefetch === 'number' && prefetch < batch.size;
      return [tooSmall, `prefetch is ${prefetch}, so a batch of ${batch?.size} never fills; raise it or use 'auto'`];
    }),
    ...Object.keys(queue.queueArguments).map((argument): Check => {
      const reserved = argument === 'x-queue-type' || (queue.queueType === 'quorum' && isReservedArgument(argument));
      return [reserved, `queueArguments sets ${show(argument)}, which the library manages; use dlx and queueType`];
    }),
  ]);
  const owners = handlers.map((handler) => handler.name).join(', ');
  return [...problems.map((problem) => `${owners}: ${problem}`), ...clashingRoutes(queue)];
}

function waitsTooLongInPlace(handler: HandlerSettings): boolean {
  const steps = Array.from({ length: handler.maxRetries }, (_, retry) => stepAfter(retry + 1, handler));
  return steps.some((ms) => ms > MAX_HOLD_MS) || steps.reduce((sum, ms) => sum + ms, 0) > DEFAULTS.timeoutMs;
}

/** Nest lets its own decorators repeat a pattern. Any other repeat would leave a handler that never runs. */
function clashingRoutes({ name, handlers }: QueueSettings): string[] {
  const owners = new Map<string, HandlerSettings>();
  return handlers.flatMap((handler) =>
    (handler.routingKeys.length ? handler.routingKeys : [undefined]).flatMap((key) => {
      const route = JSON.stringify([handler.exchange?.name, key, handler.matchHeaders]);
      const owner = owners.get(route);
      owners.set(route, handler);
      if (!owner || (owner.patternKind && handler.patternKind)) return [];
      return [
        `${handler.name}: routingKey is ${show(key)}, as it is for ${owner.name} on the same queue ${show(name)}; ` +
          'give them different keys, or a queue each if both should get the message',
      ];
    }),
  );
}
