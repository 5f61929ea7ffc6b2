import type { Driver } from '../../broker/driver.js';
import { ProcessGate } from './process-gate.js';
import { StallWatch } from './stall-watch.js';

/** What all queues of one process share, whichever module and broker they belong to. */
export interface ProcessState {
  readonly gate: ProcessGate;
  readonly stalls: StallWatch;
}

const states = new WeakMap<object, ProcessState>();

/** A driver that names a `process` of its own gets a state of its own, as a test's simulated replicas do. */
export function processStateOf({ process = globalThis }: Driver): ProcessState {
  const state = states.get(process) ?? { gate: new ProcessGate(), stalls: new StallWatch() };
  states.set(process, state);
  return state;
}
