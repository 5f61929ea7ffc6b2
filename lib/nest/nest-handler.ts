import { ValidationPipe } from '@nestjs/common';
import { RmqRecord } from '@nestjs/microservices';
import type { MessageHandler } from '@nestjs/microservices';
import { concatMap, isObservable, of } from 'rxjs';
import type { Observable } from 'rxjs';
import type { Attempt, Handler } from '../consume/attempt/attempt.js';
import type { Answer } from '../consume/attempt/reply.js';
import { PermanentError } from '../common/errors.js';
import type { MessageSchema } from '../contract/define-message.js';
import type { HandlerSettings } from '../options/handler-options.js';
import { matchesTopic } from '../topology/matching.js';
import type { Codec } from '../wire/body.js';
import { errorReplyFor } from '../wire/envelope.js';
import type { CallHooks, MethodBinder, MethodSite } from './method-binder.js';
import { RmqDelivery } from './rmq-delivery.js';
import { checkAnswer } from './validation/contract-check.js';
import { HandlerValidator } from './validation/handler-validator.js';
import { isMislabelledJson } from './validation/unparsed-payload.js';
import { hasOwnPipes, payloadSchemaOf } from './validation/payload-schema.js';
import { withValidation } from './validation/with-validation.js';

/** What the handlers of one server share. */
export interface CallSettings {
  readonly codec: Codec | undefined;
  /** Wraps a call in the processing hooks that monitoring tools set on a Nest server. */
  wrapCall: ((delivery: RmqDelivery, call: () => Promise<unknown>) => Promise<unknown>) | undefined;
}

/** Lets the hooks that Nest calls with a handler's arguments find the attempt. */
class NestDelivery extends RmqDelivery {
  readonly #attempt: Attempt;

  constructor(attempt: Attempt) {
    super(attempt);
    this.#attempt = attempt;
  }

  static noteFailure(this: void, error: unknown, context: unknown): void {
    if (context instanceof NestDelivery) context.#attempt.failure ??= { error };
  }

  static beforeMethod(context: unknown): void {
    if (context instanceof NestDelivery) context.#attempt.beforeMethod?.();
  }
}

/** Calls a method through Nest's guards, interceptors, pipes and filters, and tells success from failure. */
export class NestHandler implements Handler {
  /** Other `@EventPattern` methods with a pattern of this one. Nest runs them all for one message. */
  samePattern: readonly NestHandler[] = [];
  /** What a payload is checked against, where that is known. */
  readonly schema: MessageSchema | undefined;

  private readonly validator: HandlerValidator;
  /** No pipe of the method's own gets the payload before `schema` does. */
  private readonly validatesFirst: boolean;
  /** By pattern. Nest makes one for each. */
  private callbacks = new Map<string, MessageHandler>();
  private callback: MessageHandler | undefined;
  private appPipe: ValidationPipe | undefined;

  /** `body` runs in place of the method at `site`. */
  constructor(
    readonly settings: HandlerSettings,
    private readonly shared: CallSettings,
    private readonly site: MethodSite,
    private readonly body?: CallHooks['body'],
  ) {
    const { message, batch, validate } = settings;
    this.validator = new HandlerValidator(settings);
    this.schema = message?.schema ?? (batch ? batch.type : payloadSchemaOf(site.type, site.method));
    this.validatesFirst = validate !== false && (!!message || !!batch || !hasOwnPipes(site.type, site.method));
  }

  /** Whether a payload that came as text or bytes should be read as JSON. */
  wantsJson(payload: unknown): boolean {
    return this.validatesFirst && this.schema !== undefined && isMislabelledJson(payload, this.schema);
  }

  /** Validates a payload without calling the method. Returns the value or a promise of it, and may throw. */
  check(payload: unknown): unknown {
    const { schema, settings } = this;
    const message = schema && { exchange: '', routingKey: '', schema };
    return new HandlerValidator({ ...settings, message }).payload(payload, this.appPipe);
  }

  bind(binder: MethodBinder): void {
    const { validator } = this;
    this.callbacks = binder.bind(this.site, {
      body: this.body,
      onError: NestDelivery.noteFailure,
      createPipes: (create, pipes, parameters) => {
        // The pipes of a request-scoped method come later, and belong to one message.
        if (!this.callback) this.appPipe = pipes.find((pipe) => pipe instanceof ValidationPipe);
        const apply = withValidation(create, pipes, parameters, validator);
        if (!apply || !this.settings.dedupe) return apply;
        // Pipes run after guards and interceptors, in the method's own async context.
        return (args, ...given) => {
          NestDelivery.beforeMethod(given[1]);
          return apply(args, ...given);
        };
      },
    });
    [this.callback] = this.callbacks.values();
  }

  /** The app's pipe sees a batch as a mere array, so it is given the members here. */
  checkMember(payload: unknown): unknown {
    return this.validator.payload(payload, this.appPipe);
  }

  invoke(payload: unknown, run: Attempt): Promise<unknown> {
    return this.samePattern.length ? this.callAllOfPattern(payload, run) : this.call(payload, run);
  }

  private async callAllOfPattern(payload: unknown, run: Attempt): Promise<void> {
    const { pattern } = run;
    const own = this.settings.routingKeys;
    const keys = own.includes(pattern) ? [pattern] : own.filter((key) => matchesTopic(key, pattern));
    const others = this.samePattern.filter(({ settings }) => settings.routingKeys.some((key) => keys.includes(key)));
    const results = await Promise.allSettled([this, ...others].map((handler) => handler.call(payload, run)));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  private call(payload: unknown, run: Attempt): Promise<unknown> {
    const delivery = new NestDelivery(run);
    const { wrapCall } = this.shared;
    if (!wrapCall) return this.callNest(payload, delivery, run);
    return wrapCall(delivery, () => this.callNest(payload, delivery, run));
  }

  private callNest(payload: unknown, delivery: RmqDelivery, run: Attempt): Promise<unknown> {
    const callback = (this.callbacks.size > 1 && this.callbacks.get(run.pattern)) || this.callback;
    return (callback as MessageHandler)(payload, delivery).then(
      (result: unknown) => {
        const replySchema = run.reply && this.settings.validate && this.settings.message?.reply;
        if (replySchema) return follow(this.checkedAnswers(result, replySchema, run), run);
        if (isObservable(result)) return follow(result, run);
        if (run.reply) answer(run, result);
        if (run.failure) throw run.failure.error;
      },
      (error: unknown) => {
        // Only a filter that throws gets here.
        if (run.reply) run.reply.filtered = { err: errorReplyFor(error) };
        throw (run.failure ?? { error }).error;
      },
    );
  }

  /** Fails at the first answer that breaks the contract, which is then not sent. */
  private checkedAnswers(result: unknown, schema: MessageSchema, run: Attempt): Observable<unknown> {
    const check = async (value: unknown): Promise<unknown> => {
      try {
        if (!run.failure) await checkAnswer(schema, value instanceof RmqRecord ? value.data : value, this.shared.codec);
        return value;
      } catch (error) {
        throw new PermanentError(`the handler's reply breaks its contract: ${(error as Error).message}`);
      }
    };
    return (isObservable(result) ? result : of(result)).pipe(concatMap(check));
  }
}

function follow(stream: Observable<unknown>, run: Attempt): Promise<void> {
  return new Promise((resolve, reject) => {
    const subscription = stream.subscribe({
      next: (value) => {
        if (run.reply) answer(run, value);
        // A stream that goes on after its run was given up is dropped. One that completes at once still succeeds.
        if (run.abortReason) {
          queueMicrotask(() => {
            subscription.unsubscribe();
            reject(run.abortReason);
          });
        }
      },
      error: (err: unknown) => {
        if (run.reply && run.failure && err) run.reply.filtered = { err };
        reject((run.failure ?? { error: err }).error);
      },
      complete: () => (run.failure ? reject(run.failure.error) : resolve()),
    });
  });
}

/** After a failure, a value comes from an exception filter. */
function answer({ reply, failure }: Attempt, result: unknown): void {
  const given: Answer =
    result instanceof RmqRecord ? { value: result.data, options: result.options } : { value: result };
  if (!failure) return reply?.add(given);
  if (!reply || result === undefined) return;
  const earlier = reply.filtered && 'answers' in reply.filtered ? reply.filtered.answers : [];
  reply.filtered = { answers: [...earlier, given] };
}
