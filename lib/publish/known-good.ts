import type { Outgoing } from '../wire/message.js';

/** No broker is set to refuse a body this small. */
const SAFE_BODY_BYTES = 4_096;
/** Keys that hold an id never repeat, and trying each one alone would cost a round trip for every message. */
const KEYS_TRIED = 64;
const KEYS_TRIED_UNDER_TOPIC_PERMISSIONS = 10_000;

/** The sizes, user id and routing keys that the broker has accepted for one exchange. It may refuse any other. */
export class KnownGood {
  /** -1 until the exchange is known to exist and to be open to this account. */
  private largestBody = -1;
  private userId: string | undefined;
  private readonly keys = new Set<string>();
  private hasTopicPermissions = false;

  /** Whether the broker has accepted messages like this one. */
  covers(message: Outgoing): boolean {
    const { body, userId } = message;
    return (
      body.length <= this.largestBody && (userId === undefined || userId === this.userId) && !this.isNewKey(message)
    );
  }

  add(message: Outgoing): void {
    this.largestBody = Math.max(this.largestBody, message.body.length, SAFE_BODY_BYTES);
    this.userId = message.userId ?? this.userId;
    if (!this.isNewKey(message)) return;
    if (this.keys.size >= KEYS_TRIED_UNDER_TOPIC_PERMISSIONS) this.keys.clear();
    this.keys.add(message.routingKey);
  }

  /** After a lost channel, since the exchange, the account or the node may have changed. */
  reset(refusal?: Error): void {
    this.largestBody = -1;
    this.userId = undefined;
    if (refusal?.message.includes('access to topic')) this.hasTopicPermissions = true;
  }

  private isNewKey({ exchange, routingKey }: Outgoing): boolean {
    return exchange !== '' && (this.hasTopicPermissions || this.keys.size < KEYS_TRIED) && !this.keys.has(routingKey);
  }
}
