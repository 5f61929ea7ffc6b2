/** Up to 4.2, a quorum queue counts every hand-back as a failed delivery. From 4.3, a nack is not one. */
export type Counting = '4.2' | '4.3';

/** What an operator sets on a broker, and no client can see. */
export interface BrokerSettings {
  /** The type of a queue that is declared without one. Default `'classic'`. */
  readonly defaultQueueType?: 'classic' | 'quorum';
  /** A `delivery-limit` policy on all queues. The lower of it and a queue's own limit applies. */
  readonly deliveryLimitPolicy?: number;
  /** How long a delivery may stay unacknowledged. Default: for ever. */
  readonly consumerTimeoutMs?: number;
  /** The names on which the account has no permission at all. 4.3 refuses even to say whether they exist. */
  readonly forbidden?: RegExp;
}
