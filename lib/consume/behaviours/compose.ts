import type { HandlerSettings } from '../../options/handler-options.js';
import type { Behaviour, BehaviourContext, Handle } from './behaviour.js';
import { dedupe } from './dedupe.js';
import { invoke } from './invoke.js';
import { trace } from './trace.js';

/** Outermost first. */
const BEHAVIOURS: readonly Behaviour[] = [trace, dedupe];

export function composeHandle(settings: HandlerSettings, context: BehaviourContext): Handle {
  return BEHAVIOURS.reduceRight((next, behaviour) => behaviour(next, settings, context), invoke);
}
