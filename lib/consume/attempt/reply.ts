import { clearImmediate, setImmediate } from 'node:timers';
import { PublishError } from '../../common/errors.js';
import { compose } from '../../publish/compose.js';
import type { PublishOptions } from '../../publish/compose.js';
import { isDirectReply } from '../../publish/sender.js';
import type { Sender } from '../../publish/sender.js';
import type { Codec } from '../../wire/body.js';
import { errorReplyFor, INTERNAL_ERROR_REPLY } from '../../wire/envelope.js';
import type { ReplyPacket } from '../../wire/envelope.js';
import { PERSISTENT } from '../../wire/message.js';
import type { Delivery } from '../source/delivery.js';

/** A value for the caller, with the options of an `RmqRecord`. */
export interface Answer {
  readonly value: unknown;
  readonly options?: PublishOptions;
}

/** What goes back to the caller of one request. */
export class Reply {
  /** What an exception filter made of the error: values to send as they are, or an error of its own. */
  filtered: { readonly answers: Answer[] } | { readonly err: unknown } | undefined;
  /** Not sent yet. */
  answers: Answer[] = [];

  private sendCount = 0;
  private unconfirmed = 0;
  private onConfirmed: (() => void) | undefined;
  private flush: NodeJS.Immediate | undefined;
  /** The first send that failed, and its place among them. */
  private problem: { readonly error: unknown; readonly at: number } | undefined;
  private isEnded = false;

  /** Unless it `streams`, nothing is sent before the end. */
  constructor(
    private readonly request: Delivery,
    private readonly format: 'nest' | 'plain',
    private readonly sender: Sender,
    private readonly codec: Codec | undefined,
    private readonly streams: boolean,
  ) {}

  /** Waits a turn, so that a last value can travel with the word that it is the last. */
  add(answer: Answer): void {
    if (this.isEnded || this.answers.push(answer) > 1 || !this.streams) return;
    this.flush = setImmediate(() => this.sendAnswers(false));
  }

  /** Drops what is unsent. */
  discard(): void {
    this.isEnded = true;
    this.answers = [];
  }

  /** Sends the rest. Rejects where the caller has not been told. */
  end(): Promise<void> {
    this.isEnded = true;
    clearImmediate(this.flush);
    const isPlain = this.format === 'plain';
    if (!this.answers.length && !(isPlain && this.sendCount > 0)) this.answers.push({ value: undefined });
    this.sendAnswers(true);
    return this.sent();
  }

  /** Sends the error, after the values that a stream gave before it. */
  async fail(error: unknown, err = errorReplyFor(error)): Promise<void> {
    if (this.streams) this.sendAnswers(false);
    this.discard();
    await this.sent().catch(() => undefined);
    this.problem = undefined;
    if (this.filtered && 'answers' in this.filtered) {
      this.answers = this.filtered.answers;
      return this.end();
    }
    // An error that cannot be sent, such as one with a cycle in it, must still end the call.
    await this.sendError(this.filtered?.err ?? err).catch((problem: unknown) => {
      if (!isUnsendable(problem)) throw problem;
      return this.sendError(INTERNAL_ERROR_REPLY);
    });
  }

  private sendError(err: unknown): Promise<void> {
    this.problem = undefined;
    if (this.format === 'plain') this.send({ err }, { type: 'error' });
    else this.send({ err, isDisposed: true } satisfies ReplyPacket);
    return this.sent();
  }

  private sendAnswers(areLast: boolean): void {
    const { answers } = this;
    this.answers = [];
    for (const [at, { value, options }] of answers.entries()) {
      const isLast = areLast && at === answers.length - 1;
      // A client takes a packet with no keys for a bare value, and for the last.
      const isDisposed = isLast || value === undefined ? isLast : undefined;
      if (this.format === 'plain') this.sendBare(value, options);
      else this.send({ response: value, isDisposed } satisfies ReplyPacket, options);
    }
  }

  /** A caller that did not write text parses its reply as JSON, so a string goes to it in quotes. */
  private sendBare(value: unknown, options: PublishOptions | undefined): void {
    const isAsItIs =
      this.codec?.encode !== undefined ||
      options?.contentType ||
      /^text\//i.test(this.request.message.properties.contentType ?? '');
    if (typeof value !== 'string' || isAsItIs) return this.send(value ?? null, options);
    this.send(JSON.stringify(value), { ...options, contentType: 'application/json' });
  }

  private send(payload: unknown, options?: PublishOptions): void {
    const { request } = this;
    const { replyTo = '', correlationId, deliveryMode } = request.message.properties;
    const at = this.sendCount++;
    // After a gap, the rest of a stream would mislead.
    if (this.problem) return;
    const onDone = (error?: unknown): void => {
      if (error) this.problem ??= { error, at };
      if (--this.unconfirmed === 0) this.onConfirmed?.();
    };
    this.unconfirmed++;
    try {
      // The broker returns every mandatory message to a direct reply-to address.
      const all = { persistent: deliveryMode === PERSISTENT, ...options, correlationId, mandatory: false };
      const message = compose('', replyTo, payload, all, this.format === 'plain' ? this.codec : undefined);
      // No queue keeps a direct reply, so nothing would use these.
      if (!options && isDirectReply(message)) message.messageId = message.timestamp = undefined;
      const isWithdrawn = (): boolean => request.channel.signal.aborted || (this.problem?.at ?? at) < at;
      this.sender.enqueue(message, { exempt: true, isWithdrawn }, onDone);
    } catch (error) {
      onDone(error);
    }
  }

  /** Settles once every send so far has, and rejects with the first that failed. */
  private sent(): Promise<void> {
    return new Promise((resolve, reject) => {
      const earlier = this.onConfirmed;
      this.onConfirmed = (): void => {
        this.onConfirmed = undefined;
        earlier?.();
        if (this.problem) reject(this.problem.error);
        else resolve();
      };
      if (this.unconfirmed === 0) this.onConfirmed();
    });
  }
}

/** Whether the message itself is at fault, so that another in its place can get through. */
export function isUnsendable(error: unknown): boolean {
  return error instanceof PublishError && (error.code === 'invalid' || error.code === 'too-large');
}
