import { asyncApiRules } from '../asyncapi/describe-app.js';
import type { AsyncApiOptions } from '../asyncapi/document.js';
import { flag, func, listOf, problemsIn, problemsWith, rule, shape, required } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import { SetupError } from '../common/errors.js';
import type { RmqConsoleAccess } from './console-server.js';
import { parseHost } from './request-guard.js';

export interface RmqConsoleOptions {
  /**
   * Asked for every request, with Express's or Fastify's request. Return the user's name to allow it, which the log of
   * changes then shows, or false to refuse it. `true` allows it under the client's IP address.
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the request's type is the app's to name
  authorize(request: any, access: RmqConsoleAccess): Permission | Promise<Permission>;
  /** Without it the console is read-only, whatever `authorize` says. */
  allowChanges?: boolean;
  /** The names under which browsers reach the app, such as `admin.example.com`. Loopback names need no entry. */
  hosts?: readonly string[];
  /** A `WWW-Authenticate` header for a refused page, such as `Basic realm="warren"`, so that the browser asks. */
  challenge?: string;
  /** Passed to `RmqServer.asyncApi`. */
  asyncApi?: AsyncApiOptions;
}

type Permission = string | boolean | null | undefined;

export const DEFAULT_PATH = 'warren';

const pathRule = rule(
  "a path such as 'admin/queues'",
  (value) => typeof value === 'string' && /^\/?\w[\w./~-]*$/.test(value),
);
const schema: Schema<RmqConsoleOptions> = {
  authorize: required({ ...func, expected: "a function that returns the user's name, or false to refuse a request" }),
  allowChanges: flag,
  hosts: listOf(rule("a host such as 'admin.example.com', without a scheme", (value) => !!parseHost(value))),
  challenge: rule(
    'the value of a WWW-Authenticate header',
    (value) => typeof value === 'string' && /^[ -~]+$/.test(value),
  ),
  asyncApi: shape<AsyncApiOptions>(asyncApiRules),
};

export function checkConsoleOptions(options: RmqConsoleOptions | undefined): RmqConsoleOptions {
  refuse(problemsIn(options ?? {}, schema));
  return options!;
}

export function checkPath(path: unknown): void {
  refuse(problemsWith(path, pathRule, 'path'));
}

function refuse(problems: readonly string[]): void {
  if (problems.length) throw SetupError.listing('RmqConsoleModule cannot start with these options:', problems);
}
