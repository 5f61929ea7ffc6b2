import type { Link } from '../broker/link.js';
import { reasonOf } from '../common/reason.js';
import type { EventOf, FailureEvent, RmqServerEvents } from './events.js';
import type { Instrumentation } from './instrumentation.js';
import { ThrottledLog } from './throttled-log.js';
import type { Level, Log } from './throttled-log.js';

type Listener = (event: never) => unknown;

/** Everything that the library tells the outside: log lines, events, and the hooks for tracing. */
export class Reporter {
  /** Unset unless an OpenTelemetry SDK is running. */
  instrumentation: Instrumentation | undefined;

  private readonly log: ThrottledLog;
  private readonly saidOnce = new Set<string>();
  private readonly listeners = new Map<keyof RmqServerEvents, readonly Listener[]>();

  constructor(log: Log) {
    this.log = new ThrottledLog(log);
  }

  /** Returns a function that removes the listener. */
  on<Name extends keyof RmqServerEvents>(name: Name, listener: RmqServerEvents[Name]): () => void {
    this.listeners.set(name, [...(this.listeners.get(name) ?? []), listener]);
    return () => void this.listeners.set(name, this.listeners.get(name)?.filter((other) => other !== listener) ?? []);
  }

  hasListeners(name: keyof RmqServerEvents): boolean {
    return !!this.listeners.get(name)?.length;
  }

  /** A listener that fails is logged. It never changes what happens to a message. */
  emit<Name extends keyof RmqServerEvents>(name: Name, event: EventOf<Name>): void {
    const complain = (error: unknown): void => this.say('error', `A listener for '${name}' failed: ${reasonOf(error)}`);
    for (const listener of this.listeners.get(name) ?? []) {
      try {
        const result = listener(event as never);
        if (result) Promise.resolve(result).catch(complain);
      } catch (error) {
        complain(error);
      }
    }
  }

  /** A line that repeats is logged once in a while. */
  say(level: Level, line: string): void {
    this.log.write(level, () => line, line, 1);
  }

  once(level: Level, line: string): void {
    if (this.saidOnce.has(line)) return;
    this.saidOnce.add(line);
    this.say(level, line);
  }

  retry(event: EventOf<'retry'>): void {
    this.logFailure('warn', 'Retrying', event, event.delayMs ? ` in ${event.delayMs} ms` : ' now');
    this.emit('retry', event);
  }

  deadLetter(event: FailureEvent): void {
    this.logFailure('error', 'Dead-lettered', event);
    this.emit('deadLetter', event);
  }

  dropped(event: FailureEvent): void {
    this.logFailure('error', 'Gave up a broadcast', event);
    this.emit('dropped', event);
  }

  requestFailed(event: FailureEvent): void {
    this.logFailure('warn', 'Answered with an error', event);
    this.emit('requestFailed', event);
  }

  watch(link: Link): void {
    const connection = link.purpose;
    let wasAway = false;
    const trouble = (what: string, error: unknown): void => {
      wasAway = true;
      this.say('warn', `${what} RabbitMQ at ${link.address.host} (${connection}): ${reasonOf(error)}`);
    };
    link.on('failure', (error) => trouble('Cannot connect to', error));
    link.on('disconnect', (error) => {
      trouble('Lost the connection to', error);
      this.emit('disconnect', { connection, error });
    });
    link.on('connect', () => {
      if (wasAway) this.say('log', `Connected to RabbitMQ at ${link.address.host} (${connection})`);
      this.emit('connect', { connection });
    });
    link.on('blocked', (reason) => {
      this.say('warn', `RabbitMQ has blocked publishing: ${reason}`);
      this.emit('blocked', { connection, reason });
    });
    link.on('unblocked', () => {
      this.say('log', 'RabbitMQ accepts publishes again');
      this.emit('unblocked', { connection });
    });
  }

  close(): void {
    this.log.flush();
  }

  private logFailure(level: Level, verb: string, event: FailureEvent, when = ''): void {
    const { queue, handler, messageId = '(none)', attempt, reason, error } = event;
    const facts = `queue=${queue} messageId=${messageId} attempt=${attempt}${handler ? ` handler=${handler}` : ''}`;
    // Ids and numbers differ between repeats of one failure.
    const topic = `${verb} ${queue} ${handler} ${reason.replace(/[\da-f-]{8,}|\d+/gi, '')}`;
    this.log.write(level, () => `${verb}${when}: ${facts} reason=${reason}${placeOf(error)}`, topic);
  }
}

/** Where an unexpected error was thrown. */
function placeOf(error: unknown): string {
  const { name, stack } = (error ?? {}) as Partial<Error>;
  if (typeof stack !== 'string' || name === 'TransientError' || name === 'PermanentError') return '';
  const frame = /^ {4}(at .{1,300})/m.exec(stack)?.[1];
  return frame ? ` (${frame})` : '';
}
