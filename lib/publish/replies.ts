// Reads what a server has answered to a call.
import { isUtf8 } from 'node:buffer';
import { isRecord } from '../common/schema.js';
import { decodeBody } from '../wire/body.js';
import type { BodyRules } from '../wire/body.js';
import type { ReplyPacket } from '../wire/envelope.js';
import type { Message } from '../wire/message.js';

const PACKET_KEYS = new Set(['id', 'err', 'response', 'isDisposed', 'status']);

/** The reply to a Nest envelope. A server that is not Nest answers with the bare value. */
export function packetIn(reply: Message, rules: BodyRules): ReplyPacket {
  const value = valueIn(reply, rules);
  const keys = isRecord(value) ? Object.keys(value) : [];
  const isPacket = keys.every((key) => PACKET_KEYS.has(key)) && keys.some((key) => key !== 'id' && key !== 'status');
  return isPacket ? (value as ReplyPacket) : { response: value, isDisposed: true };
}

/** The one reply to a bare request. Only its `type` marks an error, so a value can have any shape. */
export function bareReplyIn(reply: Message, rules: BodyRules): ReplyPacket {
  const value = valueIn(reply, rules);
  if (reply.properties.type !== 'error') return { response: value, isDisposed: true };
  return { err: (isRecord(value) && value.err) || value || 'The server answered with an error' };
}

/** A body with no content type that is not JSON is text, as for Nest's own client, or else bytes. */
function valueIn({ content, properties }: Message, rules: BodyRules): unknown {
  try {
    return decodeBody(content, properties, rules);
  } catch (error) {
    if (content.length === 0) return '';
    const { cause } = error as Error;
    const isUnlabelled = !properties.contentType?.includes('/');
    // An error without a cause is about a limit, which holds for text too.
    if (!isUnlabelled || cause === undefined) throw error;
    const contentType = isUtf8(content) || properties.contentEncoding ? 'text/plain' : 'application/octet-stream';
    return decodeBody(content, { ...properties, contentType }, rules);
  }
}
