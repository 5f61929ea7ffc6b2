import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplicationContext } from '@nestjs/common';
import { connect } from 'amqplib';
import type { Channel, ChannelModel } from 'amqplib';
import { RmqPublisher, RmqServer } from 'nestjs-warren';
import type { RmqDefinitions } from 'nestjs-warren';
import { createContext, createWorker } from '../contenders/ours-app.js';
import { prepareTopology } from '../contenders/features/index.js';
import { invalidOrder, orderOf, PATTERN } from '../order.js';
import { eventually, inParallel } from '../pacing.js';
import { machineNow } from '../tally.js';
import type { Setup, Task } from '../task.js';

const FILL_IN_FLIGHT = 2_000;
const FILL_BYTES_IN_FLIGHT = 16 * 2 ** 20;
const IDLE_GAP_MS = 3;
const JSON_TYPE = 'application/json';

export const deadQueueOf = (queue: string): string => `${queue}.dead`;

/** The runner's own connections: they make queues, fill them and count what is left. */
export class Broker {
  private readonly publisher: RmqPublisher;
  private readonly declared: RmqDefinitions[] = [];

  private constructor(
    readonly url: string,
    private readonly connection: ChannelModel,
    private readonly channel: Channel,
    private readonly app: INestApplicationContext,
  ) {
    this.publisher = app.get(RmqPublisher);
  }

  static async connect(url: string): Promise<Broker> {
    const connection = await connect(url, { noDelay: true });
    return new Broker(url, connection, await connection.createChannel(), await createContext({ url }));
  }

  get version(): string {
    return this.connection.connection.serverProperties.version;
  }

  /** New queues, as our library declares them. Every contender of a row then uses the same ones. */
  async declare({ classic, feature }: Partial<Setup>, count: number): Promise<string[]> {
    const prefix = `bench.${randomBytes(4).toString('hex')}`;
    const queues = Array.from({ length: count }, (_, index) => `${prefix}.${index}`);
    const task = { url: this.url, queues, classic, feature };
    const app = await createWorker(task, () => undefined, prepareTopology(task));
    this.declared.push(app.get(RmqServer).definitions());
    await app.listen();
    await app.close();
    return queues;
  }

  async deleteDeclared(): Promise<void> {
    for (const { queues, exchanges } of this.declared.splice(0)) {
      for (const { name } of queues) await this.channel.deleteQueue(name as string);
      for (const { name } of exchanges) await this.channel.deleteExchange(name as string);
    }
  }

  /** Persistent orders, dealt evenly to the queues. A validating consumer gets an invalid one first. */
  async fill({ queues, count, library, validates }: Task, bodyBytes?: number): Promise<void> {
    const send = (number: number, order: object): Promise<void> => {
      const payload = library === 'stock' ? { pattern: PATTERN, data: order } : order;
      return this.publisher.publish('', queues[number % queues.length] as string, payload, {
        messageId: String(number),
      });
    };
    if (validates) await send(count, invalidOrder());
    const note = bodyBytes ? 'x'.repeat(bodyBytes - JSON.stringify(orderOf(0, '')).length) : undefined;
    const width = Math.min(FILL_IN_FLIGHT, FILL_BYTES_IN_FLIGHT / (bodyBytes ?? 1));
    await inParallel(count, width, (number) => send(number, orderOf(number, note)));
  }

  /** Dead letters as `annotate` writes them, with ten reasons. */
  async fillDead({ queues: [queue = ''], count }: Task): Promise<void> {
    const deadAt = new Date().toISOString();
    await inParallel(count, FILL_IN_FLIGHT, (number) => {
      const headers = {
        'x-warren-queue': queue,
        'x-warren-exchange': 'orders',
        'x-warren-routing-key': PATTERN,
        'x-warren-attempts': 6,
        'x-warren-error': `Error: gateway ${'ABCDEFGHIJ'[number % 10]} refused order ${number}`,
        'x-warren-dead-at': deadAt,
      };
      return this.publisher.publish('', deadQueueOf(queue), orderOf(number), { messageId: String(number), headers });
    });
  }

  /** One order at a time with a pause after each, stamped and sent with plain amqplib. */
  async trickle({ queues: [queue = ''], count }: Task): Promise<void> {
    for (let number = 0; number < count; number++) {
      await sleep(IDLE_GAP_MS);
      const body = Buffer.from(JSON.stringify(orderOf(number, String(machineNow()))));
      this.channel.sendToQueue(queue, body, { persistent: true, contentType: JSON_TYPE });
    }
  }

  /** Throws unless the queue has no consumer and holds just so many messages. Then empties it. */
  async expect(queue: string, messages: number): Promise<void> {
    await eventually(async () => {
      const { messageCount, consumerCount } = await this.channel.checkQueue(queue);
      assert.ok(
        consumerCount === 0 && messageCount === messages,
        `${queue} should hold ${messages} messages, but has ${messageCount} and ${consumerCount} consumers`,
      );
    });
    if (messages) await this.channel.purgeQueue(queue);
  }

  async close(): Promise<void> {
    await this.deleteDeclared();
    await Promise.all([this.app.close(), this.connection.close()]);
  }
}
