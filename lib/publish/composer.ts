import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { defined, show } from '../common/schema.js';
import { exchangeOf } from '../common/exchange.js';
import { isContract } from '../contract/define-message.js';
import type { MessageContract, MessageSchema } from '../contract/define-message.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { Codec } from '../wire/body.js';
import type { Headers } from '../wire/message.js';
import { isTable } from '../wire/sendable.js';
import { assertKnownOptions, compose, MAX_DELAY_MS } from './compose.js';
import type { Publication, PublishOptions } from './compose.js';
import { unsent } from './failures.js';
import type { Target } from './failures.js';

/** Throws, or rejects, for a payload that does not fit. It returns a promise only where it has to. */
export type PayloadCheck = (schema: MessageSchema, payload: unknown, codec?: Codec) => void | Promise<void>;

export type PublishArguments =
  | [exchange: string, routingKey: string, payload: unknown, options?: PublishOptions]
  | [contract: MessageContract, payload: unknown, options?: PublishOptions];

/** Nest's envelope is JSON whatever the codec says. A contract's payload is JSON even where it is a string. */
type PayloadKind = 'plain' | 'envelope' | 'contract';

type ComposerSettings = Pick<ModuleSettings, 'codec' | 'exchanges' | 'headers'>;

const NO_OPTIONS: PublishOptions = {};

/** Makes messages as a module's options say. Each method throws a `PublishError` with the code `invalid`. */
export class Composer {
  /** The exchanges with `mandatory: false`. */
  private readonly optional: ReadonlySet<string>;

  constructor(
    private readonly settings: ComposerSettings,
    private readonly now: () => number,
    private readonly checkPayload: PayloadCheck,
  ) {
    const listed = (settings.exchanges ?? []).map(exchangeOf);
    this.optional = new Set(listed.filter(({ mandatory }) => mandatory === false).map(({ name }) => name));
  }

  /** From the arguments of `publish`. A promise only where a contract's schema answers with one. */
  composeFrom(args: PublishArguments): Publication | Promise<Publication> {
    if (isContract(args[0])) return this.composeFor(args[0], args[1], args[2] ?? NO_OPTIONS);
    const [exchange, routingKey, payload, options] = args as [string, string, unknown, PublishOptions?];
    if (typeof exchange !== 'string') {
      const problem = `publish got ${show(exchange)}; give it an exchange's name, or the result of defineMessage`;
      throw new PublishError('invalid', problem);
    }
    return this.compose({ exchange, routingKey }, payload, options ?? NO_OPTIONS);
  }

  compose(target: Target, payload: unknown, options: PublishOptions, kind: PayloadKind = 'plain'): Publication {
    const { exchange, routingKey } = target;
    const { codec, headers } = this.settings;
    assertKnownOptions(target, options);
    const message = compose(
      exchange,
      routingKey,
      payload,
      options,
      kind === 'envelope' ? undefined : codec,
      kind === 'contract',
    );
    if (options.mandatory === undefined && this.optional.has(exchange)) message.mandatory = false;
    if (headers) message.headers = withDefaults(target, message.headers, headers);
    return { message, dueAt: this.dueAt(target, options) };
  }

  /** A promise only where the schema answers with one, so that publishes keep their order. */
  composeFor(contract: MessageContract, payload: unknown, options: PublishOptions): Publication | Promise<Publication> {
    const exchange = exchangeOf(contract.exchange);
    const target = { exchange: exchange.name, routingKey: contract.routingKey };
    const { message, dueAt } = this.compose(target, payload, options, 'contract');
    const publication = { message, dueAt, exchange };
    const refuse = (error: unknown): never => {
      const reason = reasonOf((error as Partial<Error> | undefined)?.message ?? error);
      throw unsent(target, 'invalid', `does not fit its contract: ${reason}`, error);
    };
    try {
      const checking = this.checkPayload(contract.schema, payload, this.settings.codec);
      return checking ? checking.then(() => publication, refuse) : publication;
    } catch (error) {
      return refuse(error);
    }
  }

  private dueAt(target: Target, { delayMs, deliverAt }: PublishOptions): number | undefined {
    if (delayMs === undefined && deliverAt === undefined) return undefined;
    if (delayMs !== undefined && deliverAt) throw unsent(target, 'invalid', 'has delayMs and deliverAt; keep one');
    const now = this.now();
    const dueAt = deliverAt?.getTime() ?? Math.ceil(now + (delayMs ?? 0));
    if (dueAt - now <= MAX_DELAY_MS + 1) return dueAt;
    throw unsent(target, 'invalid', `has the deliverAt ${show(deliverAt)}; set it to a time within a year`);
  }
}

/** `own`, completed with what the module's `headers` hook gives. */
function withDefaults(target: Target, own: Headers | undefined, hook: () => unknown): Headers | undefined {
  try {
    const defaults = hook();
    if (defaults === undefined || defaults === null) return own;
    if (!isTable(defaults)) throw new TypeError('it must return a plain object, and not a promise');
    return { ...defined(defaults), ...defined(own) };
  } catch (error) {
    throw unsent(target, 'invalid', `got no headers from the module's headers option: ${reasonOf(error)}`, error);
  }
}
