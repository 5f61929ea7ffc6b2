import type { RmqRecordOptions } from '@nestjs/microservices';
import type { PublishOptions } from '../publish/compose.js';

/** An `RmqRecord`'s options, which are amqplib's, as those of a publish. Names that neither knows stay, to be refused. */
export function publishOptionsOf(given: RmqRecordOptions | undefined): PublishOptions {
  const { CC, BCC, deliveryMode, ...rest } = given ?? {};
  const options: PublishOptions = rest;
  if (deliveryMode !== undefined) options.persistent ??= deliveryMode !== 1 && deliveryMode !== false;
  if (CC) options.headers = { ...options.headers, CC: [CC].flat() };
  if (BCC) options.headers = { ...options.headers, BCC: [BCC].flat() };
  return options;
}
