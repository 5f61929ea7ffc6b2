import { NOT_FOUND, replyCodeOf } from '../broker/driver.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import type { Outgoing } from '../wire/message.js';

export type Target = Pick<Outgoing, 'exchange' | 'routingKey'>;

export function targetOf({ exchange, routingKey }: Target): string {
  return exchange === ''
    ? `the queue ${show(routingKey)}`
    : `the exchange ${show(exchange)} with key ${show(routingKey)}`;
}

/** The error for a message that never left the process. */
export function unsent(target: Target, code: PublishErrorCode, problem: string, cause?: unknown): PublishError {
  const options = cause === undefined ? undefined : { cause };
  return new PublishError(code, `The message to ${targetOf(target)} ${problem}`, false, options);
}

/** The code and the wording for the error with which the broker closed a channel. */
export function refusalOf(refusal: Error): [PublishErrorCode, string] {
  if (replyCodeOf(refusal) === NOT_FOUND) {
    return ['no-exchange', "found no such exchange; mend the name, or list it in the module's exchanges"];
  }
  return [/larger than/.test(refusal.message) ? 'too-large' : 'refused', `was refused: ${reasonOf(refusal.message)}`];
}
