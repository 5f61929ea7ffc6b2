import { useRef } from 'preact/hooks';
import type { Counts, Overview, QueueSummary } from '../lib/console/protocol.js';
import { read } from './api.js';
import { useRemote } from './hooks.js';
import type { Remote } from './hooks.js';

export const POLL_MS = 2_000;
export const HISTORY_MS = 120_000;

export type Sample = Counts & { readonly at: number };

export interface LiveQueue extends QueueSummary {
  readonly history: readonly Sample[];
}

export const keyOf = ({ broker, queue }: QueueSummary): string => JSON.stringify([broker, queue]);

/** The counts of every queue, and what they have been since the page was opened. Counting reads no message. */
export function useQueues(): Remote<LiveQueue[]> {
  const histories = useRef(new Map<string, readonly Sample[]>());
  const withHistory = ({ at, queues }: Overview): LiveQueue[] => {
    const live = queues.map((queue) => {
      const earlier = histories.current.get(keyOf(queue)) ?? [];
      const recent = earlier.filter((sample) => sample.at < at && sample.at >= at - HISTORY_MS);
      return { ...queue, history: queue.counts ? [...recent, { ...queue.counts, at }] : recent };
    });
    histories.current = new Map(live.map((queue) => [keyOf(queue), queue.history]));
    return live;
  };
  return useRemote(
    'overview',
    () => read('overview').then(withHistory),
    () => POLL_MS,
  );
}

export interface Condition {
  readonly label: string;
  readonly tone: 'bad' | 'warn' | 'good';
  /** The higher, the nearer to the top. */
  readonly rank: number;
}

export function conditionOf({ counts }: QueueSummary): Condition {
  if (!counts) return { label: 'Unavailable', tone: 'bad', rank: 5 };
  if (counts.dead) return { label: 'Dead letters', tone: 'bad', rank: 4 };
  if (counts.ready && !counts.hasConsumer) return { label: 'No consumer', tone: 'bad', rank: 3 };
  if (counts.suspect) return { label: 'Suspects', tone: 'warn', rank: 2 };
  if (counts.waiting) return { label: 'Retrying', tone: 'warn', rank: 1 };
  return { label: counts.hasConsumer ? 'Healthy' : 'Idle', tone: 'good', rank: 0 };
}

export function troubleFirst(a: QueueSummary, b: QueueSummary): number {
  return (
    conditionOf(b).rank - conditionOf(a).rank ||
    (b.counts?.dead ?? 0) - (a.counts?.dead ?? 0) ||
    a.queue.localeCompare(b.queue)
  );
}
