import type { ArgumentMetadata, PipeTransform } from '@nestjs/common';
import { RmqRecord } from '@nestjs/microservices';
import type { MessageHandler } from '@nestjs/microservices';
import { isObservable } from 'rxjs';
import type { Observable } from 'rxjs';
import type { Handler } from '../consume/attempt.js';
import type { Answer } from '../consume/attempt.js';
import type { Attempt } from '../consume/attempt.js';
import type { HandlerSettings, QueueSettings } from '../options/handler-options.js';
import { matchesTopic } from '../topology/matching.js';
import { errorReplyFor } from '../wire/envelope.js';
import { HOOKS } from './nest-internals.js';
import type { DeliveryHooks } from './nest-internals.js';
import { payloadValidator } from './payload-validator.js';
import type { PayloadValidator } from './payload-validator.js';
import { RmqDelivery } from './rmq-delivery.js';

/** Wraps a call in the processing hooks that monitoring tools set on a Nest server. */
export type CallWrapper = (delivery: RmqDelivery, call: () => Promise<unknown>) => Promise<unknown>;

class Hooks implements DeliveryHooks {
  constructor(
    private readonly run: Attempt,
    readonly validate: PayloadValidator,
  ) {}

  onError(error: unknown): void {
    this.run.failure ??= { error };
  }
}

class HookedDelivery extends RmqDelivery {
  declare [HOOKS]: DeliveryHooks;
}

/** Calls a controller method through Nest's guards, interceptors, pipes and filters, and tells success from failure. */
export class NestHandler implements Handler {
  /** By pattern. Nest makes one for each. */
  readonly callbacks = new Map<string, MessageHandler>();
  /** Other `@EventPattern` methods with a pattern of this one. Nest runs them all for one message. */
  twins: readonly NestHandler[] = [];
  wrapCall: CallWrapper | undefined;

  private readonly validate: PayloadValidator;
  private readonly memberType: ArgumentMetadata;
  private callback: MessageHandler | undefined;
  private appPipe: PipeTransform | undefined;

  constructor(readonly settings: HandlerSettings) {
    this.validate = payloadValidator(settings.validate);
    this.memberType = { type: 'body', metatype: settings.batch?.type as ArgumentMetadata['metatype'] };
  }

  bind(pattern: string, callback: MessageHandler, appPipe: PipeTransform | undefined): void {
    this.appPipe = appPipe;
    this.callbacks.set(pattern, callback);
    this.callback ??= callback;
  }

  checkMember(payload: unknown): unknown {
    // The app's pipe sees a batch as a mere array, so it is given the members here.
    if (this.appPipe && this.memberType.metatype) return this.appPipe.transform(payload, this.memberType);
    return this.validate(payload, this.memberType);
  }

  invoke(payload: unknown, run: Attempt): Promise<unknown> {
    return this.twins.length ? this.callWithTwins(payload, run) : this.call(payload, run);
  }

  private async callWithTwins(payload: unknown, run: Attempt): Promise<void> {
    const { pattern } = run;
    const own = this.settings.routingKeys;
    const keys = own.includes(pattern) ? [pattern] : own.filter((key) => matchesTopic(key, pattern));
    const twins = this.twins.filter(({ settings }) => settings.routingKeys.some((key) => keys.includes(key)));
    const results = await Promise.allSettled([this, ...twins].map((handler) => handler.call(payload, run)));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  private call(payload: unknown, run: Attempt): Promise<unknown> {
    const delivery = new HookedDelivery(run);
    delivery[HOOKS] = new Hooks(run, run.batch ? leaveAsIs : this.validate);
    if (!this.wrapCall) return this.callNest(payload, delivery, run);
    return this.wrapCall(delivery, () => this.callNest(payload, delivery, run));
  }

  private callNest(payload: unknown, delivery: RmqDelivery, run: Attempt): Promise<unknown> {
    const callback = (this.callbacks.size > 1 && this.callbacks.get(run.pattern)) || this.callback;
    return (callback as MessageHandler)(payload, delivery).then(
      (result: unknown) => {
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
}

function leaveAsIs(value: unknown): unknown {
  return value;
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

/** A queue's handlers, in the order of precedence that Nest gives repeated patterns. */
export function handlersOf(queue: QueueSettings): NestHandler[] {
  const handlers = queue.handlers.map((settings) => new NestHandler(settings));
  const ofKind = (kind: HandlerSettings['patternKind']): NestHandler[] =>
    handlers.filter(({ settings }) => settings.patternKind === kind);
  for (const handler of ofKind('event')) {
    const sharesKey = ({ settings }: NestHandler): boolean =>
      settings.routingKeys.some((key) => handler.settings.routingKeys.includes(key));
    handler.twins = ofKind('event').filter((other) => other !== handler && sharesKey(other));
  }
  return [...ofKind(undefined), ...ofKind('message').reverse(), ...ofKind('event')];
}
