import { Fifo } from '../../collections/fifo.js';
import type { Clock } from '../clock.js';
import type { StoredMessage } from './stored-message.js';

const MAX_UNCONFIRMED = 32;
const RETRY_MS = 180_000;

/** At-least-once dead-lettering. What its target does not take is tried again much later, and holds up the rest. */
export class DeadLetterWorker {
  private readonly unconfirmed = new Set<StoredMessage>();
  private readonly waiting = new Fifo<StoredMessage>();

  /** `forward` returns whether the message was taken. */
  constructor(
    private readonly clock: Clock,
    private readonly forward: (message: StoredMessage) => boolean,
  ) {}

  get messages(): StoredMessage[] {
    return [...this.unconfirmed, ...this.waiting.toArray()];
  }

  add(message: StoredMessage): void {
    this.waiting.push(message);
    this.work();
  }

  private work(): void {
    while (this.waiting.length && this.unconfirmed.size < MAX_UNCONFIRMED) {
      this.send(this.waiting.shift() as StoredMessage);
    }
  }

  private send(message: StoredMessage): void {
    if (this.forward(message)) return void this.unconfirmed.delete(message);
    this.unconfirmed.add(message);
    this.clock.after(RETRY_MS, () => {
      this.send(message);
      this.work();
    });
  }
}
