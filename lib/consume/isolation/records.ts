import type { Channel } from '../../broker/driver.js';
import { isRecord } from '../../common/schema.js';
import type { Message } from '../../wire/message.js';

export interface StoredRecord {
  readonly tag: number;
  readonly type: string;
  readonly body: Record<string, unknown>;
}

/** Takes up to `most` of the library's records from a queue. They, and any other message on the way, stay unacked. */
export async function readRecords(
  channel: Channel,
  queue: string,
  types: readonly string[],
  most = Infinity,
): Promise<StoredRecord[]> {
  const records: StoredRecord[] = [];
  while (records.length < most) {
    const message = await channel.get(queue);
    if (!message) break;
    const { type = '' } = message.properties;
    if (types.includes(type)) records.push({ tag: message.fields.deliveryTag, type, body: bodyOf(message) });
  }
  return records;
}

function bodyOf({ content }: Message): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(content.toString());
    return isRecord(value) ? value : {};
  } catch {
    return {};
  }
}
