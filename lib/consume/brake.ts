import type { BrakeOptions } from '../options/handler-options.js';

/** Tells an outage from stray failures: it sets after a run of transient ones, and any success lifts it. */
export class Brake {
  isOn = false;

  private failuresInARow = 0;

  constructor(
    readonly settings: Required<BrakeOptions>,
    private readonly onChange: () => void,
  ) {}

  succeeded(): void {
    this.failuresInARow = 0;
    this.set(false);
  }

  failed(): void {
    if (++this.failuresInARow >= this.settings.failures) this.set(true);
  }

  private set(isOn: boolean): void {
    if (this.isOn === isOn) return;
    this.isOn = isOn;
    this.onChange();
  }
}
