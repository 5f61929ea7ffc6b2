import { Injectable, Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { RmqHandler, RmqModule, RmqPublisher } from 'nestjs-warren';
import { BILLING } from '../src/billing.service.js';
import { OrderCreated, OrderDto, PaymentCaptured } from '../src/contracts.js';
import { HealthController } from '../src/health.controller.js';
import { PaymentGateway } from '../src/payment.gateway.js';

@Injectable()
class Billing {
  constructor(
    private readonly gateway: PaymentGateway,
    private readonly publisher: RmqPublisher,
  ) {}

  @RmqHandler({ ...BILLING, message: OrderCreated })
  async charge(order: OrderDto): Promise<void> {
    await this.publisher.publish(PaymentCaptured, { ...order, chargeId: await this.gateway.charge(order) });
  }
}

/** What is left of the service without PostgreSQL. */
@Module({
  imports: [RmqModule.forRoot({ url: 'amqp://localhost' }), TerminusModule],
  controllers: [HealthController],
  providers: [Billing, PaymentGateway],
})
export class BillingOnlyModule {}
