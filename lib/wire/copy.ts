import { BROKER_HEADER, HEADER } from './format.js';
import { CC_HEADER, ccKeysOf } from './history.js';
import type { Origin } from './history.js';
import { PERSISTENT } from './message.js';
import type { Headers, Message, Outgoing } from './message.js';
import { headerBytes, MAX_HEADER_BYTES, SHORT_STRINGS, fitsShortString } from './sendable.js';
import { typedHeaders } from './typed-headers.js';

/** What a copy records about the message. */
export interface CopyNote {
  readonly queue: string;
  readonly origin: Origin;
  readonly attempts: number;
  readonly interruptions?: number;
  /** Without one, the last error stays. */
  readonly error?: string;
  readonly handler?: string;
  readonly deadAt?: Date;
  /** When it may go on, in milliseconds since 1970. */
  readonly dueAt?: number;
  /** When it was first deferred, in milliseconds since 1970. */
  readonly deferredAt?: number;
}

const OWN_HEADERS = new Set<string>(Object.values(HEADER));

/**
 * A persistent, mandatory copy of a received message. It leaves out `expiration`, which would cut a wait short,
 * `userId`, which the broker takes only from that user, and the broker's own headers.
 */
export function copyOf(message: Pick<Message, 'content' | 'properties'>, to: Origin, note: CopyNote): Outgoing {
  const { expiration, userId, headers = {}, ...properties } = message.properties;
  const kept = Object.entries(typedHeaders(headers)).filter(([name]) => !BROKER_HEADER.test(name));
  const ccKeys = ccKeysOf(headers, note.queue);
  const noted = {
    ...Object.fromEntries(kept),
    [HEADER.queue]: note.queue,
    [HEADER.exchange]: note.origin.exchange,
    [HEADER.routingKey]: note.origin.routingKey,
    [CC_HEADER]: ccKeys.length ? ccKeys : undefined,
    [HEADER.attempts]: note.attempts,
    [HEADER.interruptions]: note.interruptions || undefined,
    [HEADER.error]: note.error ?? (headers[HEADER.queue] === note.queue ? headers[HEADER.error] : undefined),
    [HEADER.handler]: note.handler,
    [HEADER.deadAt]: note.deadAt?.toISOString(),
    [HEADER.dueAt]: wholeMs(note.dueAt),
    [HEADER.deferredAt]: wholeMs(note.deferredAt),
  };
  return {
    ...properties,
    headers: Object.fromEntries(Object.entries(noted).filter(([, value]) => value !== undefined)),
    deliveryMode: PERSISTENT,
    exchange: to.exchange,
    routingKey: to.routingKey,
    body: message.content,
    mandatory: true,
  };
}

/** The copy without what cannot be sent again, the largest headers first. A header lists what was left out. */
export function shedToFit(copy: Outgoing, maxHeaderBytes = MAX_HEADER_BYTES): Outgoing {
  const shed: string[] = SHORT_STRINGS.filter((property) => !fitsShortString(copy[property]));
  const fitted: Outgoing = { ...copy, ...Object.fromEntries(shed.map((property) => [property, undefined])) };
  const sized = Object.entries(copy.headers ?? {})
    .map(([name, value]) => ({ name, value, bytes: sizeOrInfinity({ [name]: value }) }))
    .sort((a, b) => Number(OWN_HEADERS.has(b.name)) - Number(OWN_HEADERS.has(a.name)) || a.bytes - b.bytes);

  const maxListLength = 200;
  const kept: [string, unknown][] = [];
  let room = maxHeaderBytes - 4 * maxListLength;
  for (const { name, value, bytes } of sized) {
    if (bytes > room) {
      shed.push(name);
      continue;
    }
    room -= bytes;
    kept.push([name, value]);
  }
  if (shed.length) kept.push([HEADER.shed, shed.join(', ').slice(0, maxListLength)]);
  return { ...fitted, headers: Object.fromEntries(kept) };
}

function sizeOrInfinity(headers: Headers): number {
  try {
    return headerBytes(headers);
  } catch {
    return Infinity;
  }
}

/** Rounded up, so that nothing is early. */
function wholeMs(time: number | undefined): number | undefined {
  return time === undefined ? undefined : Math.ceil(time);
}
