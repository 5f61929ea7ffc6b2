import { Declarer } from '../broker/declarer.js';
import { PublishError } from '../common/errors.js';
import { reasonOf } from '../common/reason.js';
import { show } from '../common/schema.js';
import { atMost } from '../common/timing.js';
import { WAIT_LADDER_MS } from '../policy/waits.js';
import type { Sender } from '../publish/sender.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { QueueDeclaration } from '../topology/layout.js';
import { PERSISTENT } from '../wire/message.js';
import type { Message, Outgoing } from '../wire/message.js';
import { encodeNotes, framesOf, noteKeyOf, NOTES_PER_MESSAGE } from './note.js';
import type { Note } from './note.js';
import { notesQueue, sendToSideQueue, waitIndexQueue } from './side-queues.js';

export interface Failure {
  readonly reason: string;
  readonly error: unknown;
  readonly handler: string | undefined;
  readonly attempts: number;
}

const MAX_UNSENT_NOTES = 10_000;
const FLUSH_TIMEOUT_MS = 2_000;
const REFUSAL_LASTS_MS = 60_000;

/** Records in side queues what the operations cannot learn from the broker. It never throws, and nothing waits for it. */
export class NoteWriter {
  private readonly declarer: Declarer;
  private readonly unsent: Note[] = [];
  private sending: Promise<void> | undefined;
  private refusedAt = -Infinity;
  private indexing: Promise<void> | undefined;

  constructor(
    private readonly queue: string,
    private readonly sender: Sender,
    private readonly mayDeclare: boolean,
    private readonly reporter: Reporter,
  ) {
    this.declarer = new Declarer(sender.link);
  }

  /** Notes why `message`, as it was delivered, has been dead-lettered. */
  write(message: Message, { reason, error, handler, attempts }: Failure): void {
    const at = Date.now();
    if (at - this.refusedAt < REFUSAL_LASTS_MS) return;
    try {
      if (this.unsent.length >= MAX_UNSENT_NOTES) throw new Error('the broker takes them too slowly');
      this.unsent.push({ key: noteKeyOf(message), reason, frames: framesOf(error), handler, attempts, at });
      this.sending ??= this.sendNotes();
    } catch (problem) {
      this.warn(problem);
    }
  }

  /** Tells `warren status` which wait queues to count. Call it when one is used; only the first call sends. */
  writeWaits(waitsMs: readonly number[]): void {
    if (this.indexing) return;
    const steps = waitsMs.filter((ms) => !WAIT_LADDER_MS.includes(ms));
    if (steps.length === 0) return void (this.indexing = Promise.resolve());
    const index = waitIndexQueue(this.queue);
    const body = Buffer.from(JSON.stringify(steps));
    const record = { exchange: '', routingKey: index.name, body, deliveryMode: PERSISTENT, mandatory: true };
    this.indexing = this.send(record, index).catch((error: unknown) => {
      // A refusal would only repeat, but an outage passes.
      if (isOutage(error)) this.indexing = undefined;
    });
  }

  /** Waits, for a bounded time, until the broker has what was written. */
  async flush(): Promise<void> {
    if (this.sending ?? this.indexing) await atMost(FLUSH_TIMEOUT_MS, Promise.all([this.sending, this.indexing]));
  }

  /** What is written during one round trip goes together in the next. */
  private async sendNotes(): Promise<void> {
    const target = notesQueue(this.queue);
    do {
      const sends: Promise<void>[] = [];
      while (this.unsent.length > 0) {
        sends.push(this.send(encodeNotes(this.queue, this.unsent.splice(0, NOTES_PER_MESSAGE)), target));
      }
      const failed = (await Promise.allSettled(sends)).find((outcome) => outcome.status === 'rejected');
      if (!failed) continue;
      if (!isOutage(failed.reason)) this.refusedAt = Date.now();
      this.warn(failed.reason);
    } while (this.unsent.length > 0);
    this.sending = undefined;
  }

  private send(message: Outgoing, target: QueueDeclaration): Promise<void> {
    return sendToSideQueue(this.sender, message, target, this.mayDeclare ? this.declarer : undefined);
  }

  private warn(problem: unknown): void {
    const { name } = notesQueue(this.queue);
    this.reporter.say(
      'warn',
      `Some dead letters of ${show(this.queue)} will not show why they failed, as their notes could not be written ` +
        `to the queue ${show(name)}. The messages themselves are safe. ${reasonOf(problem)}`,
    );
  }
}

function isOutage(error: unknown): boolean {
  if (error instanceof PublishError) return error.code !== 'unroutable' && error.code !== 'refused';
  return (error as Error).name !== 'SetupError';
}
