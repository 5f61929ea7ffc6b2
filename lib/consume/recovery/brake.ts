import { performance } from 'node:perf_hooks';
import type { BrakeOptions } from '../../options/handler-options.js';

const PROBE_GROWTH = 8;
const MAX_PROBES = 256;
/** A brake that sets again within this many probe intervals goes on with rounds of the size that it had reached. */
const FORGET_AFTER_INTERVALS = 12;

/** Tells an outage from stray failures: it sets after a run of transient ones, and any success lifts it. */
export class Brake {
  isOn = false;

  private failuresInARow = 0;
  private probes = 1;
  private liftedAt = -Infinity;

  constructor(
    readonly settings: Required<BrakeOptions>,
    private readonly onChange: (isOn: boolean) => void,
  ) {}

  succeeded(): void {
    this.failuresInARow = 0;
    if (!this.isOn) return;
    this.liftedAt = performance.now();
    this.onChange((this.isOn = false));
  }

  failed(): void {
    if (++this.failuresInARow < this.settings.failures || this.isOn) return;
    if (performance.now() - this.liftedAt > FORGET_AFTER_INTERVALS * this.settings.probeMs) this.probes = 1;
    this.onChange((this.isOn = true));
  }

  /** How many messages the next round tries, one after another. Rounds grow, to get past messages that always fail. */
  nextRound(): number {
    const { probes } = this;
    this.probes = Math.min(probes * PROBE_GROWTH, MAX_PROBES);
    return probes;
  }
}
