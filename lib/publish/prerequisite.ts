import type { Link } from '../broker/link.js';
import { SetupError } from '../common/errors.js';
import { backoffMs, sleep } from '../common/timing.js';

/** Something that must be in the broker before a message is sent, such as its exchange. */
export class Prerequisite {
  isMet = false;

  private meeting: Promise<void> | undefined;

  /** `declare` throws a `SetupError` where trying again at once cannot help. */
  constructor(
    private readonly link: Link,
    private readonly declare: () => Promise<unknown>,
  ) {}

  /** Outlasts outages. Rejects with a `SetupError` if the broker refuses or the link closes; a later call tries again. */
  meet(): Promise<void> {
    if (this.isMet) return Promise.resolve();
    return (this.meeting ??= this.keepTrying().finally(() => (this.meeting = undefined)));
  }

  /** For when it turns out to be gone. */
  reset(): void {
    this.isMet = false;
  }

  private async keepTrying(): Promise<void> {
    for (let failures = 0; !this.isMet; failures++) {
      await this.link.whenConnected();
      try {
        await this.declare();
        this.isMet = true;
      } catch (error) {
        if (error instanceof SetupError) throw error;
        await sleep(backoffMs(failures), this.link.signal);
      }
    }
  }
}
