import { setTimeout as sleep } from 'node:timers/promises';
import { RmqDeadLetters } from 'nestjs-warren';
import { DataSource } from 'typeorm';
import { BILLING } from '../src/billing.service.js';
import { OrderCreated } from '../src/contracts.js';
import type { PaymentDto } from '../src/contracts.js';
import { Payment } from '../src/entities.js';
import { DECLINED_ORDER, GOOD_ORDER, ORDERS, STUCK_ORDER } from './orders.js';
import type { DemoOrder } from './orders.js';
import { AMOUNT_CENTS, PAYMENTS } from './stage.js';
import type { FaultProxy, Stage } from './stage.js';

const DEAD_ORDERS = ORDERS.filter(({ expected }) => expected.deadFor);

function check(isAsExpected: boolean, subject: string): void {
  if (isAsExpected) return;
  console.error(`Not as expected: ${subject}`);
  process.exitCode = 1;
}

/** Asks the service until it gives this status, or for a minute, and prints its last answer. */
async function showStatus(stage: Stage, path: string, expected: string): Promise<void> {
  const deadline = Date.now() + 60_000;
  let status: string;
  while ((status = (await stage.get(path)).status) !== expected && Date.now() < deadline) await sleep(50);
  console.log(`  GET ${path}: ${status}`);
  check(status === expected, path);
}

async function showPayments({ app }: Stage, orderId: string, expected: number): Promise<void> {
  const count = await app.get(DataSource).manager.countBy(Payment, { orderId });
  console.log(`  Payments of ${orderId} in the database: ${count}`);
  check(count === expected, `the payments of ${orderId}`);
}

/** Waits for the orders to end, then looks for each among the payments and the dead letters that the broker holds. */
async function report({ kit, app }: Stage, orders: readonly DemoOrder[]): Promise<void> {
  await kit.idle();
  const fates = await Promise.all(orders.map(async (order) => ({ ...order, ...(await kit.fate(order.id)) })));
  await kit.idle();
  const payments = (await kit.take(PAYMENTS)).map(({ payload }) => payload as PaymentDto);
  const { messages } = await app.get(RmqDeadLetters).show(BILLING.queue);
  for (const { id, title, expected, outcome, attempts } of fates) {
    const paid = payments.filter(({ orderId }) => orderId === id).map(({ chargeId }) => `paid as ${chargeId}`);
    const dead = messages.filter((letter) => letter.id === id).map(({ reason }) => reason);
    const found = [...paid, ...dead];
    const runs = `${attempts.length} ${attempts.length === 1 ? 'attempt' : 'attempts'}`;
    console.log(`  ${id}  ${title.padEnd(28)} ${outcome.padEnd(14)} ${runs.padEnd(11)} ${found.join('; ')}`);
    const isInPlace = expected.deadFor ? expected.deadFor.test(dead[0] ?? '') : paid.length === 1;
    check(found.length === 1 && isInPlace && attempts.length === expected.attempts, id);
  }
}

async function listDeadLetters({ app }: Stage, expected: number): Promise<void> {
  const { total, groups } = await app.get(RmqDeadLetters).list(BILLING.queue);
  console.log(`\nDead letters of ${BILLING.queue}: ${total}`);
  for (const { count, reason } of groups) console.log(`  ${count}  ${reason}`);
  check(total === expected, 'the number of dead letters');
}

export async function failAndReplay(stage: Stage): Promise<void> {
  await showStatus(stage, '/health', 'ok');
  console.log(`\nSending ${ORDERS.length} orders`);
  for (const order of ORDERS) await stage.place(order);
  await report(stage, ORDERS);
  await listDeadLetters(stage, DEAD_ORDERS.length);

  console.log(`\nMending the gateway, and replaying ${STUCK_ORDER.id}`);
  stage.gateway.mend();
  await stage.app.get(RmqDeadLetters).replay(BILLING.queue, { id: STUCK_ORDER.id });
  await report(stage, [{ ...STUCK_ORDER, title: 'replayed', expected: { attempts: 1 } }]);
  await listDeadLetters(stage, DEAD_ORDERS.length - 1);
}

export async function billOnce(stage: Stage): Promise<void> {
  console.log(`\nDelivering ${GOOD_ORDER.id} to billing a second time`);
  const { attempts } = await stage.kit.deliver(OrderCreated, { orderId: GOOD_ORDER.id, amountCents: AMOUNT_CENTS });
  console.log(`  Its result: ${attempts.map(({ result }) => result).join(', ')}`);
  await showPayments(stage, GOOD_ORDER.id, 1);
}

export async function expireUnpaid(stage: Stage, payWithinMs: number): Promise<void> {
  console.log(`\nA delayed message expires an order that is unpaid after ${payWithinMs / 1_000} s`);
  await showStatus(stage, `/orders/${DECLINED_ORDER.id}`, 'expired');
  await showStatus(stage, `/orders/${GOOD_ORDER.id}`, 'paid');
}

export async function outliveOutage(stage: Stage, proxy: FaultProxy): Promise<void> {
  const order = { ...GOOD_ORDER, id: 'order-8' };
  console.log('\nCutting the service off from the broker');
  proxy.refuse();
  await showStatus(stage, '/health', 'error');
  await stage.place(order);
  console.log(`  POST /orders: ${order.id} is accepted`);
  await showStatus(stage, `/orders/${order.id}`, 'unpaid');
  await showPayments(stage, order.id, 0);

  console.log('The broker is back');
  proxy.accept();
  await showStatus(stage, `/orders/${order.id}`, 'paid');
  await showPayments(stage, order.id, 1);
}

/** Leaves dead letters of each cause, in different numbers. A replay mends those that the gateway caused. */
export async function leaveFailures(stage: Stage): Promise<void> {
  const copies = DEAD_ORDERS.flatMap((order, at) =>
    Array.from({ length: 3 + at * 4 }, (_, copy) => {
      const id = `${order.id}-${copy + 1}`;
      return { ...order, id, foreignBody: order.foreignBody?.replace(order.id, id) };
    }),
  );
  for (const order of copies) await stage.place(order);
  await stage.kit.idle();
  await Promise.all(copies.map(({ id }) => stage.kit.fate(id)));
  stage.gateway.mend();
}
