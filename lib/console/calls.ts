import type { ServerResponse } from 'node:http';
import { flag, listOf, oneOf, required, rule, shape, show, text, whole } from '../common/schema.js';
import type { Schema } from '../common/schema.js';
import { replaySchema } from '../operate/options.js';
import type { Backend } from './backend.js';
import type { BrokerConsole, OpenQueue } from './broker-console.js';
import { Download } from './download.js';
import { payloadView } from './letter-view.js';
import { AGES } from './listing.js';
import type { Commands, Filter, Mend, Reads, Selection, Session, Target } from './protocol.js';
import { Refusal } from './refusal.js';

/** What a request asks to do. All but `view` and `export` change something. */
export type RmqConsoleAction = 'view' | 'export' | 'replay' | 'mend' | 'purge' | 'cancel' | 'retry' | 'discard';

export interface CallContext {
  readonly brokers: readonly BrokerConsole[];
  readonly target: Target;
  readonly session: Omit<Session, 'brokers'>;
  readonly response: ServerResponse;
  readonly log: (line: string) => void;
}

export interface Call<Input = never, Answer = unknown> {
  readonly action: RmqConsoleAction;
  /** The parts of the target that it takes from the address. */
  readonly about: readonly (keyof Target)[];
  readonly input: Schema<Input>;
  run(input: Input, context: CallContext): Answer | Promise<Answer>;
}

type Calls<Table extends Record<keyof Table, [unknown, unknown]>> = {
  readonly [Name in keyof Table]: Call<Table[Name][0], Table[Name][1]>;
};

const BROKER = ['broker'] as const;
const QUEUE = ['broker', 'queue'] as const;
const PARKED_PAGE_SIZE = 50;

const id = text(1, 200);
const index = whole(0, Number.MAX_SAFE_INTEGER);
const filter = shape<Filter>({
  cause: id,
  search: text(0, 1_024),
  routingKey: text(0, 1_024),
  age: oneOf(...Object.keys(AGES)),
});
const selection = required(
  shape<Selection>({
    scan: required(id),
    rows: listOf(index),
    filter,
    count: required(whole(1, Number.MAX_SAFE_INTEGER)),
  }),
);
const mend: Schema<Mend> = {
  scan: required(id),
  row: required(index),
  text: required(rule('a string', (value) => typeof value === 'string')),
};

export const READS: Calls<Reads> = {
  session: {
    action: 'view',
    about: [],
    input: {},
    run: (_, { session, brokers }) => ({
      ...session,
      brokers: brokers.map(({ backend }) => ({
        name: backend.name,
        hasOutbox: !!backend.outbox,
        hasAsyncApi: !!backend.asyncApi,
      })),
    }),
  },
  overview: {
    action: 'view',
    about: [],
    input: {},
    run: async (_, { brokers }) => {
      const queues = await Promise.all(brokers.map((broker) => broker.summaries()));
      return { at: Date.now(), queues: queues.flat() };
    },
  },
  letters: {
    action: 'view',
    about: QUEUE,
    input: { filter, page: whole(1, Number.MAX_SAFE_INTEGER), newestFirst: flag },
    run: async (input, context) => {
      const { view, changes } = queueOf(context);
      // Taken first, so that the list is never older than the job's state.
      const job = changes.latest;
      return { ...(await view.list(input)), job };
    },
  },
  letter: {
    action: 'view',
    about: QUEUE,
    input: { fingerprint: required(id) },
    run: ({ fingerprint }, context) => queueOf(context).view.show(fingerprint),
  },
  backlog: { action: 'view', about: BROKER, input: {}, run: (_, context) => outboxOf(context).stats() },
  parked: {
    action: 'view',
    about: BROKER,
    input: { after: index },
    run: async ({ after }, context) => {
      const found = await outboxOf(context).parked({ after, limit: PARKED_PAGE_SIZE + 1 });
      const rows = found.slice(0, PARKED_PAGE_SIZE).map(({ body, properties, addedAt, ...row }) => ({
        ...row,
        addedAt: addedAt.getTime(),
        payload: payloadView({ body, properties }),
      }));
      return { rows, hasMore: found.length > rows.length };
    },
  },
  asyncapi: {
    action: 'view',
    about: BROKER,
    input: {},
    run: (_, context) => brokerOf(context).backend.asyncApi?.() ?? notFound('AsyncAPI document'),
  },
};

export const COMMANDS: Calls<Commands> = {
  scan: {
    action: 'view',
    about: QUEUE,
    input: { replaces: id },
    run: ({ replaces }, context) => brokerOf(context).scan(context.target.queue, replaces),
  },
  search: {
    action: 'view',
    about: QUEUE,
    input: { filter: required(filter) },
    run: (input, context) => queueOf(context).view.searchQueue(input.filter),
  },
  export: {
    action: 'export',
    about: QUEUE,
    input: { selection },
    run: async (input, context) => {
      const download = new Download(context.response);
      download.end(await queueOf(context).changes.export(context.session.user, input.selection, download.write));
    },
  },
  replay: {
    action: 'replay',
    about: QUEUE,
    input: { selection, rate: replaySchema.rate },
    run: (input, context) => queueOf(context).changes.replay(context.session.user, input.selection, input.rate),
  },
  purge: {
    action: 'purge',
    about: QUEUE,
    input: { selection },
    run: (input, context) => queueOf(context).changes.purge(context.session.user, input.selection),
  },
  check: { action: 'mend', about: QUEUE, input: mend, run: (input, context) => queueOf(context).changes.check(input) },
  mend: {
    action: 'mend',
    about: QUEUE,
    input: mend,
    run: (input, context) => queueOf(context).changes.mend(context.session.user, input),
  },
  cancel: {
    action: 'cancel',
    about: QUEUE,
    input: { job: required(id) },
    run: ({ job }, context) => queueOf(context).changes.cancel(context.session.user, job),
  },
  retry: outboxChange('retry'),
  discard: outboxChange('discard'),
};

function outboxChange(action: 'retry' | 'discard'): Calls<Commands>['retry'] {
  return {
    action,
    about: BROKER,
    input: { ids: required(listOf(index)) },
    run: async ({ ids }, context) => {
      const { session, target, log } = context;
      const count = await outboxOf(context)[action]([...ids]);
      const outbox = target.broker === undefined ? 'the outbox' : `the outbox of ${show(target.broker)}`;
      log(`${show(session.user)} asked ${outbox} to ${action} the parked rows ${show(ids)}, and it found ${count}`);
      return { count };
    },
  };
}

function brokerOf({ brokers, target }: CallContext): BrokerConsole {
  return brokers.find(({ backend }) => backend.name === target.broker) ?? notFound('such broker');
}

function queueOf(context: CallContext): OpenQueue {
  return brokerOf(context).queue(context.target.queue);
}

function outboxOf(context: CallContext): NonNullable<Backend['outbox']> {
  return brokerOf(context).backend.outbox ?? notFound('outbox');
}

function notFound(thing: string): never {
  throw new Refusal(404, `This console has no ${thing}`, 'Check the address.');
}
