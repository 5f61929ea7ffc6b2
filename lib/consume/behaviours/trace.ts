import type { Processed } from '../../telemetry/instrumentation.js';
import type { Attempt } from '../attempt/attempt.js';
import type { Behaviour } from './behaviour.js';

/** A span and a duration for each attempt. A deferral is no failure. */
export const trace: Behaviour = (next, { name: handler }, { queue, reporter: { instrumentation } }) => {
  if (!instrumentation) return next;
  const describe = (attempt: Attempt): Processed[] =>
    attempt.items.map(({ delivery: { message, messageId, exchange, routingKey }, number }) => ({
      queue,
      handler,
      messageId,
      routingKey,
      attempt: number,
      message,
      exchange,
    }));

  return (attempt) =>
    instrumentation.process(describe(attempt), (end) => {
      // The span ends when the attempt is given up, though the handler may go on.
      attempt.onGiveUp((error) => end({ error }));
      const handling = next(attempt);
      void handling.then((result) => end(result.kind === 'failed' ? result : undefined));
      return handling;
    });
};
