import { Global, Module } from '@nestjs/common';
import type { OnApplicationShutdown } from '@nestjs/common';
import { DataSource } from 'typeorm';
import { Order, Payment } from './entities.js';

/** `extra` goes to the pg driver. A real service has migrations in place of `synchronize`. */
export function openDatabase(extra?: object): Promise<DataSource> {
  const url = process.env.POSTGRES_URL || 'postgres://localhost/postgres';
  const entities = [Order, Payment];
  return new DataSource({ type: 'postgres', url, entities, synchronize: true, poolSize: 20, extra }).initialize();
}

@Global()
@Module({ providers: [{ provide: DataSource, useFactory: () => openDatabase() }], exports: [DataSource] })
export class DatabaseModule implements OnApplicationShutdown {
  constructor(private readonly db: DataSource) {}

  onApplicationShutdown(): Promise<void> {
    return this.db.destroy();
  }
}
