import type { Link } from '../broker/link.js';
import { PublishError } from '../common/errors.js';
import type { PublishErrorCode } from '../common/errors.js';
import { DIRECT_REPLY_TO } from '../wire/message.js';
import type { Message, Outgoing } from '../wire/message.js';
import { targetOf } from './parcel.js';
import { Sender } from './sender.js';
import type { SenderSettings } from './sender.js';

/** Gets each reply, and returns true for the last. */
export type ReplyListener = (reply: Message) => boolean;

interface Call {
  readonly request: Outgoing;
  readonly onReply: ReplyListener;
  readonly timer: NodeJS.Timeout;
  channel: object | undefined;
  end(error?: unknown): void;
}

/** Requests and their replies over direct reply-to, which answers on the channel that carried the request. */
export class Caller {
  private readonly calls = new Map<string, Call>();
  private readonly sender: Sender;

  constructor(link: Link, settings: SenderSettings) {
    this.sender = new Sender(link, settings, {
      prepare: (channel) => channel.consume(DIRECT_REPLY_TO, (reply) => reply && this.receive(reply), { noAck: true }),
      onClose: (channel) => this.failCalls((call) => call.channel === channel, 'disconnected', 'lost its connection'),
    });
  }

  /**
   * Resolves after the last reply, or when the call is cancelled. `timeoutMs` is for the first reply and then for each
   * next one. `request.correlationId` must be unique.
   */
  call(request: Outgoing, timeoutMs: number, onReply: ReplyListener): Promise<void> {
    const id = request.correlationId ?? '';
    request.replyTo = DIRECT_REPLY_TO;
    return new Promise((resolve, reject) => {
      const call: Call = {
        request,
        onReply,
        channel: undefined,
        timer: setTimeout(() => call.end(failureOf(call, 'timeout', `got no reply in ${timeoutMs} ms`)), timeoutMs),
        end: (error) => {
          clearTimeout(call.timer);
          this.calls.delete(id);
          if (error) reject(error);
          else resolve();
        },
      };
      this.calls.set(id, call);
      this.sender
        .send(request, {
          timeoutMs,
          expires: request.expiration === undefined,
          isWithdrawn: () => !this.calls.has(id),
          onSent: (channel) => (call.channel = channel),
        })
        .catch((error: unknown) => call.end(error));
    });
  }

  /** The caller has lost interest. A request that is still unsent stays so. */
  cancel(correlationId: string): void {
    this.calls.get(correlationId)?.end();
  }

  async close(): Promise<void> {
    this.failCalls(() => true, 'closed', 'had no reply when the app closed');
    await this.sender.close();
  }

  private receive(reply: Message): void {
    const call = this.calls.get(reply.properties.correlationId ?? '');
    if (!call) return;
    try {
      if (call.onReply(reply)) call.end();
      else call.timer.refresh();
    } catch (error) {
      call.end(error);
    }
  }

  private failCalls(isAffected: (call: Call) => boolean, code: PublishErrorCode, problem: string): void {
    for (const call of this.calls.values()) if (isAffected(call)) call.end(failureOf(call, code, problem));
  }
}

function failureOf({ request, channel }: Call, code: PublishErrorCode, problem: string): PublishError {
  return new PublishError(code, `The call to ${targetOf(request)} ${problem}`, channel !== undefined);
}
