import { setTimeout as sleep } from 'node:timers/promises';
import { RmqDeadLetters } from 'nestjs-warren';
import { DataSource } from 'typeorm';
import { BILLING } from '../src/billing.service.js';
import { OrderCreated } from '../src/contracts.js';
import type { PaymentDto } from '../src/contracts.js';
import { Payment } from '../src/entities.js';
import { DECLINED_ORDER, GOOD_ORDER, ORDERS, STUCK_ORDER } from './orders.js';
import type { DemoOrder } from './orders.js';
import { AMOUNT_CENTS, PAYMENTS } from './environment.js';
import type { FaultProxy, Environment } from './environment.js';

const DEAD_ORDERS = ORDERS.filter(({ expected }) => expected.deadFor);

function check(isAsExpected: boolean, subject: string): void {
  if (isAsExpected) return;
  console.error(`Not as expected: ${subject}`);
  process.exitCode = 1;
}

/** Asks the service until it gives this status, or for a minute, and prints its last answer. */
async function showStatus(env: Environment, path: string, expected: string): Promise<void> {
  const deadline = Date.now() + 60_000;
  let status: string;
  while ((status = (await env.get(path)).status) !== expected && Date.now() < deadline) await sleep(50);
  console.log(`  GET ${path}: ${status}`);
  check(status === expected, path);
}

async function showPayments({ app }: Environment, orderId: string, expected: number): Promise<void> {
  const count = await app.get(DataSource).manager.countBy(Payment, { orderId });
  console.log(`  Payments of ${orderId} in the database: ${count}`);
  check(count === expected, `the payments of ${orderId}`);
}

/** Waits for the orders to end, then looks for each among the payments and the dead letters that the broker holds. */
async function report({ kit, app }: Environment, orders: readonly DemoOrder[]): Promise<void> {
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

async function listDeadLetters({ app }: Environment, expected: number): Promise<void> {
  const { total, groups } = await app.get(RmqDeadLetters).list(BILLING.queue);
  console.log(`\nDead letters of ${BILLING.queue}: ${total}`);
  for (const { count, reason } of groups) console.log(`  ${count}  ${reason}`);
  check(total === expected, 'the number of dead letters');
}

export async function failAndReplay(env: Environment): Promise<void> {
  await showStatus(env, '/health', 'ok');
  console.log(`\nSending ${ORDERS.length} orders`);
  for (const order of ORDERS) await env.place(order);
  await report(env, ORDERS);
  await listDeadLetters(env, DEAD_ORDERS.length);

  console.log(`\nMending the gateway, and replaying ${STUCK_ORDER.id}`);
  env.gateway.mend();
  await env.app.get(RmqDeadLetters).replay(BILLING.queue, { id: STUCK_ORDER.id });
  await report(env, [{ ...STUCK_ORDER, title: 'replayed', expected: { attempts: 1 } }]);
  await listDeadLetters(env, DEAD_ORDERS.length - 1);
}

export async function billOnce(env: Environment): Promise<void> {
  console.log(`\nDelivering ${GOOD_ORDER.id} to billing a second time`);
  const { attempts } = await env.kit.deliver(OrderCreated, { orderId: GOOD_ORDER.id, amountCents: AMOUNT_CENTS });
  console.log(`  Its result: ${attempts.map(({ result }) => result).join(', ')}`);
  await showPayments(env, GOOD_ORDER.id, 1);
}

export async function expireUnpaid(env: Environment, payWithinMs: number): Promise<void> {
  console.log(`\nA delayed message expires an order that is unpaid after ${payWithinMs / 1_000} s`);
  await showStatus(env, `/orders/${DECLINED_ORDER.id}`, 'expired');
  await showStatus(env, `/orders/${GOOD_ORDER.id}`, 'paid');
}

export async function outliveOutage(env: Environment, proxy: FaultProxy): Promise<void> {
  const order = { ...GOOD_ORDER, id: 'order-8' };
  console.log('\nCutting the service off from the broker');
  proxy.refuse();
  await showStatus(env, '/health', 'error');
  await env.place(order);
  console.log(`  POST /orders: ${order.id} is accepted`);
  await showStatus(env, `/orders/${order.id}`, 'unpaid');
  await showPayments(env, order.id, 0);

  console.log('The broker is back');
  proxy.accept();
  await showStatus(env, `/orders/${order.id}`, 'paid');
  await showPayments(env, order.id, 1);
}

/** Leaves dead letters of each cause, in different numbers. A replay mends those that the gateway caused. */
export async function leaveFailures(env: Environment): Promise<void> {
  const copies = DEAD_ORDERS.flatMap((order, at) =>
    Array.from({ length: 3 + at * 4 }, (_, copy) => {
      const id = `${order.id}-${copy + 1}`;
      return { ...order, id, foreignBody: order.foreignBody?.replace(order.id, id) };
    }),
  );
  for (const order of copies) await env.place(order);
  await env.kit.idle();
  await Promise.all(copies.map(({ id }) => env.kit.fate(id)));
  env.gateway.mend();
}
