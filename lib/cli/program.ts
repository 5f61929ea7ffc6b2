import { createRequire } from 'node:module';
import { Command, InvalidArgumentError, Option } from 'commander';
import ms from 'ms';
import { printable } from '../common/reason.js';
import { Actions } from './actions.js';
import type { Flags } from './actions.js';

const EPILOGUE = `
<queue> is always the queue that the messages failed in, not its dead-letter queue.

Examples:
  warren dead list billing.orders
  warren dead show billing.orders --reason 'timed out' --limit 3
  warren dead replay billing.orders --newer-than 2h --rate 50

Exit codes: 0 done, 1 failed or done in part, 2 wrong usage, 3 nothing matched, 4 declined, 130 interrupted`;

export function buildProgram(signal: AbortSignal): Command {
  const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string };
  const program = new Command('warren')
    .description('See why messages were dead-lettered, and put them back')
    .version(version)
    .addOption(new Option('--url <url>', 'amqp://user:password@host:5672/vhost').env('RABBITMQ_URL'))
    .option('--json', 'print JSON')
    .configureHelp({ showGlobalOptions: true })
    // Commander repeats a mistyped option, which may hold the URL.
    .configureOutput({ outputError: (text, write) => write(text.split('\n').map(printable).join('\n')) })
    .addHelpText('afterAll', EPILOGUE)
    .exitOverride();

  const add = (parent: Command, name: keyof Actions, description: string): Command =>
    parent
      .command(name)
      .description(description)
      .argument('<queue>')
      .option('--from <dead-queue>', 'where the dead letters are kept, if dlx.queue is set (default: <queue>.dead)')
      .action(function (this: Command) {
        const [queue = '', file] = this.args;
        return new Actions(queue, file, this.optsWithGlobals<Flags>(), signal)[name]();
      });

  add(program, 'status', 'count ready, suspect and dead messages, and consumers');
  const dead = program.command('dead').description('list, show, replay, purge, export or import dead letters');
  filtering(add(dead, 'list', 'group dead letters by reason, with counts and ages'));
  filtering(add(dead, 'show', 'print dead letters with payload, attempts and last error (default: the first 10)'));
  changing(filtering(add(dead, 'replay', 'send dead letters back to <queue>, with a fresh retry budget'))).option(
    '--rate <per-second>',
    'send no more than this many a second',
    parseRate,
  );
  changing(filtering(add(dead, 'purge', 'delete dead letters for good')));
  filtering(add(dead, 'export', 'write dead letters as JSON Lines, and leave them in place')).argument(
    '[file]',
    'a new file (default: standard output)',
  );
  changing(add(dead, 'import', 'add the lines of an export to the dead letters')).argument('<file>');
  return program;
}

function filtering(command: Command): Command {
  return command
    .option('--id <message-id>', 'only this message; repeat for several', (id, ids: string[] = []) => [...ids, id])
    .option('--reason <text>', 'only those whose reason has this text, in any case', parseText)
    .option('--routing-key <key>', 'only those first published with this key; * and # work as in a binding')
    .option('--older-than <age>', 'only those dead for at least this long, such as 90s, 15m, 2h or 7d', parseAge)
    .option('--newer-than <age>', 'only those dead for less than this', parseAge)
    .option('--limit <count>', 'only the first so many that match', parseCount)
    .option('--force', 'read a dead-letter queue whose own delivery limit may delete what is looked at');
}

function changing(command: Command): Command {
  return command.option('--dry-run', 'count, and change nothing').option('-y, --yes', 'do not ask first');
}

function parseText(text: string): string {
  if (text !== '') return text;
  throw new InvalidArgumentError('Empty text would match everything.');
}

function parseAge(text: string): number {
  const age = /^\d.*[a-z]$/i.test(text) ? Math.round(ms(text as ms.StringValue)) : NaN;
  if (Number.isSafeInteger(age)) return age;
  throw new InvalidArgumentError('Use a number and a unit, such as 90s, 15m, 2h or 7d.');
}

function parseCount(text: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Use a whole number from 1.');
}

function parseRate(text: string): number {
  const rate = Number(text);
  if (Number.isFinite(rate) && rate >= 0.01) return rate;
  throw new InvalidArgumentError('Use a number from 0.01.');
}
