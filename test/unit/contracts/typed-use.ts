// Compiled by contract-types.spec.ts. A line after `// error:` must fail with that text, and no other line may fail.
import { Ctx, Payload, RmqRecord } from '@nestjs/microservices';
import { type } from 'arktype';
import { of } from 'rxjs';
import type { Observable } from 'rxjs';
import * as v from 'valibot';
import { z } from 'zod';
import { defineMessage, RmqDelivery, RmqHandler } from '../../../lib/index.js';
import type { OutputOf, RmqClient, RmqHandlerOptions, RmqOutbox } from '../../../lib/index.js';
import type { RmqPublisher, RmqServer } from '../../../lib/index.js';
import type { RmqTestKit } from '../../../lib/testing/index.js';

class OrderDto {
  id!: string;
  amount!: number;
}

class RefundDto extends OrderDto {
  reason!: string;
}

class CartDto {
  lines!: { sku: string; label(): string }[];
  meta?: any;
  total(): number {
    return 0;
  }
}

const route = { exchange: 'orders', routingKey: 'key' };
const Created = defineMessage({ ...route, schema: OrderDto });
const Cart = defineMessage({ ...route, schema: CartDto });
const Zod = defineMessage({ ...route, schema: z.object({ n: z.string().transform(Number) }) });
const Valibot = defineMessage({ ...route, schema: v.object({ n: v.pipe(v.string(), v.transform(Number)) }) });
const Ark = defineMessage({ ...route, schema: type({ n: 'string.numeric.parse' }) });
const Quote = defineMessage({ ...route, schema: OrderDto, reply: z.object({ price: z.string().transform(Number) }) });
// error: type 'MessageSchema'
defineMessage({ ...route, schema: { id: 'string' } });

declare const options: RmqHandlerOptions;
const queue = 'q';
const order = { id: 'a', amount: 1 };

export class Handlers {
  @RmqHandler({ queue, message: Created })
  fits(@Payload() _order: OrderDto, @Ctx() _delivery: RmqDelivery) {}

  @RmqHandler({ queue, message: Created })
  contextFirst(@Ctx() _delivery: RmqDelivery, @Payload() _order: OrderDto) {}

  @RmqHandler({ queue, message: Created })
  contextAlone(@Ctx() _delivery: RmqDelivery) {}

  @RmqHandler({ queue, message: Created, dedupe: (payload) => payload.id })
  asksForLess(_order: { id: string }) {}

  @RmqHandler({ queue, message: Created })
  asksForNothing() {}

  @RmqHandler({ queue, message: Created, batch: { size: 5 } })
  batch(_orders: OrderDto[]) {}

  @RmqHandler({ queue, message: Zod })
  output(_payload: OutputOf<typeof Zod.schema>) {}

  @RmqHandler(options)
  unknownContract(_order: RefundDto) {}

  @RmqHandler({ queue, batch: { size: 5, type: OrderDto } })
  noContract(_orders: OrderDto[]) {}

  // error: 'reason' is missing in type 'OrderDto'|must accept the contract's payload
  @RmqHandler({ queue, message: Created })
  asksForMore(@Payload() _refund: RefundDto) {}

  // error: 'OrderDto' is not assignable to type 'string'
  @RmqHandler({ queue, message: Created })
  wrongAfterContext(@Ctx() _delivery: RmqDelivery, @Payload() _order: string) {}

  // error: 'OrderDto\[\]' is missing the following properties from type 'OrderDto'
  @RmqHandler({ queue, message: Created, batch: { size: 5 } })
  batchOfOne(_order: OrderDto) {}

  // error: 'number' is not assignable to type 'string'
  @RmqHandler({ queue, message: Zod })
  zodInput(_payload: { n: string }) {}

  // error: 'number' is not assignable to type 'string'
  @RmqHandler({ queue, message: Valibot })
  valibotInput(_payload: { n: string }) {}

  // error: 'number' is not assignable to type 'string'
  @RmqHandler({ queue, message: Ark })
  arkInput(_payload: { n: string }) {}

  // error: 'qeue' does not exist
  @RmqHandler({ qeue: queue, message: Created })
  misspelt() {}

  @RmqHandler({ queue, message: Quote })
  async replies(_order: OrderDto) {
    return { price: '1' };
  }

  @RmqHandler({ queue, message: Quote })
  repliesByObservable() {
    return of({ price: '1' });
  }

  @RmqHandler({ queue, message: Quote })
  repliesByRecord() {
    return new RmqRecord({ price: '1' });
  }

  // error: 'number' is not assignable to type 'string'
  @RmqHandler({ queue, message: Quote })
  async wrongReply() {
    return { price: 1 };
  }

  // error: 'void' is not assignable to type
  @RmqHandler({ queue, message: Quote })
  noReply() {}
}

export function publish(publisher: RmqPublisher, outbox: RmqOutbox, kit: RmqTestKit, tx: object) {
  void publisher.publish(Created, order, { delayMs: 5 });
  void publisher.publish(Cart, { lines: [{ sku: 'a' }], meta: 1 });
  void publisher.publish(Zod, { n: '1' });
  void publisher.publish(Ark, { n: '1' });
  // error: 'amount' is missing
  void publisher.publish(Created, { id: 'a' });
  // error: 'string' is not assignable to type 'number'
  void publisher.publish(Created, { id: 'a', amount: '1' }, { messageId: 'a' });
  // error: 'number' is not assignable to type 'string'
  void publisher.publish(Zod, { n: 1 });

  void outbox.publish(tx, Created, order, { key: 'a' });
  // error: 'amount' is missing
  void outbox.publish(tx, Created, { id: 'a' });

  void kit.publish(Created, order);
  void kit.deliver(Valibot, { n: '1' });
  // error: 'amount' is missing
  void kit.publish(Created, { id: 'a' });
  // error: 'number' is not assignable to type 'string'
  void kit.deliver(Ark, { n: 1 });
}

export function call(client: RmqClient) {
  client.send(Quote, order) satisfies Observable<{ price: number }>;
  client.send<number>({ cmd: 'sum' }, [1]) satisfies Observable<number>;
  client.emit(Created, order);
  // error: does not satisfy the expected type
  client.send(Quote, order) satisfies Observable<{ price: string }>;
  // error: 'amount' is missing
  client.send(Quote, { id: 'a' });
  // error: 'amount' is missing
  client.emit(Created, { id: 'a' });
}

export function subscribe(server: RmqServer) {
  const name = 'n';
  void server.subscribe({ name, queue, message: Zod }, ({ n }) => n.toFixed());
  void server.subscribe({ name, queue, message: Zod, batch: { size: 2 } }, (all) => all.map(({ n }) => n.toFixed()));
  void server.subscribe({ name, queue, message: Quote }, async ({ amount }) => ({ price: String(amount) }));
  // error: 'total' does not exist on type 'OrderDto'
  void server.subscribe({ name, queue, message: Created }, (payload) => payload.total);
  // error: 'OrderDto' is not assignable to type 'string'
  void server.subscribe({ name, queue, message: Created }, (_payload: string) => {});
  // error: 'number' is not assignable to type 'string'
  void server.subscribe({ name, queue, message: Quote }, () => ({ price: 1 }));
}
