import { IsInt, IsNotEmpty, IsPositive, IsString, Max, MaxLength } from 'class-validator';
import { defineMessage } from 'nestjs-warren/contract';

export class OrderRefDto {
  @IsString()
  @IsNotEmpty()
  @MaxLength(64)
  orderId!: string;
}

export class OrderDto extends OrderRefDto {
  @IsInt()
  @IsPositive()
  @Max(100_000_000)
  amountCents!: number;
}

export class PaymentDto extends OrderDto {
  @IsString()
  chargeId!: string;
}

export const OrderCreated = defineMessage({ exchange: 'orders', routingKey: 'order.created', schema: OrderDto });
export const PaymentDue = defineMessage({ exchange: 'orders', routingKey: 'payment.due', schema: OrderRefDto });
export const PaymentCaptured = defineMessage({
  exchange: 'payments',
  routingKey: 'payment.captured',
  schema: PaymentDto,
});
