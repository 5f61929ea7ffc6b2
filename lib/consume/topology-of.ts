import { notesQueue, waitIndexQueue } from '../notes/side-queues.js';
import type { QueueSettings } from '../options/handler-options.js';
import { WAIT_LADDER_MS } from '../policy/waits.js';
import type { Topology } from '../topology/definitions.js';
import { layoutOf, optionalQueuesOf, queuesOf } from '../topology/layout.js';

/** All that a queue can use in the broker, for an account that may not declare it. */
export function topologyOf(queue: QueueSettings): Topology {
  const layout = layoutOf(queue);
  const hasOwnSteps = layout.waitsMs.some((ms) => !WAIT_LADDER_MS.includes(ms));
  const forOperators = [notesQueue(queue.name), ...(hasOwnSteps ? [waitIndexQueue(queue.name)] : [])];
  const { exchanges, bindings } = layout;
  return { exchanges, bindings, queues: [...queuesOf(layout), ...optionalQueuesOf(layout), ...forOperators] };
}
