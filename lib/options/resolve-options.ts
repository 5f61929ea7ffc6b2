import { isDeepStrictEqual } from 'node:util';
import { exchangeOf } from '../common/exchange.js';
import type { MessageContract } from '../contract/define-message.js';
import { newBroadcastName } from '../wire/format.js';
import { DEFAULTS, handlerSchema } from './handler-options.js';
import type { HandlerSettings, QueueSettings, RmqHandlerOptions } from './handler-options.js';
import type { ModuleOptions } from './module-options.js';
import {
  broadcastConflicts,
  contractConflicts,
  handlerConflicts,
  NOT_FOR_BROADCAST,
  queueConflicts,
} from './option-conflicts.js';
import { defined, problemsIn, show } from '../common/schema.js';

/** A handler, as its decorators or the call of `subscribe` describe it. */
export interface DeclaredHandler {
  readonly name: string;
  readonly options: RmqHandlerOptions;
  /** From `@EventPattern` or `@MessagePattern`. */
  readonly patterns?: { readonly kind: 'event' | 'message'; readonly keys: readonly string[] };
}

export interface Resolution {
  readonly queues: QueueSettings[];
  readonly problems: string[];
}

interface Member {
  readonly settings: HandlerSettings;
  /** What was set for this handler alone. */
  readonly own: RmqHandlerOptions;
  /** All layers together. */
  readonly options: RmqHandlerOptions;
  readonly problems: readonly string[];
}

const QUEUE_OPTIONS = ['prefetch', 'concurrency', 'dlx', 'queueType', 'queueArguments', 'brake'] as const;

/** An ordered queue cannot resize its window, and a key that is being retried uses up part of it. */
const ORDERED_PREFETCH_PER_HANDLER = 8;

/** Applies `defaults`, the decorator and `handlers[name]` in that order, and groups the handlers by queue. */
export function resolveHandlers(declared: readonly DeclaredHandler[], module: ModuleOptions): Resolution {
  const problems: string[] = [];
  const members = new Map<string, Member[]>();
  const names = new Set<string>();

  for (const handler of declared) {
    const member = memberOf(handler, module);
    const clash = names.has(handler.name) ? ['another handler has this name; set name on one of them'] : [];
    names.add(handler.name);
    problems.push(...[...member.problems, ...clash].map((problem) => `${handler.name}: ${problem}`));
    const { queue } = member.options;
    if (queue) members.set(queue, [...(members.get(queue) ?? []), member]);
  }
  for (const name of Object.keys(module.handlers ?? {}).filter((name) => !names.has(name))) {
    const known = [...names].join(', ') || '(none declared)';
    problems.push(`handlers[${show(name)}] names no handler; use one of: ${known}`);
  }
  const queues = [...members].map(([name, group]) => queueOf(name, group, problems));
  return { queues, problems: [...problems, ...queues.flatMap((queue) => queueConflicts(queue, module))] };
}

function memberOf(handler: DeclaredHandler, module: ModuleOptions): Member {
  const given = [handler.options, module.handlers?.[handler.name]];
  const own = { ...validPart(given[0]), ...validPart(given[1]) };
  const { broadcast, message } = { ...validPart(module.defaults), ...own };
  const defaults = broadcast ? broadcastDefaults(module.defaults) : module.defaults;
  const fromContract = message && contractOptions(message);
  const ownQueue = broadcast ? ({ queue: newBroadcastName(handler.name), queueType: 'classic' } as const) : undefined;
  const options = { ...validPart(defaults), ...fromContract, ...own, ...ownQueue };
  const settings = settingsOf(handler, options, own);
  const problems = [
    ...problemsIn(handler.options, handlerSchema),
    ...missingOptions([defaults, ...given, defined(fromContract), ownQueue]),
    ...(message ? contractConflicts(message, own) : []),
    ...(broadcast ? broadcastConflicts(settings, own, module) : []),
    ...handlerConflicts(settings, module),
  ];
  return { settings, own, options, problems };
}

function contractOptions({ exchange, routingKey, reply }: MessageContract): RmqHandlerOptions {
  // The default exchange takes no bindings: it delivers to the queue that the key names.
  const route = exchange === '' ? { queue: routingKey, exchange: undefined } : { exchange };
  const ignoresKeys = ['fanout', 'headers'].includes(exchangeOf(exchange).type ?? 'topic');
  return { ...route, routingKey: ignoresKeys && !routingKey ? undefined : routingKey, ...(reply && { rpc: true }) };
}

function broadcastDefaults(defaults: RmqHandlerOptions = {}): RmqHandlerOptions {
  const applies = ([option]: [string, unknown]): boolean =>
    !(option in NOT_FOR_BROADCAST) && option !== 'queueArguments';
  return Object.fromEntries(Object.entries(defaults ?? {}).filter(applies));
}

/** Wrong values are reported elsewhere; leaving them out lets the remaining checks run. */
function validPart(layer: RmqHandlerOptions | undefined): RmqHandlerOptions {
  const entries = Object.entries(defined(layer));
  return Object.fromEntries(
    entries.filter(([option, value]) => !problemsIn({ [option]: value }, handlerSchema).length),
  );
}

/** An option that is spelt out as `undefined` has failed to load, and is not a wish for the default. */
function missingOptions(layers: readonly (RmqHandlerOptions | undefined)[]): string[] {
  return (['queue', 'exchange', 'routingKey', 'message'] as const).flatMap((option) => {
    const last = layers.findLast((layer) => layer && Object.hasOwn(layer, option));
    if (last ? last[option] !== undefined : option !== 'queue') return [];
    const fix =
      option === 'message'
        ? 'set it to the result of defineMessage, which an import cycle can leave undefined'
        : "set it in @RmqHandler, or in the module's defaults or handlers";
    return [`${option} is undefined; ${fix}`];
  });
}

function settingsOf(handler: DeclaredHandler, options: RmqHandlerOptions, own: RmqHandlerOptions): HandlerSettings {
  const { dedupe, batch } = options;
  const dedupeOptions = typeof dedupe === 'function' ? { key: dedupe } : typeof dedupe === 'object' ? dedupe : {};
  const keys = handler.patterns ? [handler.patterns.keys, own.routingKey ?? []] : [options.routingKey ?? []];
  return {
    name: handler.name,
    exchange: options.exchange === undefined ? undefined : exchangeOf(options.exchange),
    routingKeys: [...new Set(keys.flat())],
    matchHeaders: options.matchHeaders && { 'x-match': 'all', ...options.matchHeaders },
    patternKind: handler.patterns?.kind,
    maxRetries: options.maxRetries ?? DEFAULTS.maxRetries,
    retriesRequests: own.maxRetries !== undefined,
    backoffMs: [options.backoffMs ?? DEFAULTS.backoffMs].flat(),
    annotate: options.annotate ?? false,
    validate: options.validate ?? true,
    timeoutMs: options.timeoutMs ?? DEFAULTS.timeoutMs,
    dedupe: dedupe ? { ...DEFAULTS.dedupe, ...defined(dedupeOptions) } : undefined,
    orderBy: options.orderBy,
    batch: batch && { ...batch, waitMs: batch.waitMs ?? DEFAULTS.batch.waitMs },
    rpc: options.rpc ?? false,
    message: options.message,
    enabled: options.enabled ?? true,
    rateLimit: options.rateLimit,
    maxDeferMs: options.maxDeferMs ?? DEFAULTS.maxDeferMs,
  };
}

function queueOf(name: string, members: Member[], problems: string[]): QueueSettings {
  const options = { ...members[0]?.options };
  for (const option of QUEUE_OPTIONS) {
    const [first, ...rest] = members.filter(({ own }) => own[option] !== undefined);
    if (!first) continue;
    Object.assign(options, { [option]: first.own[option] });
    for (const other of rest.filter(({ own }) => !isDeepStrictEqual(own[option], first.own[option]))) {
      problems.push(
        `${other.settings.name}: ${option} is ${show(other.own[option])}, but ${first.settings.name} sets ` +
          `${show(first.own[option])} for the same queue ${show(name)}; make them agree, or use two queues`,
      );
    }
  }
  const handlers = members.map(({ settings }) => settings);
  const ordered = handlers.some(({ orderBy }) => orderBy);
  const fixed = typeof options.prefetch === 'number' ? options.prefetch : undefined;
  const concurrency = options.concurrency ?? fixed ?? DEFAULTS.concurrency;
  return {
    name,
    handlers,
    prefetch: fixed ?? (ordered ? Math.min(concurrency * ORDERED_PREFETCH_PER_HANDLER, 65_535) : 'auto'),
    concurrency,
    dlx: typeof options.dlx === 'string' ? { exchange: options.dlx } : options.dlx,
    queueType: options.queueType ?? 'quorum',
    queueArguments: options.queueArguments ?? {},
    brake: options.brake ? { ...DEFAULTS.brake, ...(options.brake === true ? {} : defined(options.brake)) } : undefined,
    ordered,
    broadcast: options.broadcast ?? false,
  };
}
