// The floor: parse, handle, ack.
import { connect } from 'amqplib';
import type { ConsumeMessage } from 'amqplib';
import type { OrderDto } from '../order.js';
import type { Connected, Task, Work } from '../task.js';

export async function consume({ url, queues, prefetch, joinsAcks }: Task, work: Work): Promise<Connected> {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  if (prefetch) await channel.prefetch(prefetch);
  let unacked: ConsumeMessage | undefined;
  const ackAll = (): void => {
    channel.ack(unacked as ConsumeMessage, true);
    unacked = undefined;
  };
  const handle = async (message: ConsumeMessage): Promise<void> => {
    await work(JSON.parse(message.content.toString()) as OrderDto);
    if (!joinsAcks) return channel.ack(message);
    if (!unacked) setImmediate(ackAll);
    unacked = message;
  };
  for (const queue of queues) await channel.consume(queue, (message) => void (message && handle(message)));
  return { close: () => channel.close().then(() => connection.close()) };
}
