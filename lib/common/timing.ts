import { setTimeout as delay } from 'node:timers/promises';

/**
 * A quorum queue lets a channel have 32 commands pending. Further acks wait in the channel and are lost if it closes,
 * and no request waits for them. So a longer burst of frames than this is given time to arrive.
 */
export const SAFE_BURST_FRAMES = 16;
export const BURST_SETTLES_MS = 250;

/** Resolves early, and without an error, when `signal` aborts. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => undefined);
}

/** Waits for `work` to end either way, but no longer than `ms`. */
export async function atMost(ms: number, work: Promise<unknown>): Promise<void> {
  const ended = new AbortController();
  const end = (): void => ended.abort();
  work.then(end, end);
  await sleep(Math.max(0, ms), ended.signal);
}

/** From 50 ms to 1.5 s, with jitter so that replicas do not come back in step. */
export function backoffMs(failures: number): number {
  return Math.min(1_500, 50 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/** Settles as `work` does, or resolves as soon as `signal` aborts. */
export function unlessAborted(work: Promise<unknown>, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const end = (): void => resolve();
    if (signal.aborted) end();
    signal.addEventListener('abort', end);
    work
      .then(end, reject)
      .finally(() => signal.removeEventListener('abort', end))
      .catch(reject);
  });
}
