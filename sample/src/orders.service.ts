import { ConflictException, Injectable } from '@nestjs/common';
import { RmqHandler, RmqOutbox } from 'nestjs-warren';
import { DataSource } from 'typeorm';
import { OrderCreated, OrderDto, OrderRefDto, PaymentCaptured, PaymentDto, PaymentDue } from './contracts.js';
import { Order } from './entities.js';

@Injectable()
export class OrdersService {
  private readonly payWithinMs = Number(process.env.PAY_WITHIN_MS ?? 30 * 60_000);

  constructor(
    private readonly db: DataSource,
    private readonly outbox: RmqOutbox,
  ) {}

  /** The order and its messages commit together, so this needs no broker. */
  place(order: OrderDto): Promise<void> {
    const { orderId } = order;
    return this.db.transaction(async (tx) => {
      const { raw } = await tx
        .createQueryBuilder()
        .insert()
        .into(Order)
        .values({ ...order })
        .orIgnore()
        .execute();
      if (raw.length === 0) throw new ConflictException('there is an order with this id');
      await this.outbox.publish(tx, OrderCreated, order, { messageId: orderId });
      await this.outbox.publish(tx, PaymentDue, { orderId }, { delayMs: this.payWithinMs });
    });
  }

  find(orderId: string): Promise<Order | null> {
    return this.db.manager.findOneBy(Order, { orderId });
  }

  /** A late payment counts too. Running either handler twice changes nothing, so neither needs `dedupe`. */
  @RmqHandler({ queue: 'shop.orders', message: PaymentCaptured })
  async markPaid({ orderId }: PaymentDto): Promise<void> {
    await this.db.manager.update(Order, { orderId }, { status: 'paid' });
  }

  @RmqHandler({ queue: 'shop.orders', message: PaymentDue })
  async expire({ orderId }: OrderRefDto): Promise<void> {
    await this.db.manager.update(Order, { orderId, status: 'unpaid' }, { status: 'expired' });
  }
}
