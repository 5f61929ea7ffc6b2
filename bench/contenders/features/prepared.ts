import type { RmqDelivery, RmqHandlerOptions, RmqModuleOptions, RmqPublisher } from 'nestjs-warren';
import type { Sender, Work } from '../../task.js';

export const BATCH = { size: 100, waitMs: 10 };

/** How an app with a feature differs from the plain one. */
export interface Prepared {
  readonly module?: Partial<RmqModuleOptions>;
  readonly handler?: RmqHandlerOptions;
  /** The body of the handler. It gives each order to `work` once. */
  readonly handle?: (payload: never, delivery: RmqDelivery, work: Work) => unknown;
  sendWith?(publisher: RmqPublisher): Sender['send'];
  /** Rejects unless the feature was at work, and removes what it stored. */
  verifyAndClose?(): Promise<unknown>;
}
