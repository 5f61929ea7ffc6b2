import type { RabbitNode } from '../../scripts/services/rabbitmq.js';
import { listQueues } from './stage.js';
import type { Stage } from './stage.js';

/**
 * When a node dies, a quorum queue keeps what a cancelled consumer on it held, until its leader changes. This changes
 * the leader of each queue that has unacknowledged messages, and gives their counts. It frees nothing that a live
 * channel holds, so a worker that has stalled still fails the run.
 */
export async function changeLeadersOfStalled(stage: Stage): Promise<string[]> {
  const [types, unacknowledged] = await Promise.all([
    listQueues(stage, 'type'),
    listQueues(stage, 'messages_unacknowledged'),
  ]);
  const stalled = [...unacknowledged].filter(([queue, count]) => Number(count) > 0 && types.get(queue) === 'quorum');
  for (const [queue] of stalled) {
    await (stage.nodes[0] as RabbitNode).ctl(
      'eval',
      `{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"${queue}">>)),
       {ok, Members, Leader} = ra:members(amqqueue:get_pid(Queue)),
       ra:transfer_leadership(Leader, hd(Members -- [Leader])).`,
    );
  }
  return stalled.map(([queue, count]) => `${count} in ${queue}`);
}
