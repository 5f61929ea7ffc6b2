import { isDeepStrictEqual } from 'node:util';
import { DEFAULTS, handlerSchema } from './handler-options.js';
import type { ExchangeOptions, HandlerSettings, QueueSettings, RmqHandlerOptions } from './handler-options.js';
import type { ModuleOptions } from './module-options.js';
import { handlerConflicts, queueConflicts } from './option-conflicts.js';
import { defined, problemsIn, show } from '../common/schema.js';

/** A controller method, as its decorators describe it. */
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
}

const QUEUE_OPTIONS = ['prefetch', 'concurrency', 'dlx', 'queueType', 'queueArguments', 'brake'] as const;

/** An ordered queue cannot resize its window, and a key that is being retried uses up part of it. */
const ORDERED_PREFETCH_PER_HANDLER = 8;

/** Applies `defaults`, the decorator and `handlers[name]` in that order, and groups the handlers by queue. */
export function resolveHandlers(declared: readonly DeclaredHandler[], module: ModuleOptions): Resolution {
  const problems: string[] = [];
  const members = new Map<string, Member[]>();
  const names = declared.map(({ name }) => name);

  for (const [at, handler] of declared.entries()) {
    const layers = [module.defaults, handler.options, module.handlers?.[handler.name]];
    const own = { ...validPart(layers[1]), ...validPart(layers[2]) };
    const options = { ...validPart(layers[0]), ...own };
    const settings = settingsOf(handler, options, own);
    const found = [
      ...problemsIn(handler.options, handlerSchema),
      ...missingNames(layers),
      ...handlerConflicts(settings, module),
      ...(names.indexOf(handler.name) < at ? ['another handler has this name; set name on one of them'] : []),
    ];
    problems.push(...found.map((problem) => `${handler.name}: ${problem}`));
    if (options.queue) members.set(options.queue, [...(members.get(options.queue) ?? []), { settings, own }]);
  }
  for (const name of Object.keys(module.handlers ?? {}).filter((name) => !names.includes(name))) {
    problems.push(`handlers[${show(name)}] names no handler; use one of: ${names.join(', ') || '(none declared)'}`);
  }
  const queues = [...members].map(([name, group]) => queueOf(name, group, validPart(module.defaults), problems));
  return { queues, problems };
}

export function exchangeOf(exchange: string | ExchangeOptions): ExchangeOptions {
  return typeof exchange === 'string' ? { name: exchange } : exchange;
}

/** Wrong values are reported elsewhere; leaving them out lets the remaining checks run. */
function validPart(layer: RmqHandlerOptions | undefined): RmqHandlerOptions {
  const entries = Object.entries(defined(layer));
  return Object.fromEntries(
    entries.filter(([option, value]) => !problemsIn({ [option]: value }, handlerSchema).length),
  );
}

/** A name that is spelt out as `undefined` is a setting that failed to load, not a wish for the default. */
function missingNames(layers: readonly (RmqHandlerOptions | undefined)[]): string[] {
  return (['queue', 'exchange', 'routingKey'] as const).flatMap((option) => {
    const last = layers.findLast((layer) => layer && Object.hasOwn(layer, option));
    if (last ? last[option] !== undefined : option !== 'queue') return [];
    return [`${option} is undefined; set it in @RmqHandler, or in the module's defaults or handlers`];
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

function queueOf(name: string, members: Member[], defaults: RmqHandlerOptions, problems: string[]): QueueSettings {
  const options = { ...defaults };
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
  const queue: QueueSettings = {
    name,
    handlers,
    prefetch: fixed ?? (ordered ? Math.min(concurrency * ORDERED_PREFETCH_PER_HANDLER, 65_535) : 'auto'),
    concurrency,
    dlx: typeof options.dlx === 'string' ? { exchange: options.dlx } : options.dlx,
    queueType: options.queueType ?? 'quorum',
    queueArguments: options.queueArguments ?? {},
    brake: options.brake ? { ...DEFAULTS.brake, ...(options.brake === true ? {} : defined(options.brake)) } : undefined,
    ordered,
    broadcast: false,
  };
  problems.push(...queueConflicts(queue));
  return queue;
}
