import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `check` gives something truthy, and returns that. */
export async function waitFor(check, timeoutMs = 20_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${check}`);
    await sleep(10);
  }
}

/** A promise that a test resolves when it chooses, to hold a handler open. */
export function latch() {
  const { promise: opened, resolve: open } = Promise.withResolvers<any>();
  return { opened, open };
}

export const range = (length) => Array.from({ length }, (_, at) => at);
