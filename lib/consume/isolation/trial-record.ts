import { reasonOf } from '../../common/reason.js';
import { atMost, backoffMs, sleep } from '../../common/timing.js';
import { TRIAL_FROM } from '../../policy/suspicion.js';
import type { Deaths } from '../../policy/suspicion.js';
import { compose } from '../../publish/compose.js';
import type { Sender } from '../../publish/sender.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { TRIAL_ENTRY_TYPE } from '../../wire/format.js';
import type { QueueTopology } from '../source/queue-topology.js';
import { readRecords } from './records.js';

/** A trial has started. A further entry for it says that it is `late`, or `void`: it ended with the process alive. */
export interface Entry {
  readonly id: string;
  readonly interruptions: number;
  readonly kind: keyof Deaths | 'void';
}

const WRITE_TIMEOUT_MS = 1_000;
const READ_TRIES = 3;

/**
 * Notes each trial in `<queue>.trials` before it starts. The broker's count also rises for a message that was only
 * held, so it takes this to know that a message was running, and alone, when the process died.
 */
export class TrialRecord {
  constructor(
    private readonly topology: QueueTopology,
    private readonly sender: Sender,
    private readonly reporter: Reporter,
  ) {}

  /** Without an entry the trial still runs, and counts for less. */
  async write(entry: Entry): Promise<void> {
    const { name } = this.topology.layout.trials;
    const writing = this.topology
      .ensureTrials()
      .then(() => this.sender.send(compose('', name, entry, { type: TRIAL_ENTRY_TYPE }), { exempt: true }))
      .catch((error: unknown) => this.reporter.say('warn', `Could not write to ${name}: ${reasonOf(error)}`));
    await atMost(WRITE_TIMEOUT_MS, writing);
  }

  /** The trials that a message has not come out of, given its count now. Undefined where the queue cannot be read. */
  async deathsOf(id: string, interruptions: number): Promise<Deaths | undefined> {
    try {
      for (let tries = 1, lastCount = 0; ; tries++) {
        const all = await this.read();
        const entries = all.filter((entry) => entry.id === id && entry.interruptions < interruptions);
        const kinds = new Map<number, keyof Deaths>();
        for (const { interruptions: trial, kind } of entries) {
          if (kind === 'void') kinds.delete(trial);
          else if (kinds.get(trial) !== 'late') kinds.set(trial, kind);
        }
        const deaths = { alone: 0, crowded: 0, late: 0 };
        for (const kind of kinds.values()) deaths[kind]++;
        // Another replica may be reading just now, and holding some.
        const isComplete = kinds.size >= interruptions - TRIAL_FROM || (all.length > 0 && all.length === lastCount);
        if (isComplete || tries === READ_TRIES) return deaths;
        lastCount = all.length;
        await sleep(backoffMs(0));
      }
    } catch {
      return undefined;
    }
  }

  private async read(): Promise<Entry[]> {
    const channel = await this.topology.link.connection?.openChannel();
    if (!channel) return [];
    try {
      await this.topology.ensureTrials();
      const records = await readRecords(channel, this.topology.layout.trials.name, [TRIAL_ENTRY_TYPE]);
      return records.map(({ body }) => body as unknown as Entry);
    } finally {
      await channel.close();
    }
  }
}
