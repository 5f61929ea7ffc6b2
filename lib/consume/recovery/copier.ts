import { PublishError } from '../../common/errors.js';
import { reasonOf } from '../../common/reason.js';
import { backoffMs, sleep } from '../../common/timing.js';
import { targetOf } from '../../publish/failures.js';
import type { Sender } from '../../publish/sender.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { copyOf, shedToFit } from '../../wire/copy.js';
import type { CopyNote } from '../../wire/copy.js';
import { HEADER } from '../../wire/format.js';
import type { Origin } from '../../wire/history.js';
import type { Outgoing } from '../../wire/message.js';
import type { Delivery } from '../source/delivery.js';
import type { QueueTopology } from '../source/queue-topology.js';

export type Note = Omit<CopyNote, 'queue' | 'origin'>;

interface Move {
  /** Declares what it needs. Asked again before each try. */
  target(): Origin | Promise<Origin>;
  /** What does not fit may be left out, as the copy then says. */
  readonly mayShed?: boolean;
  readonly expiration?: string;
}

const TRIES = 4;

const toQueue = (name: string): Origin => ({ exchange: '', routingKey: name });

/**
 * Moves a message: a copy, its confirm, and only then the ack. Each move resolves to false where that cannot be
 * done now, and the original is then still held, or back with the broker.
 */
export class Copier {
  private readonly queue: string;

  constructor(
    private readonly topology: QueueTopology,
    private readonly sender: Sender,
    private readonly reporter: Reporter,
  ) {
    this.queue = topology.layout.main.name;
  }

  /** Whether a copy is worth trying. One that cannot be sent as it is shows only then. */
  mayCopy({ channel }: Delivery): boolean {
    return channel.kind.hasSideQueues && this.sender.link.blockedBy === undefined;
  }

  /** To the back of the queue. */
  toMain(delivery: Delivery, note: Note, expiration?: string): Promise<boolean> {
    return this.move(delivery, note, { target: () => toQueue(this.queue), expiration });
  }

  toWait(delivery: Delivery, ms: number, note: Note): Promise<boolean> {
    return this.move(delivery, note, { target: () => this.topology.ensureWait(ms).then(toQueue) });
  }

  toSuspects(delivery: Delivery, note: Note): Promise<boolean> {
    return this.move(delivery, note, { target: () => toQueue(this.topology.layout.suspect.name), mayShed: true });
  }

  toDead(delivery: Delivery, note: Note): Promise<boolean> {
    const dead = { exchange: this.topology.layout.deadExchange, routingKey: this.queue };
    const target = (): Promise<Origin> => this.topology.ensureDead().then(() => dead);
    return this.move(delivery, { ...note, deadAt: new Date() }, { target, mayShed: !delivery.channel.kind.mayRefuse });
  }

  copyOf(delivery: Delivery, to: Origin, note: Note): Outgoing {
    const copy = copyOf(delivery.message, to, { ...note, queue: this.queue, origin: delivery });
    if (delivery.past.runsSingly) copy.headers = { ...copy.headers, [HEADER.singly]: true };
    return copy;
  }

  private async move(delivery: Delivery, note: Note, move: Move): Promise<boolean> {
    const { link } = this.sender;
    const options = { exempt: true, isWithdrawn: () => !delivery.isHeld };
    let target: Origin | undefined;
    let detour: Origin | undefined;
    let sheds = false;

    for (let tries = 1; tries <= TRIES && delivery.isHeld && link.blockedBy === undefined; tries++) {
      try {
        target = detour ?? (await move.target());
        const copy = this.copyOf(delivery, target, note);
        if (!detour) copy.expiration = move.expiration;
        await this.sender.send(sheds ? shedToFit(copy, link.connection?.maxHeaderBytes) : copy, options);
        return delivery.settle('ack');
      } catch (error) {
        if (!delivery.isHeld) return false;
        const code = error instanceof PublishError ? error.code : undefined;
        const { dueQueue } = this.topology;
        if (code === 'refused' && dueQueue && target?.exchange === '' && target.routingKey === this.queue) {
          detour = toQueue(dueQueue);
          continue;
        }
        const subject = code === 'invalid' ? `message ${delivery.messageId ?? '(no id)'}` : 'a message';
        const where = target ? ` to ${targetOf(target)}` : '';
        this.reporter.say('warn', `Could not copy ${subject} from ${this.queue}${where}: ${reasonOf(error)}`);
        if (code === 'too-large' || code === 'closed' || (code === 'invalid' && !move.mayShed)) return false;
        if (code === 'invalid') sheds = true;
        else await this.repair(tries, delivery);
      }
    }
    return false;
  }

  private async repair(tries: number, { channel }: Delivery): Promise<void> {
    // A failure here shows again in the next try.
    await this.topology.ensure().catch(() => undefined);
    await sleep(backoffMs(tries - 1), channel.signal);
  }
}
