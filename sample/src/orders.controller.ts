import { Body, Controller, Get, NotFoundException, Param, Post } from '@nestjs/common';
import { OrderDto } from './contracts.js';
import type { Order } from './entities.js';
import { OrdersService } from './orders.service.js';

@Controller('orders')
export class OrdersController {
  constructor(private readonly orders: OrdersService) {}

  @Post()
  place(@Body() order: OrderDto): Promise<void> {
    return this.orders.place(order);
  }

  @Get(':orderId')
  async find(@Param('orderId') orderId: string): Promise<Order> {
    const order = await this.orders.find(orderId);
    if (!order) throw new NotFoundException();
    return order;
  }
}
