import { Injectable } from '@nestjs/common';
import { PermanentError, TransientError } from 'nestjs-warren';
import type { OrderDto } from './contracts.js';

const PAYMENT_REQUIRED = 402;

@Injectable()
export class PaymentGateway {
  private readonly url = process.env.GATEWAY_URL ?? 'http://127.0.0.1:4000/charges';

  /** Resolves to the charge's id. A network error or a time-out is retried without any code here. */
  async charge(order: OrderDto): Promise<string> {
    const response = await fetch(this.url, {
      method: 'POST',
      // A message can be delivered twice. The key lets the gateway charge once.
      headers: { 'content-type': 'application/json', 'idempotency-key': encodeURIComponent(order.orderId) },
      body: JSON.stringify(order),
      signal: AbortSignal.timeout(10_000),
    });
    const body = await response.text();
    if (response.status === PAYMENT_REQUIRED) throw new PermanentError('the card was declined');
    if (!response.ok) throw new TransientError(`the gateway answered ${response.status}`);
    return (JSON.parse(body) as { charge: { id: string } }).charge.id;
  }
}
