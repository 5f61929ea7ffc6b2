import type { QueueSettings } from '../../options/handler-options.js';
import type { Reporter } from '../../telemetry/reporter.js';
import type { QueueTopology } from './queue-topology.js';
import { ConsumerCancelled } from './source.js';

/** Tells when a broadcast queue may have missed messages: it had expired or been deleted, or its node was shut down. */
export class GapWatch {
  private hasExisted = false;
  private hasGap = false;

  constructor(
    private readonly settings: QueueSettings,
    private readonly topology: QueueTopology,
    private readonly reporter: Reporter,
  ) {}

  /** `reason` is why its channel or its connection closed. */
  readonly onLoss = (reason: Error | undefined): void => {
    if (reason instanceof ConsumerCancelled || /shutdown|maintenance/i.test(reason?.message ?? '')) this.hasGap = true;
  };

  async beforeDeclaring(): Promise<void> {
    if (this.hasExisted && (await this.topology.count(this.settings.name)) === undefined) this.hasGap = true;
  }

  /** Only now, so that whatever a listener loads afresh misses nothing further. */
  afterDeclaring(): void {
    const { hasGap, reporter } = this;
    this.hasExisted = true;
    this.hasGap = false;
    if (!hasGap) return;
    for (const { name: handler } of this.settings.handlers) {
      reporter.say('warn', `${handler} may have missed broadcasts while this process was cut off from its queue`);
      reporter.emit('broadcastGap', { queue: this.settings.name, handler });
    }
  }
}
