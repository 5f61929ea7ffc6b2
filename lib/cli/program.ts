import { createRequire } from 'node:module';
import { Command, InvalidArgumentError, Option } from 'commander';
import ms from 'ms';
import { printable } from '../common/reason.js';
import { DeadActions } from './dead-actions.js';
import type { Flags } from './flags.js';
import { serveConsole } from './serve-console.js';
import { status } from './status.js';

const EPILOGUE = `
<queue> is always the queue that the messages failed in, not its dead-letter queue.

Examples:
  warren status billing.orders billing.refunds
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

  const withFromOption = (command: Command): Command =>
    command.option(
      '--from <dead-queue>',
      'where the dead letters are kept, if dlx.queue is set (default: <queue>.dead)',
    );

  withFromOption(program.command('status'))
    .description('count ready, waiting, suspect and dead messages')
    .argument('<queue...>')
    .option(
      '--wait <step>',
      'also count the wait queue of this backoffMs step, such as 45s; repeat for several',
      addStep,
    )
    .action((queues: string[], _, command: Command) => status(queues, command.optsWithGlobals<Flags>()));

  withFromOption(program.command('console'))
    .description('serve a page on 127.0.0.1 that shows these queues and their dead letters')
    .argument('<queue...>')
    .option('--port <port>', '0 picks a free one (default: 15680)', parsePort)
    .option('--read-only', 'allow no replay, mend or purge')
    .action((queues: string[], _, command: Command) => serveConsole(queues, command.optsWithGlobals<Flags>(), signal));

  const dead = program.command('dead').description('list, show, replay, mend, purge, export or import dead letters');
  const add = (name: keyof DeadActions, description: string): Command =>
    withFromOption(dead.command(name))
      .description(description)
      .argument('<queue>')
      .action(function (this: Command) {
        const [queue = '', file] = this.args;
        return new DeadActions(queue, file, this.optsWithGlobals<Flags>(), signal)[name]();
      });

  withFilterOptions(add('list', 'group dead letters by reason, with counts and ages'));
  withFilterOptions(add('show', 'print dead letters with reason, stack and payload (default: the first 10)'));
  withChangeOptions(
    withFilterOptions(add('replay', 'send dead letters back to <queue>, with a fresh retry budget')),
  ).option('--rate <per-second>', 'send no more than this many a second', parseRate);
  withFilterOptions(add('mend', 'replay one dead letter with another payload'))
    .argument('<file>', 'holds the new payload')
    .option('-y, --yes', 'do not ask first');
  withChangeOptions(withFilterOptions(add('purge', 'delete dead letters for good')));
  withFilterOptions(add('export', 'write dead letters as JSON Lines, and leave them in place')).argument(
    '[file]',
    'a new file (default: standard output)',
  );
  withChangeOptions(add('import', 'add the lines of an export to the dead letters')).argument('<file>');
  return program;
}

function withFilterOptions(command: Command): Command {
  return command
    .option('--id <message-id>', 'only this message; repeat for several', (id, ids: string[] = []) => [...ids, id])
    .option('--reason <text>', 'only those whose reason has this text, in any case', parseText)
    .option('--text <text>', 'only those whose payload has this text, in any case', parseText)
    .option('--routing-key <key>', 'only those first published with this key; * and # work as in a binding')
    .option('--older-than <age>', 'only those dead for at least this long, such as 90s, 15m, 2h or 7d', parseAge)
    .option('--newer-than <age>', 'only those dead for less than this', parseAge)
    .option('--limit <count>', 'only the first so many that match', parseCount)
    .option('--force', 'read a quorum queue that this library did not declare; each message is replaced by a copy');
}

function withChangeOptions(command: Command): Command {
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

function addStep(text: string, steps: number[] = []): number[] {
  return [...steps, /^\d{1,15}$/.test(text) ? Number(text) : parseAge(text)];
}

function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('Use a whole number from 0 to 65535.');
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
