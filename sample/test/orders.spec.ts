import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { PermanentError, RmqDeadLetters, TransientError } from 'nestjs-warren';
import { RmqTestKit } from 'nestjs-warren/testing';
import { DataSource } from 'typeorm';
import { ScratchDatabase } from '../demo/scratch-database.js';
import { AppModule } from '../src/app.module.js';
import { OrderCreated } from '../src/contracts.js';
import { Payment } from '../src/entities.js';
import { PaymentGateway } from '../src/payment.gateway.js';
import { setUp } from '../src/set-up.js';

const { POSTGRES_URL, RABBITMQ_URL } = process.env;
if (!POSTGRES_URL) throw new Error('POSTGRES_URL is not set; run the tests with npm run test:sample');

const HALF_AN_HOUR = 30 * 60_000;
const order = { orderId: 'order-1', amountCents: 1_250 };
const charge = jest.fn<PaymentGateway['charge']>();
let database: ScratchDatabase;
let kit: RmqTestKit;
let app: INestApplication;

beforeEach(async () => {
  charge.mockReset().mockResolvedValue('ch_1');
  database = new ScratchDatabase(POSTGRES_URL);
  // Without RABBITMQ_URL, the broker is in memory.
  kit = new RmqTestKit({ url: RABBITMQ_URL, timeoutMs: 20_000 });
  const builder = Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(PaymentGateway)
    .useValue({ charge })
    .overrideProvider(DataSource)
    .useValue(await database.open());
  app = await kit.startHybrid(builder, (app) => {
    app.useLogger(false);
    setUp(app);
  });
  await app.listen(0, '127.0.0.1');
});

afterEach(() => kit.close().finally(() => database.drop()));

const get = async (path: string) => (await fetch((await app.getUrl()) + path)).json();

/** Resolves to the status code, once all that follows from the order has happened. */
async function place(body: object) {
  const request = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
  const { status } = await fetch(`${await app.getUrl()}/orders`, request);
  await kit.idle();
  return status;
}

it('charges an order, which then stays paid', async () => {
  expect(await place(order)).toBe(201);
  expect(kit.published).toMatchObject([
    { routingKey: 'order.created', payload: order },
    { routingKey: 'payment.captured', payload: { ...order, chargeId: 'ch_1' } },
  ]);
  await kit.advance(HALF_AN_HOUR);
  expect(await get('/orders/order-1')).toEqual({ ...order, status: 'paid' });
});

it('sends nothing for an order that it refuses', async () => {
  await place(order);
  const sent = kit.published;
  expect(await place(order)).toBe(409);
  expect(await place({ orderId: 'order-2', amountCents: -1 })).toBe(400);
  expect(kit.published).toEqual(sent);
});

it('expires an order that is unpaid after half an hour', async () => {
  charge.mockRejectedValue(new PermanentError('the card was declined'));
  await place(order);
  expect(charge).toHaveBeenCalledTimes(1);
  await kit.advance(HALF_AN_HOUR - 1);
  expect(await get('/orders/order-1')).toMatchObject({ status: 'unpaid' });
  await kit.advance(1);
  expect(await get('/orders/order-1')).toMatchObject({ status: 'expired' });
});

it('bills an order once, though its ack is lost and it is sent again', async () => {
  kit.loseNextAck();
  expect((await kit.deliver(OrderCreated, order)).attempts).toMatchObject([
    { result: 'handled' },
    { result: 'duplicate' },
  ]);
  expect((await kit.deliver(OrderCreated, order)).attempts).toMatchObject([{ result: 'duplicate' }]);
  expect(await app.get(DataSource).manager.find(Payment)).toMatchObject([order]);
});

it('never charges a negative amount from another sender', async () => {
  const fate = await kit.deliver('orders', 'order.created', { ...order, amountCents: -1 });
  expect(fate).toMatchObject({ outcome: 'dead-lettered', reason: expect.stringContaining('amountCents') });
  expect(charge).not.toHaveBeenCalled();
});

it('waits half a second before the third attempt', async () => {
  charge.mockRejectedValueOnce(new TransientError('down')).mockRejectedValueOnce(new TransientError('down'));
  const id = await kit.publish(OrderCreated, order);
  await kit.advance(499);
  expect(charge).toHaveBeenCalledTimes(2);
  await kit.advance(1);
  expect(await kit.fate(id)).toMatchObject({ outcome: 'acked' });
});

it('keeps an order through an outage, for a replay', async () => {
  charge.mockRejectedValue(new TransientError('down'));
  const { messageId, attempts } = await kit.deliver(OrderCreated, order);
  expect(attempts.map(({ result }) => result)).toEqual(['retry', 'retry', 'retry', 'deadLetter']);

  charge.mockResolvedValue('ch_1');
  await app.get(RmqDeadLetters).replay('billing.orders', { id: messageId });
  expect(await kit.fate(messageId)).toMatchObject({ outcome: 'acked' });
});

it('is healthy while it consumes', async () => {
  expect(await get('/health')).toMatchObject({
    status: 'ok',
    info: { rabbitmq: { queues: { 'billing.orders': { state: 'consuming' } } } },
  });
});
