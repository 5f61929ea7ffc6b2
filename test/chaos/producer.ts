import 'reflect-metadata';
import type { INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { PublishError, RmqModule, RmqPublisher } from 'nestjs-warren';
import type { Receipt } from './ledger.js';
import { EXCHANGE, HEARTBEAT_SECONDS, PUBLISH_TIMEOUT_MS, scriptOf } from './plan.js';

const IN_FLIGHT = 64;

/** Publishes numbered messages and keeps what it was told of each. A failed one is replaced by a new number. */
export class Producer {
  /** By the message's number. */
  readonly receipts: Receipt[] = [];

  private readonly publisher: RmqPublisher;
  /** The latest publish of each order key. The next waits for it, so that their order in the queue is known. */
  private readonly latest = new Map<number, Promise<unknown>>();
  private nextNumber = 0;
  private confirmed = 0;
  private wanted = 0;
  private inFlight = 0;

  private constructor(
    private readonly app: INestApplicationContext,
    private readonly seed: number,
  ) {
    this.publisher = app.get(RmqPublisher);
  }

  static async start(urls: readonly string[], seed: number): Promise<Producer> {
    const options = { url: urls, heartbeatSeconds: HEARTBEAT_SECONDS, publishTimeoutMs: PUBLISH_TIMEOUT_MS };
    const logging = { logger: false, abortOnError: false } as const;
    return new Producer(await NestFactory.createApplicationContext(RmqModule.forRoot(options), logging), seed);
  }

  get isDone(): boolean {
    return this.confirmed >= this.wanted;
  }

  /** Goes on until this many more have been confirmed. */
  release(count: number): void {
    this.wanted += count;
    this.pump();
  }

  close(): Promise<void> {
    return this.app.close();
  }

  private pump(): void {
    while (this.inFlight < IN_FLIGHT && this.confirmed + this.inFlight < this.wanted) {
      this.inFlight++;
      void this.publish(this.nextNumber++).then(() => {
        this.inFlight--;
        setImmediate(() => this.pump());
      });
    }
  }

  private async publish(number: number): Promise<void> {
    const { queue, body, isRepeated } = scriptOf(this.seed, number);
    const send = (): Promise<Receipt> =>
      this.publisher.publish(EXCHANGE, queue, body, { messageId: String(number) }).then(() => 'confirmed', receiptOf);
    const sending = body.key === undefined ? send() : (this.latest.get(body.key) ?? Promise.resolve()).then(send);
    if (body.key !== undefined) this.latest.set(body.key, sending);
    const receipt = await sending;
    this.receipts[number] = receipt;
    if (receipt !== 'confirmed') return;
    if (isRepeated) await send();
    this.confirmed++;
  }
}

function receiptOf(error: unknown): Receipt {
  if (!(error instanceof PublishError)) throw error;
  return error.mayHaveArrived ? 'may have arrived' : 'not delivered';
}
