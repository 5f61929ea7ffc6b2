import type { Channel } from '../../broker/driver.js';
import { reasonOf } from '../../common/reason.js';
import { isRecord } from '../../common/schema.js';
import { atMost } from '../../common/timing.js';
import { SUSPECT_FROM, TRIAL_FROM } from '../../policy/suspicion.js';
import { compose } from '../../publish/compose.js';
import type { Sender } from '../../publish/sender.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { START_RECORD_TYPE, TRIAL_RECORD_TYPE } from '../../wire/format.js';
import { newMessageId } from '../../wire/message-id.js';
import type { QueueTopology } from '../source/queue-topology.js';
import { readRecords } from './records.js';
import type { StoredRecord } from './records.js';

interface Progress {
  readonly attempts: number;
  readonly deferredAt: number | undefined;
}

const TYPES = [START_RECORD_TYPE, TRIAL_RECORD_TYPE];
const TIMEOUT_MS = 2_000;

/**
 * A write-ahead log for an ordered queue: each start of a redelivered message is on record in the suspect queue before
 * it happens, and is struck out when it ends. What the next active consumer finds there was running when a process
 * died. Each record holds the whole state, and only the single active consumer touches them.
 */
export class StartLog {
  /** By fingerprint: what the messages that wait in their place have behind them. */
  private progress = new Map<string, Progress>();

  /** By key: starts that never ended. */
  private deaths = new Map<string, number>();
  private readonly running = new Map<string, number>();
  private readonly writer = newMessageId();
  private sequence = 0;
  private channel: Channel | undefined;
  /** Records that were read, and are held until a newer one is confirmed. */
  private superseded: readonly number[] = [];
  /** Records that this process has written to the queue and not removed. */
  private written = 0;
  private lastStep: Promise<void> = Promise.resolve();
  private nextSave: Promise<void> | undefined;
  private removing: Promise<void> | undefined;
  /** False from the loss of the queue's channel until the next `load`: another replica may have taken over. */
  private isActive = false;
  private isClosing = false;

  constructor(
    private readonly topology: QueueTopology,
    private readonly sender: Sender,
    private readonly reporter: Reporter,
  ) {}

  /** Called when this process has become the active consumer. */
  load(): Promise<void> {
    this.isActive = true;
    this.isClosing = false;
    this.running.clear();
    return this.step(async () => {
      const records = await readRecords(await this.open(), this.queue, TYPES);
      const newest = records.reduce<StoredRecord | undefined>(
        (a, b) => (sequenceOf(b) >= sequenceOf(a) ? b : a),
        undefined,
      );
      // After a lost connection, what this process remembers is newer than what it could write.
      if (newest?.body.writer !== this.writer) {
        this.deaths = deathsIn(newest);
        this.progress = new Map(entriesOf(newest?.body.progress) as [string, Progress][]);
      }
      this.sequence = Math.max(this.sequence, sequenceOf(newest));
      this.superseded = records.map(({ tag }) => tag);
      this.written = 0;
    });
  }

  /** On the scale of an unordered queue's count. */
  interruptionsOf(key: string): number {
    return SUSPECT_FROM + (this.deaths.get(key) ?? 0);
  }

  progressOf(fingerprint: string): Progress | undefined {
    return this.progress.get(fingerprint);
  }

  /** Undefined for a message that has left the queue. It goes along with the next write. */
  noteProgress(fingerprint: string, progress: Progress | undefined): void {
    if (progress) this.progress.set(fingerprint, { attempts: progress.attempts, deferredAt: progress.deferredAt });
    else this.progress.delete(fingerprint);
  }

  /** Resolves when the start is on record, or in a bounded time where that fails. Starts of one turn share a write. */
  begin(key: string): Promise<void> {
    this.running.set(key, (this.running.get(key) ?? 0) + 1);
    return this.save();
  }

  /** `isCleared`: the work got through, so its earlier deaths were not its fault. */
  end(key: string, isCleared: boolean): Promise<void> {
    const twins = (this.running.get(key) ?? 1) - 1;
    if (twins > 0) this.running.set(key, twins);
    else this.running.delete(key);
    return isCleared ? this.forget(key) : this.save();
  }

  forget(key: string): Promise<void> {
    this.deaths.delete(key);
    return this.save();
  }

  keepOnly(isKept: (key: string) => boolean): Promise<void> {
    for (const entries of [this.deaths, this.progress]) {
      for (const key of entries.keys()) if (!isKept(key)) entries.delete(key);
    }
    return this.save();
  }

  /** With `isOrderly`, it first writes that nothing is running any more. */
  async close(isOrderly: boolean): Promise<void> {
    if (!this.isActive) return;
    this.isClosing = true;
    if (isOrderly) await this.save().then(() => atMost(TIMEOUT_MS, this.removing ?? Promise.resolve()));
    this.isActive = false;
    const { channel } = this;
    this.channel = undefined;
    await channel?.close();
  }

  private get queue(): string {
    return this.topology.layout.suspect.name;
  }

  /** Resolves when the state as it is now is on record. */
  save(): Promise<void> {
    return (this.nextSave ??= this.step(async () => {
      this.nextSave = undefined;
      const starts = new Map(this.deaths);
      if (!this.isClosing) for (const key of this.running.keys()) starts.set(key, (starts.get(key) ?? 0) + 1);
      const { connection, blockedBy } = this.sender.link;
      const isEmpty = starts.size + this.progress.size === 0;
      const isNeeded = !isEmpty || this.superseded.length + this.written > 0;
      if (!this.isActive || !isNeeded || !connection || blockedBy !== undefined) return;

      const record = {
        writer: this.writer,
        sequence: ++this.sequence,
        starts: Object.fromEntries(starts),
        progress: Object.fromEntries(this.progress),
      };
      const options = { exempt: true, isWithdrawn: () => !this.isActive };
      await this.sender.send(compose('', this.queue, record, { type: START_RECORD_TYPE }), options);
      for (const tag of this.superseded) this.channel?.ack(tag, false);
      this.superseded = [];
      const older = isEmpty ? this.written + 1 : this.written;
      this.written += 1 - older;
      this.removing = (this.removing ?? Promise.resolve()).then(() => this.remove(older));
    }));
  }

  /** The oldest records. No start waits for this. */
  private async remove(count: number): Promise<void> {
    if (!this.isActive || count === 0) return;
    try {
      const channel = await this.open();
      for (const { tag } of await readRecords(channel, this.queue, TYPES, count)) channel.ack(tag, false);
    } catch (error) {
      this.warn(error);
    }
  }

  /** Not the queue's own channel, where a `multiple` ack could cover a record. */
  private async open(): Promise<Channel> {
    if (this.channel?.isOpen) return this.channel;
    this.superseded = [];
    this.channel = await this.topology.link.connection?.openChannel();
    if (!this.channel) throw new Error('the broker is away');
    return this.channel;
  }

  private step(work: () => Promise<void>): Promise<void> {
    return (this.lastStep = this.lastStep.then(() =>
      atMost(
        TIMEOUT_MS,
        work().catch((error: unknown) => this.warn(error)),
      ),
    ));
  }

  private warn(error: unknown): void {
    if (this.isActive) this.reporter.say('warn', `Could not keep the record in ${this.queue}: ${reasonOf(error)}`);
  }
}

function sequenceOf(record: StoredRecord | undefined): number {
  return Number(record?.body.sequence) || 0;
}

function deathsIn(record: StoredRecord | undefined): Map<string, number> {
  // Format 1 has only the deaths of messages that were on trial.
  const isFormat1 = record?.type === TRIAL_RECORD_TYPE;
  const starts = isFormat1 ? record.body : record?.body.starts;
  const before = isFormat1 ? TRIAL_FROM - SUSPECT_FROM : 0;
  return new Map(entriesOf(starts).map(([key, count]) => [key, before + (Number(count) || 0)]));
}

function entriesOf(value: unknown): [string, unknown][] {
  return isRecord(value) ? Object.entries(value) : [];
}
