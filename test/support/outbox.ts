import { RmqOutbox } from '../../lib/index.js';
import { PostgresOutbox } from '../../lib/postgres/index.js';
import { startWorker } from './app.js';
import { json, openBroker } from './broker.js';
import { inTransaction } from './database.js';

/** An app with an outbox on `client`. `options` go to the store, and its `module` and `handlers` to the app. */
export async function startOutbox(client, { module = {}, handlers = [], ...options }: any) {
  const worker = await startWorker(handlers, { outbox: new PostgresOutbox(client, options), ...module });
  return { ...worker, outbox: worker.module.get(RmqOutbox) };
}

/** A new table, a queue to send to, and a first app. */
export async function outboxScene(database, options: any = {}) {
  const broker = await openBroker();
  const [table, pool] = [database.newTable(), database.newPool()];
  const declare = async (name = broker.name(), queueArguments = {}) => {
    await (await broker.channel()).assertQueue(name, { arguments: queueArguments });
    return name;
  };
  const queue = await declare();
  const replica = (more = {}) => startOutbox(pool, { table, ...more });
  const app = await replica(options);
  return {
    ...app,
    ...{ broker, table, pool, queue, declare, replica },
    /** Commits one message. */
    add: (payload, publishOptions = {}, to = queue) =>
      inTransaction(pool, (tx) => app.outbox.publish(tx, '', to, payload, publishOptions)),
    take: async (count = 1, from = queue) => (await broker.take(from, count)).map(json),
    states: async () => (await database.rows(`SELECT state FROM ${table} ORDER BY id`)).map(({ state }) => state),
  };
}
