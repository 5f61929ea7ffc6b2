import { withModuleDefaults } from '../options/module-options.js';
import { decodeBody } from '../wire/body.js';
import type { Origin } from '../wire/history.js';
import type { Headers, Properties } from '../wire/message.js';

/** A message as a test sees it. */
export interface KitMessage<Payload = unknown> extends Origin {
  /** Decoded by the built-in rules. The bytes, where those cannot decode it. */
  readonly payload: Payload;
  readonly body: Buffer;
  readonly messageId: string | undefined;
  readonly headers: Headers;
  readonly properties: Properties;
}

const BODY_RULES = withModuleDefaults({ url: [] });

export function kitMessage({ exchange, routingKey }: Origin, body: Buffer, properties: Properties): KitMessage {
  const { messageId, headers = {} } = properties;
  return { exchange, routingKey, payload: payloadOf(body, properties), body, messageId, headers, properties };
}

function payloadOf(body: Buffer, properties: Properties): unknown {
  try {
    return decodeBody(body, properties, BODY_RULES);
  } catch {
    return body;
  }
}
