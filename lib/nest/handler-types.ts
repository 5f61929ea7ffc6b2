import type { BaseRpcContext, RmqRecord } from '@nestjs/microservices';
import type { Observable } from 'rxjs';
import type { InputOf, MessageContract, OutputOf } from '../contract/define-message.js';

type Answer<Value> = Value | RmqRecord<Value> | Observable<Value>;

/** What a handler may return for a contract with this `reply`. Without one, that is anything. */
export type ReplyOf<Reply> = [Reply] extends [undefined]
  ? unknown
  : Answer<InputOf<Reply>> | Promise<Answer<InputOf<Reply>>>;

type Method = (...args: never[]) => unknown;

// Types do not show parameter decorators, so `@Ctx()` is told by its type. `any` is taken for the payload.
type TakesContextFirst<Handler> = Handler extends (first: infer First, ...rest: never[]) => unknown
  ? unknown extends First
    ? false
    : [First] extends [BaseRpcContext]
      ? true
      : false
  : false;

type Expected<Handler, Payload, Reply> =
  TakesContextFirst<Handler> extends true
    ? (context: never, payload: Payload, ...rest: never[]) => Reply
    : (payload: Payload, ...rest: never[]) => Reply;

type PayloadParameter<
  Handler extends Method,
  Index = TakesContextFirst<Handler> extends true ? '1' : '0',
> = Index extends keyof Parameters<Handler> ? Parameters<Handler>[Index] : unknown;

/** Without `strictFunctionTypes`, `Expected` lets a parameter ask for more than the payload has. */
type Accepts<Handler extends Method, Payload> = [Payload] extends [PayloadParameter<Handler>]
  ? unknown
  : { "the handler's parameter must accept the contract's payload": Payload };

/** Decorates only a method that takes this payload and returns this reply. */
export type ContractHandlerDecorator<Payload, Reply> = <Handler extends Method>(
  target: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Handler> & { value?: Expected<Handler, Payload, Reply> } & Accepts<
      Handler,
      Payload
    >,
) => void;

/** Any method will do where there is no contract, or where its type is not known. */
export type HandlerDecorator<Contract, Batch> = MessageContract extends Contract
  ? MethodDecorator
  : [Contract] extends [MessageContract<infer Schema, infer Reply>]
    ? ContractHandlerDecorator<[Batch] extends [undefined] ? OutputOf<Schema> : OutputOf<Schema>[], ReplyOf<Reply>>
    : MethodDecorator;
