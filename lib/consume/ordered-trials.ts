import type { Channel } from '../broker/driver.js';
import { until } from '../common/timing.js';
import { reasonOf } from '../common/reason.js';
import { isRecord } from '../common/schema.js';
import { FATAL_DEATHS_ALONE } from '../policy/suspicion.js';
import { compose } from '../publish/compose.js';
import type { Sender } from '../publish/sender.js';
import type { Reporter } from '../telemetry/reporter.js';
import { TRIAL_RECORD_TYPE } from '../wire/format.js';
import { fingerprintOf } from '../wire/history.js';
import type { Message } from '../wire/message.js';
import { gate } from './gate.js';
import type { Job } from './job.js';
import type { Pipeline } from './pipeline.js';
import type { QueueTopology } from './queue-topology.js';

/** By fingerprint: how often a message was started alone and never ended. */
type Deaths = Record<string, number>;

const MAX_RECORDED = 32;

/**
 * Finds a message that kills the process in an ordered queue, where moving it would break the order. Each suspect
 * runs alone in its place. The broker's count cannot tell it from the messages held behind it, so a record in the
 * suspect queue notes each start; only the single active consumer touches that record.
 */
export class OrderedTrials {
  /** Starts on record that this process lived through, but could not strike out as their channel had gone. */
  private readonly survived = new Set<string>();

  constructor(
    private readonly topology: QueueTopology,
    private readonly sender: Sender,
    private readonly reporter: Reporter,
    private readonly pipeline: Pick<Pipeline, 'runSuspect' | 'settler' | 'scheduler'>,
  ) {}

  hold(job: Job): Promise<void> {
    const { scheduler } = this.pipeline;
    return gate.alone(async () => {
      if (!job.isHeld) return;
      if (scheduler.isHalted) return void until(() => !job.isHeld || !scheduler.isHalted).then(() => this.hold(job));
      const fingerprint = fingerprintOf(job.message);
      const before = await this.record(job, fingerprint, (deaths) => Math.min(deaths + 1, FATAL_DEATHS_ALONE));
      if (before < FATAL_DEATHS_ALONE) await this.pipeline.runSuspect(job);
      else await this.pipeline.settler.killer(job);
      this.survived.add(fingerprint);
      await until(() => this.pipeline.settler.busy === 0, 1_000);
      await job.subscription.verdictsArrived();
      await this.record(job, fingerprint, () => 0);
    });
  }

  /** Changes a message's count of deaths, and resolves to what it was. Without a record the message still runs. */
  private async record(job: Job, fingerprint: string, change: (deaths: number) => number): Promise<number> {
    if (job.subscription.signal.aborted || this.sender.link.blockedBy !== undefined) return 0;
    let channel: Channel | undefined;
    try {
      // Not the job's channel, where a `multiple` ack could cover the record.
      channel = await this.topology.link.connection?.openChannel();
      if (!channel) return 0;
      const { name } = this.topology.layout.suspect;
      const records = await readRecords(channel, name);
      const deaths = Object.assign({}, ...records.map(parse)) as Deaths;
      for (const cleared of this.survived) delete deaths[cleared];
      const before = Number(deaths[fingerprint]) || 0;
      const entries = Object.entries({ ...deaths, [fingerprint]: change(before) }).filter(([, count]) => count > 0);
      if (entries.length) {
        const next = compose('', name, Object.fromEntries(entries.slice(-MAX_RECORDED)), { type: TRIAL_RECORD_TYPE });
        await this.sender.send(next, { exempt: true });
      }
      for (const { fields } of records) channel.ack(fields.deliveryTag, false);
      this.survived.clear();
      return before;
    } catch (error) {
      this.reporter.say(
        'warn',
        `Could not keep the record of suspects of ${this.topology.layout.main.name}: ${reasonOf(error)}`,
      );
      return 0;
    } finally {
      await channel?.close();
    }
  }
}

/** There is one, unless a crash came between writing a record and acking the one before. */
async function readRecords(channel: Channel, queue: string): Promise<Message[]> {
  const records: Message[] = [];
  for (let message = await channel.get(queue); message; message = await channel.get(queue)) {
    if (message.properties.type === TRIAL_RECORD_TYPE) records.push(message);
  }
  return records;
}

function parse({ content }: Message): object {
  const value: unknown = JSON.parse(content.toString());
  return isRecord(value) ? value : {};
}
