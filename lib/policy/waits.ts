/** Each distinct wait is a queue, so a wait of any other length is made up of these. */
export const WAIT_LADDER_MS: readonly number[] = [
  100, 500, 1_000, 5_000, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000, 21_600_000, 86_400_000,
];

/** The longest step that fits in `remainingMs`, or else the shortest, so that a message is never early. */
export function nextWaitMs(remainingMs: number, ladder = WAIT_LADDER_MS): number {
  return ladder.findLast((step) => step <= remainingMs) ?? ladder[0] ?? remainingMs;
}
