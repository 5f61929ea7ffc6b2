import { printable, reasonOf } from '../common/reason.js';
import type { OperationError } from '../operate/operation-error.js';
import type { Problem } from './protocol.js';

/** A request that the console will not or cannot carry out, with its HTTP status and words for the user. */
export class Refusal extends Error {
  readonly problem: Problem;

  constructor(
    readonly status: number,
    title: string,
    detail: string,
  ) {
    super(`${title}. ${detail}`);
    this.problem = { title, detail };
  }
}

const BY_CODE = new Map<unknown, [status: number, title: string]>([
  ['busy', [409, 'The queue is busy']],
  ['unreachable', [503, 'The broker cannot be reached']],
  ['forbidden', [403, "The broker's account lacks permission"]],
  ['no-queue', [404, 'The queue does not exist']],
  ['no-match', [409, 'The message is no longer there']],
  ['invalid', [422, 'The payload is not valid']],
  ['unsafe', [409, 'Looking could delete messages']],
  ['interrupted', [503, 'The work was interrupted']],
] satisfies [OperationError['code'], [number, string]][]);

/** By its code and not its class, since the error may come from the other build of this package. */
export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown } | null | undefined)?.code;
}

export function refusalFor(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  const known = BY_CODE.get(codeOf(error));
  if (known) return new Refusal(...known, printable((error as Error).message));
  return new Refusal(500, 'That did not work', reasonOf(error));
}
