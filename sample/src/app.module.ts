import { Module } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { TerminusModule } from '@nestjs/terminus';
import { FastValidationPipe, RmqModule } from 'nestjs-warren';
import { PostgresDedupeStore, PostgresOutbox, typeorm } from 'nestjs-warren/postgres';
import { DataSource } from 'typeorm';
import { BillingService } from './billing.service.js';
import { DatabaseModule } from './database.module.js';
import { HealthController } from './health.controller.js';
import { OrdersController } from './orders.controller.js';
import { OrdersService } from './orders.service.js';
import { PaymentGateway } from './payment.gateway.js';

@Module({
  imports: [
    DatabaseModule,
    RmqModule.forRootAsync({
      inject: [DataSource],
      useFactory: (db: DataSource) => ({
        url: process.env.RABBITMQ_URL || 'amqp://localhost',
        outbox: new PostgresOutbox(typeorm(db)),
        dedupeStore: new PostgresDedupeStore(typeorm(db)),
      }),
    }),
    TerminusModule,
  ],
  controllers: [OrdersController, HealthController],
  providers: [
    OrdersService,
    BillingService,
    PaymentGateway,
    { provide: APP_PIPE, useValue: new FastValidationPipe({ transform: true, whitelist: true }) },
  ],
})
export class AppModule {}
