import type { Link } from '../broker/link.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import type { Message, Outgoing } from '../wire/message.js';
import type { PooledChannel } from './channel-pool.js';
import { targetOf } from './failures.js';
import type { SendOptions } from './pending-publish.js';
import type { Prerequisite } from './prerequisite.js';
import { Sender } from './sender.js';
import type { SenderSettings } from './sender.js';

export interface CallListener {
  /** Gets each reply, and returns true for the last. What it throws ends the call. */
  readonly onReply: (reply: Message) => boolean;
  /** Called once: after the last reply, on a failure, or when the call is cancelled. */
  readonly onEnd: (error?: unknown) => void;
  readonly onSent?: () => void;
}

/** One request until its last reply. It is also the options of its own send. */
export class Call implements SendOptions {
  readonly atMostOnce = true;
  readonly expires: boolean;
  /** The one that carried the request, and so carries the replies. */
  channel: PooledChannel | undefined = undefined;

  private readonly timer: NodeJS.Timeout;
  private isEnded = false;

  constructor(
    private readonly request: Outgoing,
    readonly timeoutMs: number,
    readonly prerequisite: Prerequisite | undefined,
    private readonly listener: CallListener,
    private readonly open: Map<string | undefined, Call>,
  ) {
    this.expires = request.expiration === undefined;
    this.timer = setTimeout(() => this.fail('timeout', `got no reply in ${timeoutMs} ms`), timeoutMs);
    open.set(request.correlationId, this);
  }

  isWithdrawn(): boolean {
    return this.isEnded;
  }

  onSent(channel: PooledChannel): void {
    this.channel = channel;
    channel.openCalls++;
    this.listener.onSent?.();
  }

  receive(reply: Message): void {
    try {
      if (this.listener.onReply(reply)) this.end();
      else if (!this.isEnded) this.timer.refresh();
    } catch (error) {
      this.end(error);
    }
  }

  fail(code: PublishErrorCode, problem: string): void {
    this.end(new PublishError(code, `The call to ${targetOf(this.request)} ${problem}`, this.channel !== undefined));
  }

  /** A request that is still unsent stays so. */
  end(error?: unknown): void {
    if (this.isEnded) return;
    this.isEnded = true;
    clearTimeout(this.timer);
    this.open.delete(this.request.correlationId);
    this.channel?.endCall();
    this.listener.onEnd(error);
  }
}

/** Requests and their replies over direct reply-to, which answers on the channel that carried the request. */
export class Caller {
  /** By correlation id. */
  private readonly open = new Map<string | undefined, Call>();
  private readonly sender: Sender;

  constructor(link: Link, settings: SenderSettings) {
    const receive = (reply: Message | null): void => {
      if (reply) this.open.get(reply.properties.correlationId)?.receive(reply);
    };
    this.sender = new Sender(link, settings, {
      prepare: (channel) => channel.consume(DIRECT_REPLY_TO, receive, { noAck: true }),
      onClose: (channel) => {
        for (const call of this.open.values())
          if (call.channel === channel) call.fail('disconnected', 'lost its channel');
      },
    });
  }

  /** `timeoutMs` is for the first reply and then for each next one. `request.correlationId` must be unique. */
  call(request: Outgoing, timeoutMs: number, listener: CallListener, prerequisite?: Prerequisite): Call {
    request.replyTo = DIRECT_REPLY_TO;
    const call = new Call(request, timeoutMs, prerequisite, listener, this.open);
    try {
      this.sender.enqueue(request, call, (error) => error && call.end(error));
    } catch (error) {
      call.end(error);
    }
    return call;
  }

  async close(): Promise<void> {
    for (const call of this.open.values()) call.fail('closed', 'had no reply when the app closed');
    await this.sender.close();
  }
}
