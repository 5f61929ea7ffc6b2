// What a message's count of interruptions leads to. Each step leaves fewer messages that can have killed the process.

/** One can be a requeue or chance. From two on it is a suspect, and only as many are held as can run at once. */
export const SUSPECT_FROM = 2;
/** Suspects with this count run one at a time, beside the queue's other messages. */
export const SINGLE_FROM = 3;
/** It is on trial: no other event starts in the process. */
export const TRIAL_FROM = 4;
/** Twice, since the first can be a kill that had nothing to do with it. */
const FATAL_DEATHS_ALONE = 2;
/** A long run goes on beside other messages. This is more deaths than one of those others can cause. */
const FATAL_DEATHS_BESIDE_OTHERS = 6;
/** The bound for a message whose trials leave no record. */
const MAX_INTERRUPTIONS = 40;

/** From this count of deliveries on, a message is kept clear of the queue's delivery limit, which AMQP does not show. */
export const NEAR_DELIVERY_LIMIT = 5;

const DIED_ALONE_REASON =
  'the process died or lost its connection each time that this message ran, also when it ran alone';
const COUNTED_REASON =
  'the process died or lost its connection each time that this message ran; it could not be tried alone, as a rule ' +
  'because it runs too long, so it was found by its count and another message may be the cause';

/** The trials of one message during which the process died. */
export interface Deaths {
  /** With nothing else running that had been interrupted. */
  readonly alone: number;
  /** While the process stood still, but another interrupted message had yet to end. */
  readonly crowded: number;
  /** After other messages had started again. */
  readonly late: number;
}

/**
 * Why a message is dead-lettered without a further run. Undefined while another may be the cause. `deaths` is
 * undefined where the record of trials cannot be read, and only the count of interruptions is left to go by.
 */
export function reasonToDeadLetter(interruptions: number, deaths: Deaths | undefined): string | undefined {
  if (deaths && deaths.alone > 0 && deaths.alone + deaths.crowded >= FATAL_DEATHS_ALONE) return DIED_ALONE_REASON;
  const count = deaths ? deaths.alone + deaths.crowded + deaths.late : interruptions - TRIAL_FROM;
  return count >= FATAL_DEATHS_BESIDE_OTHERS || interruptions >= MAX_INTERRUPTIONS ? COUNTED_REASON : undefined;
}

/** How far a queue's `x-delivery-count` can be trusted. On a classic queue it is only what a publisher wrote. */
export type Counting = 'exact' | 'likely' | 'none';

/**
 * The interruptions that a redelivery shows. `countWhenHandedBack` is set where this process gave the message back
 * alive. Where nothing counts deliveries, any one may be one of many.
 */
export function interruptionsShown(
  deliveryCount: number,
  countWhenHandedBack: number | undefined,
  counting: Counting,
): number {
  const isCounted = counting === 'exact' || (counting === 'likely' && deliveryCount > 0);
  if (countWhenHandedBack === undefined) return isCounted ? deliveryCount : SUSPECT_FROM;
  return isCounted ? Math.max(0, deliveryCount - countWhenHandedBack - 1) : 0;
}
