import { Column, Entity, PrimaryColumn, PrimaryGeneratedColumn } from 'typeorm';

@Entity('orders')
export class Order {
  @PrimaryColumn('text')
  orderId!: string;

  @Column('integer')
  amountCents!: number;

  @Column('text', { default: 'unpaid' })
  status!: 'unpaid' | 'paid' | 'expired';
}

/** Billing's own record. */
@Entity('payments')
export class Payment {
  @PrimaryGeneratedColumn()
  id!: number;

  @Column('text')
  orderId!: string;

  @Column('integer')
  amountCents!: number;

  @Column('text')
  chargeId!: string;
}
