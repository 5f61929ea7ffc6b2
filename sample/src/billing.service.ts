import { Injectable } from '@nestjs/common';
import { Ctx, Payload } from '@nestjs/microservices';
import { RmqDelivery, RmqHandler, RmqOutbox } from 'nestjs-warren';
import type { EntityManager } from 'typeorm';
import { OrderCreated, OrderDto, PaymentCaptured } from './contracts.js';
import { Payment } from './entities.js';
import { PaymentGateway } from './payment.gateway.js';

/** Each running handler holds one of the database's connections, so there are fewer of them than it has. */
export const BILLING = { queue: 'billing.orders', concurrency: 10, maxRetries: 3, backoffMs: [0, 500, 2_000] };

@Injectable()
export class BillingService {
  constructor(
    private readonly gateway: PaymentGateway,
    private readonly outbox: RmqOutbox,
  ) {}

  @RmqHandler({ ...BILLING, message: OrderCreated, dedupe: (order) => order.orderId })
  async charge(@Payload() order: OrderDto, @Ctx() delivery: RmqDelivery): Promise<void> {
    const payment = { ...order, chargeId: await this.gateway.charge(order) };
    const tx = delivery.transaction<EntityManager>();
    await tx.insert(Payment, { ...payment });
    await this.outbox.publish(tx, PaymentCaptured, payment);
  }
}
