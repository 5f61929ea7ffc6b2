import type { Processed } from '../../telemetry/instrumentation.js';
import type { Attempt, Result } from '../attempt/attempt.js';
import type { Behaviour } from './behaviour.js';

/** A span and a duration for each attempt. */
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

  return (attempt) => {
    let handling!: Promise<Result>;
    // The span ends when the attempt is given up, though the handler may go on.
    const observed = (): Promise<void> =>
      new Promise((resolve, reject) => {
        attempt.onGiveUp(reject);
        handling = next(attempt);
        void handling.then((result) => (result.kind === 'failed' ? reject(result.error) : resolve()));
      });
    instrumentation.process(describe(attempt), observed).catch(ignore);
    return handling;
  };
};

function ignore(): void {}
