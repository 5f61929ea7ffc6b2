import { amqpDriver } from '../broker/amqp-driver.js';
import { DeadLetters } from '../operate/dead-letters.js';
import type { DeadLetterFilter } from '../operate/options.js';
import { moduleProblems, withModuleDefaults } from '../options/module-options.js';
import { EXIT, Exit } from './exit.js';

export interface Flags extends Pick<
  DeadLetterFilter,
  'from' | 'id' | 'reason' | 'text' | 'routingKey' | 'limit' | 'force'
> {
  url?: string;
  json?: boolean;
  olderThan?: number;
  newerThan?: number;
  rate?: number;
  dryRun?: boolean;
  yes?: boolean;
  wait?: number[];
  port?: number;
  readOnly?: boolean;
}

const CONNECT_TIMEOUT_MS = 5_000;

/** The operations on the broker that the flags name, and its address without the login. */
export function brokerFor({ url }: Flags): { letters: DeadLetters; host: string } {
  if (!url) throw new Exit(EXIT.usage, 'Name the broker with --url, or set RABBITMQ_URL');
  const [problem] = moduleProblems({ url });
  // Cut where it suggests a list or a function, which only the module takes.
  if (problem) throw new Exit(EXIT.usage, problem.replace(/, or a (list|function).*/, ''));
  const settings = withModuleDefaults({ url, connectionName: 'warren', startupTimeoutMs: CONNECT_TIMEOUT_MS });
  const { host, pathname } = new URL(url);
  return { letters: new DeadLetters(amqpDriver, settings), host: host + pathname };
}
